import operator
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send

from arc import ArcError, ConfigError, tool
from arc.testing import Fault, call

CONFIG = {"configurable": {"thread_id": "t1"}}
ONE_THREAD = {"Go": [call("Thread", action="work"), "done"], "work": ["worked"]}


class State(TypedDict, total=False):
    question: str
    answer: Any
    details: dict


def graph_of(node, state=State):
    return StateGraph(state).add_node("n", node).add_edge(START, "n").compile(InMemorySaver())


def test_a_thread_of_the_graph_is_a_session_also_in_sync_code(make_arc, server):
    graph = graph_of(make_arc({"": ["noted"]}).as_node(), MessagesState)
    graph.invoke({"messages": [("user", "I am Ana"), ("ai", "Hi"), ("user", "Again")]}, CONFIG)
    state = graph.invoke({"messages": [("user", "Again")]}, CONFIG)
    graph.invoke({"messages": [("user", "Again")]}, {"configurable": {"thread_id": "t2"}})

    assert [message.text for message in state["messages"]][2:] == ["Again", "noted"] * 2
    assert state["messages"][-1].response_metadata["session_id"] == "t1/n"
    assert [request.text.count("I am Ana") for request in server.requests] == [1, 1, 0]


async def test_a_node_that_is_run_again_returns_the_same_task(make_arc, server):
    arc, crashes = make_arc(ONE_THREAD), [RuntimeError("lost before the checkpoint")]

    async def crash_once(update):
        if crashes:
            raise crashes.pop()
        return update

    graph = graph_of(arc.as_node("question") | RunnableLambda(crash_once))
    with pytest.raises(RuntimeError):
        await graph.ainvoke({"question": "Go"}, CONFIG)
    state = await graph.ainvoke(None, CONFIG)

    assert state["answer"] == "done"
    assert (len(server.requests), len(await arc.tasks())) == (3, 1)


async def test_each_approval_is_an_interrupt_that_no_earlier_reply_answers(make_arc):
    paid = []

    @tool(needs_approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    script = {**ONE_THREAD, "work": [call("pay", amount=1), call("pay", amount=2), "worked"]}
    graph = graph_of(make_arc(script, thread_tools=[pay], permissions="ask").as_node("question"))

    async def pause_after(given):
        return (await graph.ainvoke(given, CONFIG))["__interrupt__"][0].value

    first = (await pause_after({"question": "Go"}))["questions"][0]["request_id"]
    assert "An answer is" in (await pause_after(Command(resume={first: ""})))["message"]
    second = (await pause_after(Command(resume={first: True})))["questions"][0]["request_id"]
    assert (await pause_after(Command(resume="yes")))["reason"] == "approval"
    state = await graph.ainvoke(Command(resume={second: "no"}), CONFIG)

    assert (state["answer"], paid) == ("done", [1])


async def test_a_reply_can_raise_the_budget(make_arc):
    graph = graph_of(make_arc(ONE_THREAD).as_node("question", budget_usd=0.0001))
    state = await graph.ainvoke({"question": "Go"}, CONFIG)

    assert state["__interrupt__"][0].value["reason"] == "budget"
    assert (await graph.ainvoke(Command(resume={"budget_usd": 5}), CONFIG))["answer"] == "done"


async def test_an_unfinished_task_raises_unless_the_state_takes_its_result(make_arc):
    arc = make_arc({"": [Fault.status(403)]})
    with pytest.raises(ArcError, match="is failed"):
        await graph_of(arc.as_node("question")).ainvoke({"question": "Go"}, CONFIG)
    with pytest.raises(ConfigError, match="no text or messages under 'messages'"):
        await graph_of(arc.as_node()).ainvoke({"question": "Go"}, CONFIG)
    node = arc.as_node("question", result="details", interrupts=False, budget_usd=0.0001)
    state = await graph_of(node).ainvoke({"question": "Go"}, CONFIG)

    assert state["details"]["status"] == "paused" and "answer" not in state


async def test_sent_copies_of_a_node_are_separate_tasks_and_sessions(make_arc):
    class Gathered(TypedDict):
        answer: Annotated[str, operator.add]

    arc = make_arc({"": ["x"]})
    builder = StateGraph(Gathered).add_node("n", arc.as_node("question"))
    builder.add_conditional_edges(START, lambda _: [Send("n", {"question": "Go"})] * 2)
    state = await builder.compile(InMemorySaver()).ainvoke({"answer": ""}, CONFIG)

    assert state["answer"] == "xx"
    assert len({task.session_id for task in await arc.tasks()}) == 2


@pytest.mark.parametrize("as_node", [True, False])
async def test_the_inner_graph_stays_out_of_checkpoints_streams_and_callbacks(make_arc, as_node):
    arc, started = make_arc(ONE_THREAD), []

    class Watcher(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **details):
            started.append(inputs)

    async def by_hand(state):
        return {"answer": (await arc.run(state["question"])).text}

    graph = graph_of(arc.as_node("question") if as_node else by_hand)
    config, modes = {**CONFIG, "callbacks": [Watcher()]}, ["updates", "debug", "messages"]
    stream = graph.astream({"question": "Go"}, config, stream_mode=modes, subgraphs=True)
    parts = [part async for part in stream]

    assert {namespace for namespace, _, _ in parts} == {()}
    assert [data for _, mode, data in parts if mode == "updates"] == [{"n": {"answer": "done"}}]
    assert started and all(inputs == {"question": "Go"} for inputs in started)
    assert set(graph.checkpointer.storage["t1"]) == {""}


async def test_a_model_that_a_hook_calls_is_not_streamed_to_the_calling_graph(make_arc):
    async def consult(_):
        await FakeListChatModel(responses=["private"]).ainvoke("?")

    arc = make_arc(ONE_THREAD, hooks={"before_turn": consult, "after_response": consult})
    graph = graph_of(arc.as_node("question"))

    stream = graph.astream({"question": "Go"}, CONFIG, stream_mode=["messages", "updates"])

    assert [part async for part in stream] == [("updates", {"n": {"answer": "done"}})]
