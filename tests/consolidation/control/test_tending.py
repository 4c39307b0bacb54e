"""Ingesting, tracing, correcting and restoring, and what threads are reminded of."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from arc import Episode
from arc._core.errors import ConfigError, NotFoundError
from arc.consolidation import Retire
from arc.testing import call

FACT = "sales.csv uses semicolons as its separator."
SCRIPT = {
    "Study": [call("Thread", action="open sales.csv"), "Done."],
    "open sales.csv": [call("Read", path="sales.csv"), FACT],
    "Again": [call("Thread", action="total sales.csv"), "Done."],
    "total sales.csv": ["The total is 12."],
}
MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture
def study(make_arc, workspace):
    async def run(**settings):
        (workspace / "sales.csv").write_text("region;sales\nnorth;12\n")
        arc = make_arc(SCRIPT, **settings)
        await arc.run("Study")
        await arc.memory.consolidate()
        [memory] = await arc.memory.list()
        return arc, memory

    return run


async def test_ingest_keeps_ids_and_times_and_can_be_repeated(make_arc):
    arc = make_arc()
    episodes = [Episode(id="D1:1", summary=FACT, created_at=MONDAY), {"summary": "VAT is 19%."}]
    first = await arc.memory.ingest(iter(episodes))
    assert (await arc.memory.consolidate()).episodes == 2
    second = await arc.memory.ingest(episodes)
    assert (first.added, second.added, second.skipped, second.ids) == (2, 0, 2, first.ids)
    assert (await arc.episode("D1:1")).created_at == MONDAY
    assert (await arc.memory.consolidate()).episodes == 0


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"action": "a"}, "summary: Field required"),
        ({"sumary": "a"}, "Did you mean 'summary'"),
        ("text", "not str"),
        ({"id": "a", "summary": "other"}, "different episode has the id"),
    ],
)
async def test_one_bad_episode_stops_the_whole_ingest(make_arc, bad, cause):
    arc = make_arc()
    with pytest.raises(ConfigError, match=f"Episode 2 .*{cause}"):
        await arc.memory.ingest([{"id": "a", "summary": FACT}, bad])
    assert (await arc.export())["episodes"] == []


async def test_secrets_reach_no_layer_of_memory_and_a_file_hash_does(make_arc, workspace):
    key, digest = "sk-ant-api03-" + "Zx9Qw7Lm2Kp4" * 4, "9f86d081884c7d65" * 4
    text = f"The key is {key} for postgres://app:Tr0ub4dor@db/x. a.csv has the hash {digest}."
    (workspace / "env").write_text(text)
    script = {"Go": [call("Thread", action="cat"), text]}
    arc = make_arc({**script, "cat": [call("Bash", command="cat env"), text]})
    await arc.run("Go")
    await arc.memory.ingest([{"summary": text, "action": text, "warnings": [text]}])
    await arc.memory.consolidate()
    memories = await arc.memory.list()
    chains = [(await arc.memory.why(memory.id)).model_dump_json() for memory in memories]
    shown = json.dumps([await arc.export(), chains])
    assert key not in shown
    assert "Tr0ub4dor" not in shown
    assert any(digest in memory.content for memory in memories)


async def test_an_ingested_episode_is_stored_with_its_output_masked(scope):
    await scope.memory.ingest([{"id": "e", "summary": "Done", "output": {"key": ["hunter2"]}}])
    assert (await scope.repository.episodes.get("e")).output == {"key": ["[masked]"]}


async def test_why_walks_to_the_tool_output(study):
    arc, memory = await study()
    why = await arc.memory.why(memory.id)
    assert [memo.id for memo in why.memos] == memory.source_memo_ids
    assert [episode.id for episode in why.episodes] == memory.source_episode_ids
    assert why.tool_outputs[0].tool == "Read"
    assert "region;sales" in str(why)
    with pytest.raises(NotFoundError):
        await arc.memory_of("other").why(memory.id)


async def test_why_keeps_an_excerpt_when_the_trace_has_expired(study):
    arc, memory = await study(trace_ttl=1)
    await asyncio.sleep(1.1)
    why = await arc.memory.why(memory.id)
    assert why.without_trace == memory.source_episode_ids
    assert "region;sales" in str(why)


async def test_a_correction_outlasts_the_consolidation_of_older_episodes(make_arc):
    memory = make_arc().memory
    old = await memory.remember("The VAT rate is 19%.")
    new = await memory.correct(old.id, "The VAT rate is 21%.")
    assert await memory.correct(old.id, new.content) == new
    await memory.ingest([{"summary": old.content, "created_at": MONDAY}])
    await memory.consolidate()
    assert [each.id for each in await memory.list()] == [new.id]
    assert len(await memory.list(history=True)) == 2
    assert [each.id for each in (await memory.why(new.id)).supersedes] == [old.id]
    assert (await memory.why(old.id)).superseded_by.id == new.id
    back = await memory.correct(new.id, old.content)
    assert [each.id for each in await memory.list()] == [back.id] == [old.id]


async def test_an_automatic_removal_has_a_reason_and_can_be_reversed(make_arc):
    class Eager:
        def propose(self, batch):
            return [Retire(memory.id, "Seemed stale.") for memory in batch.related]

    learner = make_arc().memory
    await learner.ingest([{"summary": "The north region uses EUR.", "created_at": MONDAY}])
    await learner.consolidate()
    [north] = await learner.list()
    memory = make_arc(policy=Eager()).memory
    await memory.ingest([{"summary": "The south region uses USD."}])
    await memory.consolidate()
    assert await memory.list() == []
    assert "Seemed stale." in str(await memory.why(north.id))
    await memory.restore(north.id)
    assert [hit.id for hit in await memory.search("north", kinds=["memory"])] == [north.id]


async def test_a_thread_gets_the_notes_that_bear_on_its_action(study, server):
    arc, memory = await study()
    await arc.memory.ingest([{"summary": "The office dog is called Rex."}])
    [episode] = (await arc.run("Again")).episodes
    sent = json.dumps(server.requests_for("total sales.csv")[0].body["messages"])
    assert FACT in sent
    assert "Rex" not in sent
    assert "since then" not in sent
    assert memory.id in episode.recalled_ids


async def test_a_thread_is_not_reminded_of_its_context_or_its_siblings(study, server):
    arc, memory = await study()
    server.script = {
        "Next": [
            call("Thread", action="total sales.csv"),
            call("Thread", action="chart sales.csv", context_episode_ids=memory.source_episode_ids),
            "Done.",
        ],
        "total sales.csv": ["The total of sales.csv is 12."],
        "chart sales.csv": ["Charted."],
    }
    await arc.run("Next")
    sent = json.dumps(server.requests_for("chart sales.csv")[0].body["messages"])
    assert sent.count(FACT) == 1
    assert "is 12" not in sent


@pytest.mark.parametrize("change", ["has changed", "is gone"])
async def test_a_note_says_when_its_file_is_no_longer_the_same(study, server, workspace, change):
    arc, _ = await study()
    (workspace / "sales.csv").write_text("region,sales\nnorth,12\n")
    if change == "is gone":
        (workspace / "sales.csv").unlink()
    await arc.run("Again, for sales.csv")
    for prompt in ("Again", "total sales.csv"):
        sent = json.dumps(server.requests_for(prompt)[0].body["messages"])
        assert f"since then sales.csv {change}\\n  {FACT}" in sent


@pytest.mark.parametrize("method", ["search", "remember", "why", "restore"])
async def test_a_record_in_place_of_a_string_is_refused_as_wrong_usage(make_arc, method):
    memory = make_arc().memory
    fact = await memory.remember("VAT is 19%.")
    with pytest.raises(ConfigError, match="must be a string, not LongTermMemory"):
        await getattr(memory, method)(fact)
