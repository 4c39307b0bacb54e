import asyncio
import contextlib
import json
import os
import subprocess
import sys
import typing

import pytest
from pydantic import BaseModel

from arc import Arc, ConfigError, Event, NotFoundError, StoreError
from arc.testing import call

FINDING = "The revenue in sales.csv is held in the column net_eur."
LEARN = {
    "Study": [call("Thread", action="Look at sales.csv"), "done"],
    "Look": [FINDING],
    "": ["ok"],
}


class Total(BaseModel):
    eur: float
    by_region: dict[str, float] = {}


async def test_a_stream_tells_the_story_and_ends_with_one_done(make_arc):
    events = [event async for event in make_arc(LEARN).stream("Study", task_id="t")]

    step = ["step_start", "step_end"]
    assert [event.type for event in events if event.type != "text_delta"] == [
        *[*step, "tool_start", "thread_start", *step, "thread_end", "tool_end", *step, "done"]
    ]
    assert {event.task_id for event in events} == {"t"}
    assert {event.episode_id for event in events} == {None, events[-1].result.episodes[0].id}


async def test_a_later_run_recalls_a_finding_with_its_source(make_arc, server):
    async with make_arc(LEARN) as arc:
        [episode] = (await arc.run("Study")).episodes

    await make_arc().run("Which column holds revenue?")

    assert "net_eur" in server.requests[-1].text
    assert episode.id in server.requests[-1].text


async def test_what_is_remembered_can_be_recalled_in_its_scope_alone(make_arc):
    arc = make_arc(
        {
            "note": [call("Remember", content="The fiscal year starts in April."), "ok"],
            "when": [call("Recall", query="fiscal year"), lambda request: request.results[0]],
        }
    )

    noted = await arc.run("note", scope="acme")

    assert "April" in (await arc.run("when", scope="acme")).text
    assert "April" not in (await arc.run("when", scope="acme-corp")).text
    with pytest.raises(NotFoundError):
        await arc.result(noted.task_id)


async def test_a_session_continues_in_another_arc_with_the_same_prefix(make_arc, server):
    await make_arc({"": ["Noted."]}).run("My name is Ann.", session_id="s")

    await make_arc().run("Who am I?", session_id="s")

    assert "My name is Ann." in server.requests[1].text
    assert server.requests[1].usage["cache_read_input_tokens"] > 0


async def test_a_session_takes_one_turn_at_a_time(make_arc, server):
    arc = make_arc({"": ["ok"]})

    await asyncio.gather(*(arc.run(f"turn {n}", session_id="s") for n in range(3)))

    assert [len(request.messages) for request in server.requests] == [1, 3, 5]


async def test_history_takes_the_place_of_a_stored_session(make_arc, server):
    arc = make_arc({"": ["ok"]})
    await arc.run("Forget me.", session_id="s")
    history = [{"role": "user", "content": "Use EUR."}, {"role": "assistant", "content": "Yes."}]

    await arc.run("Total?", session_id="s", history=history)

    assert "Use EUR." in server.requests[1].text
    assert len(server.requests[1].messages) == 3


async def test_invalid_output_goes_back_to_the_model(make_arc, server):
    good = 'Here:\n```json\n{"eur": 3, "by_region": {"north": 3}}\n```'
    arc = make_arc({"sum": ['{"eur": "many"}', good]})

    result = await arc.run("sum", output_type=Total, task_id="t")

    assert result.output == Total(eur=3, by_region={"north": 3})
    assert "by_region" in server.requests[0].text
    assert "eur: Input should be a valid number" in server.requests[1].text
    assert (await arc.run("sum", output_type=Total, task_id="t")).output == result.output


async def test_output_that_stays_invalid_fails_the_run(make_arc, server):
    result = await make_arc({"sum": ["three"]}).run("sum", output_type=Total)

    assert (result.status, result.output, len(server.requests)) == ("failed", None, 3)
    assert "Total" in result.error


async def test_a_finished_task_is_not_done_twice(make_arc, server):
    arc = make_arc(LEARN)
    first = await arc.run("Study", task_id="t")
    requests = len(server.requests)

    assert await arc.run("Study", task_id="t") == first
    assert len(server.requests) == requests
    with pytest.raises(ConfigError, match="another prompt"):
        await arc.run("Something else", task_id="t")


async def test_after_an_interruption_the_next_message_finds_every_call_answered(make_arc, server):
    async def hang() -> str:
        """Never return."""
        await asyncio.Event().wait()

    calls = [call("Recall", query="x"), call("Thread", action="wait")]
    arc = make_arc({"go": [calls], "wait": [call("hang")], "next": ["ok"]}, thread_tools=[hang])
    async with contextlib.aclosing(arc.stream("go", session_id="s", task_id="t")) as events:
        async for event in events:
            if event.type == "tool_start" and event.name == "hang":
                break
    assert (await arc.task("t")).reason == "interrupted"

    await arc.run("next", session_id="s")

    real, interrupted = server.requests[-1].results
    assert "Nothing in memory" in real
    assert "may have partly run" in interrupted
    abandoned = await arc.result("t")
    assert [abandoned.status, abandoned.episodes[0].status] == ["cancelled", "cancelled"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": " "},
        {"prompt": "x", "session_id": ""},
        {"prompt": "x", "scope": "a\0b"},
        {"prompt": "x", "output_type": int},
        {"prompt": "x", "history": [{"role": "robot", "content": "hi"}]},
    ],
)
async def test_wrong_arguments_are_refused_before_anything_is_stored(
    make_arc, workspace, arguments
):
    with pytest.raises(ConfigError):
        await make_arc().run(**arguments)
    assert list(workspace.iterdir()) == []


async def test_a_missing_key_says_what_to_do(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    with pytest.raises(ConfigError, match=r"(?s)ANTHROPIC_API_KEY.*arc demo"):
        await Arc(workspace=workspace).run("hello")


async def test_run_sync_works_twice_inside_a_running_loop(make_arc):
    arc = make_arc(LEARN)

    assert [arc.run_sync("Study").status for _ in range(2)] == ["completed"] * 2
    assert len((await arc.export())["session_memos"]) == 2


WITHOUT_CLOSING = "import asyncio, arc; asyncio.run(arc.Arc().run('Study'))"


async def test_an_episode_outlives_its_process_and_is_consolidated_once(
    make_arc, server, workspace
):
    server.script = LEARN
    command = [sys.executable, "-c", WITHOUT_CLOSING]
    child = subprocess.run(command, cwd=workspace, env=os.environ | server.env, capture_output=True)
    assert (child.returncode, child.stderr) == (0, b"")

    for _ in range(2):
        async with make_arc() as arc:
            await arc.memory.consolidate()
            stored = await arc.export()

    [episode], [memo] = stored["episodes"], stored["session_memos"]
    assert memo["source_episode_ids"] == [episode["id"]]
    assert json.dumps(stored["long_term_memories"]).count("net_eur") == 1


async def test_typed_output_is_masked_in_the_store_but_not_for_the_caller(make_arc):
    class Login(BaseModel):
        password: str

    arc = make_arc({"make": ['{"password": "hunter2x"}']})

    assert (await arc.run("make", output_type=Login)).output.password == "hunter2x"
    assert "hunter2x" not in json.dumps(await arc.export())


def test_every_event_has_a_type_of_its_own():
    kinds = typing.get_args(Event)
    assert len({typing.get_type_hints(kind)["type"] for kind in kinds}) == len(kinds)


async def test_wrong_usage_an_unknown_id_and_a_broken_store_are_told_apart(make_arc, workspace):
    (workspace / "file").write_text("not a folder")
    for limit in (0, -1, "3"):
        with pytest.raises(ConfigError, match="limit"):
            await make_arc().tasks(limit)
    with pytest.raises(NotFoundError):
        await make_arc().task("t")
    with pytest.raises(StoreError):
        await make_arc(store="file").run("Go")
