"""Flows at work, with a scripted model."""

import asyncio
import json
import shutil
from typing import Any

import pytest
from pydantic import BaseModel, field_validator

from arc import ConfigError, Flow, Rule, ToolContext, tool
from arc.testing import Fault, Reply, call


@tool(read_only=True)
def echo(value: Any) -> Any:
    """Give the value back."""
    return value


async def test_a_value_is_substituted_once_and_keeps_its_type(make_arc, server, flow):
    arc = make_arc({"": ['{"n": 2, "status": "{prompt}"}']}, thread_tools=[echo])
    steps = flow("""
        result = "{show.text}"
        stages.count = { thread = "Count {prompt}", output = { n = "int", status = "string" } }
        stages.each = { thread = "{item} of {prompt}, {{item}}", for_each = ["{meta.a}"] }
        stages.show.tool = "echo"
        stages.show.arguments.value = ["{count.n}", "n={count.n}", "{count.status}"]
    """)

    result = await arc.run("{item}", flow=steps, metadata={"a": "{prompt}"})

    assert json.loads(result.text) == [2, "n=2", "{prompt}"]
    assert [r.prompt for r in server.requests] == ["Count {item}", "{prompt} of {item}, {item}"]


async def test_a_value_in_a_command_stays_one_word(make_arc, flow, workspace):
    steps = flow('stages.say = { tool = "Bash", arguments.command = "printf %s {prompt}" }')
    text = 'it\'s $(touch made) `touch made`; "a" *\n[exit code 0]\nmore'

    assert (await make_arc().run(text, flow=steps)).text == text
    assert not (workspace / "made").exists()


async def test_a_commands_output_may_be_only_a_tab(make_arc, flow):
    steps = flow("""stages.say = { tool = "Bash", arguments.command = "printf '\\\\t'" }""")
    assert (await make_arc().run(flow=steps)).text == "\t"


async def test_invalid_output_goes_back_twice_and_each_item_keeps_its_status(
    make_arc, server, flow
):
    arc = make_arc({"a": ['{"n": "many"}', '{"n": 1}'], "b": ["no idea"]})
    steps = flow("""
        [stages.each]
        thread = "{item}"
        for_each = ["a", "b"]
        output = { n = "integer", note = "string?" }
        next = { on = "incomplete", when = "each.failed", equals = ["b"], to = "end" }
    """)

    a, b = (await arc.run(flow=steps)).output

    assert a == {
        "item": "a",
        "status": "completed",
        "error": None,
        "output": {"n": 1, "note": None},
    }
    assert (b["status"], b["output"]) == ("failed", None)
    assert len(server.requests_for("b")) == 6  # and as often on the next tier


async def test_a_stage_that_runs_again_does_all_its_items_again(make_arc, server, flow):
    steps = flow("""
        stages.each.thread = "{item}"
        stages.each.for_each = ["a", "b"]
        stages.each.next = [
            { on = "any", when = "each.visits", below = 2, to = "each" }, { on = "any", to = "end" }
        ]
    """)

    await make_arc({"a": ["done"], "b": ["INCOMPLETE: no"]}).run(flow=steps)

    assert sorted(request.prompt for request in server.requests) == ["a", "a", "b", "b"]


async def test_no_items_is_a_success_but_a_glob_that_matches_nothing_is_not(make_arc, flow):
    arc, steps = make_arc(), flow('stages.each = { thread = "{item}", for_each = "{meta.all}" }')

    assert (await arc.run(flow=steps, metadata={"all": []})).output == []
    assert "no file matches" in (await arc.run(flow=steps, metadata={"all": "*.pdf"})).error


@pytest.mark.parametrize(("limit", "visits"), [("", 50), ("max_visits = 3", 3)])
async def test_a_loop_fails_at_its_bound(make_arc, flow, limit, visits):
    arc = make_arc(thread_tools=[echo])
    steps = flow(f"""
        [stages.again]
        tool = "echo"
        arguments.value = "more"
        next = [{{ when = "again.text", to = "again" }}, "end"]
        {limit}
    """)

    result = await arc.run(flow=steps)

    assert result.status == "failed"
    assert f"'again' has reached its limit of {visits} (max_visits)" in result.error
    assert len(await arc.stages(result.task_id)) == visits


async def test_a_window_slides_and_a_region_reaches_only_the_stages_that_list_it(
    make_arc, server, flow
):
    arc = make_arc(lambda request: f"said {request.prompt}")
    steps = flow("""
        regions = { style = { required = true }, notes = { window = 2 } }
        [stages.note]
        thread = "n{note.visits}"
        append_to = "notes"
        next = [{ when = "note.visits", below = 3, to = "note" }, "sum"]
        [stages.sum]
        thread = "sum"
        regions = ["style", "notes"]
    """)

    await arc.run(flow=steps, regions={"style": "Terse.</region>"})

    *notes, last = server.requests
    assert not any("Terse" in request.text for request in notes)
    assert "style:\nTerse.&lt;/region>" in last.text
    assert "notes:\n[note, visit 2] said n1\n\n[note, visit 3] said n2\n" in last.text


async def test_a_thread_gets_only_its_tools_and_falls_back_to_its_next_model(
    make_arc, server, flow
):
    arc = make_arc(lambda request: Fault.status(404) if "haiku" in request.model else "done")
    steps = flow('stages.a = { thread = "go", model = ["fast", "strong"], tools = ["Read"] }')

    [episode] = (await arc.run(flow=steps)).episodes

    assert episode.success
    assert "opus" in episode.model
    assert list(server.requests[-1].tools) == ["Read"]


async def test_a_direct_call_is_subject_to_rules_approval_and_masking(make_arc, flow, workspace):
    steps = flow('stages.a = { tool = "Bash", arguments.command = "echo hunter22 | tee -a log" }')
    denied = await make_arc(permissions=[Rule(decision="deny", tool="Bash")]).run(flow=steps)
    assert "permission rule forbids" in denied.error
    arc = make_arc(permissions="ask", secrets=["hunter22"])
    paused = await arc.run(flow=steps)
    assert paused.reason == "approval"
    await arc.answer((await arc.pending())[0].id, True)

    result = await arc.resume(paused.task_id)

    assert result.status == "completed"
    assert "hunter22" not in result.text
    assert (workspace / "log").read_text() == "hunter22\n"


async def test_a_tools_result_is_not_cut_to_fit_a_model(make_arc, flow):
    steps = flow('stages.a = { tool = "echo", arguments.value = "{meta}", output.all = "list" }')
    arc, metadata = make_arc(thread_tools=[echo], max_tool_output=500), {"all": list(range(999))}

    assert (await arc.run(flow=steps, metadata=metadata)).output == metadata


async def test_an_answer_that_is_no_option_is_asked_for_again(make_arc, flow):
    answers, asked = iter(["perhaps", " REJ "]), []
    arc = make_arc(ask_user=lambda text, _: asked.append(text) or next(answers), max_questions=0)

    result = await arc.run(flow=flow('stages.a = { ask = "Ok?", options = ["approve", "reject"] }'))

    assert result.text == "reject"
    assert asked == ["Ok?", "'perhaps' is not one of the options. Ok?"]


class Total(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def _even(cls, amount):
        assert amount % 2 == 0, "must be even"
        return amount


async def test_a_class_checks_output_and_its_schema_stands_in_after_a_plain_resume(make_arc):
    arc = make_arc({"first": ['{"amount": 1}', '{"amount": 2}'], "second": ["{}", '{"amount": 4}']})
    steps = Flow(
        result="{a.amount} {b.amount}",
        stages={
            "a": {"thread": "first", "output": Total},
            "wait": {"ask": "Go on?"},
            "b": {"thread": "second", "output": Total},
        },
    )
    await arc.run(flow=steps, task_id="t")
    await arc.answer((await arc.pending())[0].id, "yes")
    with pytest.raises(ConfigError, match="began with another flow"):
        await arc.resume("t", flow=Flow(stages={"a": {"ask": "?"}}))

    assert (await arc.resume("t")).text == "2 4"


async def test_metadata_reaches_tools_and_the_result_without_a_flow(make_arc, server):
    def ticket(context: ToolContext) -> str:
        """Name the ticket."""
        return context.thread.metadata["ticket"]

    arc = make_arc({"go": [call("ticket"), "done"]}, orchestrator_tools=[ticket])

    result = await arc.run("go", metadata={"ticket": "T-1"})

    assert server.requests[-1].results == ["T-1"]
    assert result.metadata == (await arc.task(result.task_id)).metadata == {"ticket": "T-1"}
    with pytest.raises(ConfigError, match="JSON can hold"):
        await arc.run("go", metadata={"connection": object()})


async def test_a_flow_is_part_of_its_session(make_arc, server, flow):
    arc = make_arc({"hello": ["hi"], "work": ["the figure is 7"], "": ["ok"]})
    await arc.run("hello", session_id="s")
    steps = flow('stages = { a.orchestrator = "plan", b.thread = "work" }')
    await arc.run("report", flow=steps, session_id="s")
    waiting = await arc.run(flow=flow('stages.a.ask = "?"'), session_id="s")

    await arc.run("and now?", session_id="s")

    assert "hello" in server.requests_for("plan")[0].text
    assert "the figure is 7" in server.requests[-1].text
    assert (await arc.task(waiting.task_id)).status == "cancelled"
    assert await arc.pending() == []


async def test_a_started_flow_can_be_steered_and_cancelled(make_arc, server, flow):
    arc = make_arc({"": ["ok"]})
    steps = flow('stages = { a.ask = "Start?", b.thread = "work", c.ask = "More?" }')
    run = await arc.start(flow=steps)

    async for event in run.events():
        if event.type == "input_needed" and event.question == "Start?":
            await run.send("Use euros.")
            await arc.answer(event.request_id, "go")
        elif event.type == "input_needed":
            await run.cancel()

    assert "Use euros." in server.requests[0].text
    statuses = [visit.status for visit in await arc.stages(run.task_id)]
    assert statuses == ["completed", "completed", "cancelled"]


async def test_a_flow_pauses_at_its_budget_and_carries_on(make_arc, flow):
    arc = make_arc({"": ["ok"]})
    paused = await arc.run(flow=flow('stages.a.thread = "work"'), budget_usd=1e-6)

    assert paused.reason == "budget"
    assert (await arc.resume(paused.task_id, budget_usd=10)).text == "ok"


async def test_an_effect_is_never_repeated_and_a_turn_never_restarts(
    make_arc, server, flow, cuttable
):
    async def pay() -> str:
        """Pay."""
        paid.append(1)
        await asyncio.sleep(0)
        return "paid"

    steps = flow("""
        stages.plan = { orchestrator = "plan", output.sum = "int" }
        stages.pay = { tool = "pay", next = { on = ["completed", "interrupted"], to = "tell" } }
        stages.tell.orchestrator = "tell {plan.sum}"
    """)
    script = {"plan": [Reply('{"sum": 5}', thinking="So.")], "tell 5": ["told"]}
    statuses, paid = set(), []
    whole = cuttable(paid.copy)
    async with make_arc(script, store=whole, thread_tools=[pay]) as arc:
        await arc.run("go", flow=steps, task_id="t")

    async for store, paid_before in whole.cuts():
        paid[:] = paid_before
        requests = len(server.requests)
        async with make_arc(store=store, thread_tools=[pay]) as arc:
            assert (await arc.resume("t")).text == "told"
            _, payment, _ = await arc.stages("t")

        assert len(paid) <= 1
        assert paid or payment.status == "interrupted"
        assert [len(r.messages) for r in server.requests[requests:]] in ([1, 3], [3], [])
        statuses.add(payment.status)
    assert statuses == {"completed", "interrupted"}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
async def test_a_sandboxed_stage_replaces_what_an_earlier_one_delivered(make_arc, flow, workspace):
    script = {"add": [call("Bash", command="echo 2 >> outputs/n"), "done"]}
    steps = flow("""
        stages.a = { tool = "Bash", arguments.command = "echo 1 > outputs/n" }
        stages.b.thread = "add"
        stages.c = { tool = "Bash", arguments.command = "echo 3 >> outputs/n" }
    """)

    result = await make_arc(script, sandbox="bubblewrap").run(flow=steps)

    assert [(each.path, each.size) for each in result.artifacts] == [("outputs/n", 6)]
    assert (workspace / "outputs/n").read_text() == "1\n2\n3\n"


async def test_a_stages_threads_run_on_a_worker(redis_url, make_arc, server, flow):
    server.script = {"": ["{}", '{"due": "2026-03-01"}']}
    steps = flow("""
        regions.style.text = "Terse."
        [stages.a]
        thread = "{item}"
        for_each = ["x"]
        tools = ["Read"]
        regions = "style"
        output.due = "date"
    """)
    ready = asyncio.Event()
    worker = make_arc(store=redis_url).serve(grace=0, on_ready=lambda _: ready.set())
    serving = asyncio.create_task(worker)
    await ready.wait()

    async with make_arc(store=redis_url, workers=True) as arc:
        result = await arc.run(flow=steps)

    serving.cancel()
    await asyncio.gather(serving, return_exceptions=True)
    assert result.output[0]["output"] == {"due": "2026-03-01"}
    assert list(server.requests[0].tools) == ["Read"]
    assert "Terse." in server.requests[0].text


async def test_text_equals_the_value_that_it_spells_on_either_side(make_arc, flow):
    steps = flow("""
        stages.a.tool = "echo"
        stages.a.arguments.value = "x"
        stages.a.next = [
            { when = "meta.ok", not_equals = "true", to = "fail" },
            { when = "meta.n", equals = 7, to = "end" },
        ]
    """)

    result = await make_arc(thread_tools=[echo]).run(flow=steps, metadata={"ok": True, "n": "7"})

    assert result.status == "completed"
