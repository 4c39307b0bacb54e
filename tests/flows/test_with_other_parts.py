"""Flows together with hooks, tool groups, limits, forgetting and exports."""

import asyncio
import json

import pytest

from arc import ToolGroup, tool
from arc.stores import MemoryStore
from arc.testing import Reply, call


@tool(read_only=True)
def query(sql: str) -> str:
    """Run a query."""
    return f"rows of {sql}"


QUERY = 'stages.q = { tool = "query", arguments.sql = "a" }'


async def test_hooks_shape_a_direct_call_and_see_the_turns_of_stages(make_arc, flow):
    turns = []
    hooks = {
        "before_turn": lambda turn: turns.append(turn.prompt),
        "before_tool": lambda call: call.change(sql="b") if call.name == "query" else None,
        "after_tool": lambda call: call.text.upper() if call.name == "query" else None,
    }
    steps = flow(QUERY + '\nstages.t.thread = "{q.text}"\nstages.o.orchestrator = "{t.text}"')

    await make_arc({"": ["ok"]}, thread_tools=[query], hooks=hooks).run(flow=steps)

    assert turns == ["ROWS OF B", "ok"]


async def test_a_failing_guard_denies_a_direct_call_and_is_reported(make_arc, flow):
    arc = make_arc(thread_tools=[query], hooks={"before_tool": lambda call: 1 / 0})

    result = await arc.run(flow=flow(QUERY))

    assert "Not run" in result.error
    assert "ZeroDivisionError" in result.warnings[0]


@pytest.mark.parametrize(
    ("stage", "supplied", "outcome"),
    [
        ('ask = "?", options = ["yes", "no"]', "No", "no"),
        ('ask = "?", options = ["yes", "no"]', "maybe", "is none of: yes, no"),
        ('thread = "go", output.n = "int"', {"n": 1}, {"n": 1}),
        ('thread = "go", output.n = "int"', {"n": "x"}, "does not fit"),
        ('thread = "{item}", for_each = ["a"]', "done", "one for each item"),
    ],
)
async def test_a_supplied_result_must_fit_its_stage(make_arc, flow, stage, supplied, outcome):
    arc = make_arc(hooks={"before_tool": lambda call: call.supply(supplied)})

    result = await arc.run(flow=flow(f"stages.a = {{ {stage} }}"))

    assert outcome in result.error if result.error else outcome == (result.output or result.text)


async def test_a_direct_call_has_the_groups_of_its_session_and_no_other(make_arc, flow, workspace):
    arc = make_arc({"": ["ok"]}, tool_groups=[ToolGroup("sql", [query], when="shop.db")])
    (workspace / "shop.db").touch()
    await arc.run(flow=flow(QUERY), session_id="s")
    (workspace / "shop.db").unlink()

    same = await arc.run(flow=flow(f'stages.t.thread = "go"\n{QUERY}'), session_id="s")
    other = await arc.run(flow=flow(QUERY))

    assert (same.text, same.episodes[0].tool_groups) == ("rows of a", {"sql": "file:shop.db"})
    assert "'sql', which shows no signal" in other.error


async def test_a_signal_that_raises_fails_only_its_stage(make_arc, flow):
    arc = make_arc(tool_groups=[ToolGroup("sql", [query], when=lambda thread: 1 / 0)])

    result = await arc.run(flow=flow(QUERY))

    assert result.status == "failed"
    assert "ZeroDivisionError" in result.warnings[0]


async def test_a_budget_pause_inside_a_stage_repeats_nothing(make_arc, server, flow):
    arc = make_arc({"": ["ok"]})
    steps = flow("""
        stages.a.thread = "first"
        stages.wait.ask = "?"
        stages.b = { thread = "{item}", for_each = ["x", "y"] }
        stages.c.orchestrator = "last"
    """)
    spent = (await arc.run(flow=steps, task_id="t")).usage.cost_usd
    await arc.answer((await arc.pending())[0].id, "go")

    paused = await arc.resume("t", budget_usd=spent * 1.01)

    assert (paused.reason, paused.usage.cost_usd) == ("budget", spent)
    assert (await arc.resume("t", budget_usd=10)).text == "ok"
    assert sorted(request.prompt for request in server.requests) == ["first", "last", "x", "y"]


@pytest.mark.parametrize("kind", ["thread", "orchestrator", "tool"])
async def test_a_session_goes_on_after_its_flow_is_cancelled_in_a_call(make_arc, flow, kind):
    began = asyncio.Event()

    async def stall() -> str:
        """Wait."""
        began.set()
        await asyncio.Event().wait()

    script = {"stall": [Reply(call("stall"), thinking="So.")], "next": ["fine"]}
    arc = make_arc(script, thread_tools=[stall], orchestrator_tools=[stall])
    run = await arc.start(flow=flow(f'stages.a.{kind} = "stall"'), session_id="s")
    await began.wait()

    await run.cancel()

    assert [visit.status for visit in await arc.stages(run.task_id)] == ["cancelled"]
    assert (await arc.resume(run.task_id)).status == "cancelled"
    assert (await arc.run("next", session_id="s")).text == "fine"


# The names are also those of fields in Arc's own records.
LETTER = """
    regions = { name = { required = true }, document.text = "Signed by Ada Byron" }
    [stages.data]
    thread = "Write to Ada Byron"
    regions = ["name", "document"]
    output.document = "string"
    [stages.wait]
    ask = "Send?"
    next = "send"
    [stages.send]
    tool = "query"
    arguments.sql = "{name}; {meta.customer_id}; {data.document}"
"""


async def paused_letter(make_arc, flow, workspace):
    settings = {"tool_groups": [ToolGroup("data", [query], when="*.db")]}
    (workspace / "Ada Byron.db").touch()
    arc = make_arc({"": ['{"document": "Dear Ada Byron"}']}, **settings)
    inputs = {"regions": {"name": "Ms Ada Byron"}, "metadata": {"customer_id": "Ada Byron 7"}}
    assert (await arc.run(flow=flow(LETTER), task_id="t", **inputs)).reason == "question"
    (workspace / "Ada Byron.db").unlink()
    return arc, settings


async def finish(arc):
    await arc.answer((await arc.pending())[0].id, "yes")
    return (await arc.resume("t")).text


async def test_a_paused_flow_moves_to_another_store(make_arc, server, flow, workspace):
    arc, settings = await paused_letter(make_arc, flow, workspace)
    other = make_arc(store=MemoryStore(), **settings)

    await other.import_(json.loads(json.dumps(await arc.export())))

    assert await finish(other) == "rows of Ms Ada Byron; Ada Byron 7; Dear Ada Byron"
    assert len(server.requests) == 1


async def test_a_paused_flow_forgets_a_text_and_carries_on(make_arc, server, flow, workspace):
    arc, _ = await paused_letter(make_arc, flow, workspace)

    await arc.memory.forget(text="Ada Byron")
    await arc.memory.forget(text="send")

    assert "Byron" not in json.dumps(await arc.export())
    assert await finish(arc) == "rows of Ms [forgotten]; [forgotten] 7; Dear [forgotten]"
    assert len(server.requests) == 1


async def test_a_forgotten_item_leaves_the_flows_log(make_arc, flow):
    arc = make_arc({"x": ["The vault is behind the stairs."], "y": ["Nothing to say."]})
    steps = flow('stages = { a = { thread = "{item}", for_each = ["x", "y"] }, b.ask = "?" }')
    paused = await arc.run(flow=steps, task_id="t")

    await arc.memory.forget(paused.episodes[0].id)

    assert "vault" not in json.dumps(await arc.export())
    assert await finish(arc) == "yes"
