"""What the first release wrote must always open. Never change `format_1/` to make these pass."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis

from arc import Arc
from arc.stores import SQLiteStore
from arc.testing import call

FIXTURE = Path(__file__).parent / "format_1"
MAKER = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("make_format_1.py"))))
ENTRY_TYPES = {
    *("turn", "setup", "history", "user", "reply", "tool_change", "tool_start", "tool_result"),
    *("mail", "compacted", "evidence", "end", "flow", "stage", "stage_end", "group", "charge"),
}


def stored(name):
    return json.loads((FIXTURE / name).read_text("utf-8"))


def as_far_as(expected, actual):
    """`actual` without the fields that later releases have added."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: as_far_as(expected[key], actual[key]) for key in expected if key in actual}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(as_far_as, expected, actual))
    return actual


@pytest.fixture
def files(workspace):
    shutil.copytree(FIXTURE / "workspace", workspace, dirs_exist_ok=True)
    for file in workspace.rglob("*.*"):
        file.chmod(0o644)  # which undo compares, and git does not keep


@pytest.fixture
def folder(workspace, files):
    return shutil.copytree(FIXTURE / "store", workspace / ".arc")


@pytest.fixture
def redis_keys(redis_url, files):
    with redis.Redis.from_url(redis_url) as client:
        for key, held in stored("redis.json").items():
            match held:
                case {"hash": fields}:
                    client.hset(key, mapping=fields)
                case {"zset": scores}:
                    client.zadd(key, scores)
                case {"set": members}:
                    client.sadd(key, *members)
                case {"list": items}:
                    client.rpush(key, *items)
    return redis_url


@pytest.fixture
async def imported(workspace, files):
    arc = Arc(workspace=workspace, store="imported")
    assert (await arc.import_(stored("export.json"))).skipped == {}
    await arc.close()
    return "imported"


@pytest.fixture(params=["folder", "redis_keys", "imported"])
def store(request):
    return request.getfixturevalue(request.param)


async def test_the_store_holds_every_kind_of_record_and_entry(folder):
    store, types = SQLiteStore(folder), set()
    for scope in await store.scopes():
        for log in await store.logs(scope):
            types |= {json.loads(e).get("type", "charge") for e in await store.read(scope, log)}
    await store.close()

    assert types == ENTRY_TYPES
    assert all(stored("export.json")["scopes"]["default"].values())


async def test_everything_reads_back_whole(store, make_arc):
    scopes = (await make_arc(store=store).export(all_scopes=True))["scopes"]

    assert scopes.keys() == {"default", "acme"}
    for scope, expected in stored("export.json")["scopes"].items():
        del expected["exported_at"], expected["format_version"]
        for export in (expected, scopes[scope]):
            export["logs"].sort(key=lambda log: log["name"])
        assert as_far_as(expected, scopes[scope]) == expected
        readings = stored("readings.json")[scope]
        actual = await MAKER.read_back(make_arc(store=store, scope=scope))
        assert as_far_as(readings, actual) == readings


async def test_memory_is_searched_traced_and_added_to(store, make_arc):
    arc = make_arc(store=store)

    [hit] = await arc.memory.search("net_eur", kinds=["memory"])
    assert "Read sales.csv" in str(await arc.memory.why(hit.id))
    assert [hit.text for hit in await arc.memory.search("VAT")] == ["VAT is 21%."]
    assert await arc.memory_of("acme").search("revenue") == []

    await arc.memory.ingest([{"summary": "Zorblat is 31."}])
    for scope in ("default", "acme"):
        assert (await arc.memory_of(scope).consolidate(retry_failed=True)).errors == []
    facts = [memory.content for memory in await arc.memory.list()]
    assert "The shop closes at 19." in facts
    assert "Zorblat" not in str(facts)
    assert "The depot opens at 7." in str(await arc.memory_of("acme").list())


async def test_paused_work_goes_on_to_its_end_and_repeats_nothing(
    store, make_arc, server, workspace
):
    script = {
        "Send the invoice": [None, None, "Sent."],
        "Choose the currency": [None, lambda request: f"Chose {request.results[0]}."],
        "And now?": [call("Recall", query="fiscal year"), lambda request: request.results[0]],
    }
    arc = make_arc(script, store=store, ask_user="later", thread_tools=[MAKER.total])
    for scope, answer in {"default": "USD", "acme": "no"}.items():
        [question] = await arc.pending(scope=scope)
        await arc.answer(question.id, answer, scope=scope)

    task, flow = await arc.resume("paused"), await arc.resume("paused-flow", scope="acme")

    assert (task.status, task.text) == ("completed", "Sent.")
    assert [episode.summary for episode in task.episodes] == ["Drafted.", "Chose USD."]
    assert (flow.status, flow.text) == ("completed", "12 EUR: no")
    assert (len(server.requests), (workspace / "log.txt").read_text()) == (2, "drafted\n")
    assert "April" in (await arc.run("And now?", session_id="finance")).text
    assert "North leads." in server.requests[-1].text


async def test_an_episode_is_undone_from_its_copies(folder, make_arc, workspace):
    arc = make_arc()
    [episode] = [each for each in await arc.episodes("study") if each.files_modified]

    report = await arc.undo(episode.id)

    assert (report.restored, report.removed) == (["notes.md"], ["outputs/report.md"])
    assert (workspace / "notes.md").read_text() == "Draft.\n"


async def test_a_recording_replays(make_arc, server):
    settings, arguments = MAKER.replayed_task()

    result = await make_arc(replay=FIXTURE / "recording.json", **settings).run(**arguments)

    assert (result.task_id, result.error, result.text) == ("recorded", None, "12 EUR: yes")
    assert [episode.status for episode in result.episodes] == ["completed", "failed"]
    assert server.requests == []
