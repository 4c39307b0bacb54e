"""`final`, `direct`, given files and previews. The model is scripted."""

import json

import pytest
from pydantic import BaseModel

from arc import Rule
from arc.testing import call

SUM = call("Bash", command="awk -F, 'NR > 1 { s += $2 } END { print s }' 'my sales.csv'")
THREAD = [SUM, lambda request: f"The total is {request.results[0].split()[0]}."]


@pytest.fixture(autouse=True)
def _sales(workspace):
    rows = "".join(f"town{n},{n}\n" for n in range(100))
    (workspace / "my sales.csv").write_text(f"place,revenue\n{rows}")


async def test_a_final_thread_answers_in_three_requests(make_arc, server):
    final = call("Thread", action="Total my sales.csv.", final=True)
    arc = make_arc({"go": [final], "Total": THREAD, "more": ["ok"]})

    result = await arc.run("go", session_id="s")

    assert (result.status, result.text, result.output) == ("completed", "The total is 4950.", None)
    first, thread, _ = server.requests
    assert "town3,3" in thread.text and "town50" not in thread.text
    assert len(json.dumps([first.body["system"], first.body["tools"]])) < 9_000
    await arc.run("more", session_id="s")
    assert server.requests[-1].body["messages"][-2]["content"][0]["text"] == "The total is 4950."


@pytest.mark.parametrize("case", ["incomplete", "sibling", "redacted", "objected"])
async def test_the_orchestrator_answers_when_a_final_report_will_not_do(make_arc, case):
    calls = [call("Thread", action="Total", final=True)]
    calls += [call("Thread", action="Other")] if case == "sibling" else []
    hooks = {
        "redacted": {"after_tool": lambda event: "[withheld]"},
        "objected": {
            "before_turn_end": lambda e: "No" if not e.thread.episode_id and e.text == "7" else None
        },
    }.get(case, {})
    script = {
        "go": [calls, "Mine"],
        "Total": ["INCOMPLETE: no" if case == "incomplete" else "7"],
        "Other": ["8"],
    }

    assert (await make_arc(script, hooks=[hooks]).run("go")).text.startswith("Mine")


async def test_a_direct_task_takes_two_requests_and_has_the_session_and_memory(make_arc, server):
    arc = make_arc({"Total": THREAD, "Double": ["9900"]})
    await arc.memory.remember("In my sales.csv the revenue is in euros.")

    result = await arc.run("Total my sales.csv", direct=True, session_id="s")

    assert (result.text, len(result.episodes), len(server.requests)) == ("The total is 4950.", 1, 2)
    assert "in euros" in server.requests[0].text and "Thread" not in server.requests[0].tools
    await arc.run("Double it", direct=True, session_id="s")
    assert "The total is 4950." in server.requests[-1].text


async def test_a_direct_task_can_be_typed_fail_and_pause(make_arc):
    class Answer(BaseModel):
        total: int

    script = {"Typed": ['{"total": 3}'], "Hard": ["INCOMPLETE: no"], "Total": THREAD}
    arc = make_arc(script, permissions="ask")

    assert (await arc.run("Typed", direct=True, output_type=Answer)).output == Answer(total=3)
    assert (await arc.run("Hard", direct=True)).status == "failed"
    paused = await arc.run("Total", direct=True)
    assert paused.reason == "approval"
    assert (await make_arc().resume(paused.task_id)).text == "The total is 4950."


@pytest.mark.parametrize("decision", ["deny", "ask"])
async def test_a_preview_obeys_the_rules_and_asks_nobody(make_arc, server, decision):
    arc = make_arc("ok", permissions=[Rule(tool="Read", decision=decision)])
    assert (await arc.run("Total my sales.csv", direct=True)).status == "completed"
    assert "revenue" not in server.requests[0].text


async def test_a_preview_does_not_entitle_a_thread_to_overwrite(make_arc, workspace):
    (workspace / "small.csv").write_text("a\n1\n")
    script = {"Look": [call("Write", path="small.csv", content="x"), "done"]}
    await make_arc(script).run("Look at small.csv", direct=True)
    assert (workspace / "small.csv").read_text() == "a\n1\n"


async def test_given_files_come_before_the_action_masked(make_arc, server, workspace):
    (workspace / "a.txt").write_text("The code is hunter2secret")
    given = call("Thread", action="Summarise", files=["a.txt", "gone.txt"])

    result = await make_arc(
        {"go": [given, "done"], "Summarise": ["ok"]}, secrets=["hunter2secret"]
    ).run("go")

    [request] = server.requests_for("Summarise")
    assert "The code is [masked" in request.text and "could not be read" in request.text
    assert (result.episodes[0].files_read, result.episodes[0].tool_calls) == (["a.txt"], [])
