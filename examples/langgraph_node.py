"""Arc inside a LangGraph graph, with an approval as an interrupt. The model is scripted.

python examples/langgraph_node.py
"""

import tempfile

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from arc import Arc, tool
from arc.testing import ScriptedServer, call


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order in full."""
    print(f"refunding order {order}")
    return "Refunded."


SCRIPT = {
    "Please": [call("Thread", action="Refund order 7"), "Order 7 is refunded."],
    "Refund order 7": [call("refund", order=7), "Refunded."],
}

if __name__ == "__main__":
    with ScriptedServer(SCRIPT) as model, tempfile.TemporaryDirectory() as folder:
        arc = Arc(
            api_key="scripted",
            base_url=model.url,
            workspace=folder,
            instructions=False,
            index="text",
            policy="rules",
            thread_tools=[refund],
        )
        builder = StateGraph(MessagesState).add_node("arc", arc.as_node()).add_edge(START, "arc")
        graph = builder.compile(checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": "ticket-1"}}

        state = graph.invoke({"messages": [("user", "Please undo my last order.")]}, config)
        [question] = state["__interrupt__"][0].value["questions"]
        print("asked:", " ".join(question["question"].split()))
        state = graph.invoke(Command(resume={question["request_id"]: "yes"}), config)
        print("the scripted model answered:", state["messages"][-1].text)
