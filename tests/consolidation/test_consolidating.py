import asyncio
import random
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from arc._core.errors import ConfigError
from arc._core.leases import holding, task_lease
from arc._core.records import EpisodeTrace, Forgotten
from arc._core.store import Put
from arc.consolidation._consolidator import LEASE, Consolidator
from arc.consolidation._memo import MEMO_CHARS

APRIL = {"summary": "The fiscal year starts in April."}
MONDAY, FRIDAY = datetime(2024, 3, 4, tzinfo=UTC), datetime(2024, 3, 8, tzinfo=UTC)


async def test_a_task_becomes_one_memo_and_memories_that_cite_their_sources(scope):
    report = await scope.learn(
        "t", {**APRIL, "created_at": MONDAY}, prompt="When does it start?", answer="In April."
    )
    [memo], [memory] = await scope.repository.memos.all(), await scope.repository.memories.all()
    assert memo.content == f"Task: When does it start?\nAnswer: In April.\n- {APRIL['summary']}"
    assert memo.source_episode_ids == memory.source_episode_ids == ["ep_t_0"]
    assert memory.source_memo_ids == [memo.id]
    assert memo.created_at == memory.created_at == memory.updated_at == MONDAY
    assert (report.episodes, report.memos, report.memories_added, report.pending) == (1, 1, 1, 0)


async def test_a_repeat_adds_sources_instead_of_a_duplicate(scope):
    await scope.learn("a", {**APRIL, "created_at": FRIDAY})
    report = await scope.learn(
        "b", {"summary": "fiscal year starts in april", "created_at": MONDAY}
    )
    [memory] = await scope.repository.memories.all()
    assert memory.source_episode_ids == ["ep_a_0", "ep_b_0"]
    assert (memory.created_at, memory.updated_at) == (MONDAY, FRIDAY)
    assert (report.memories_added, report.memories_reinforced) == (0, 1)


async def test_a_resumed_task_folds_only_its_new_episodes(scope):
    await scope.learn("t", APRIL)
    assert (await scope.learn("t", APRIL)).memos == 0
    await scope.learn("t", APRIL, {"summary": "sales.csv uses semicolons."})
    memos = await scope.repository.memos.all()
    assert [memo.source_episode_ids for memo in memos] == [["ep_t_0"], ["ep_t_1"]]
    assert await scope.repository.jobs.all() == []


async def test_a_false_success_is_remembered_only_as_a_failure(scope):
    claim = "I wrote report.md. Revenue grew 12%."
    failed = {"action": "Write it up", "summary": claim, "status": "incomplete"}
    await scope.learn(
        "t",
        {**failed, "error": "Missing: report.md"},
        APRIL,
        answer="See report.md. Growth was 12%. The year starts in April.",
    )
    [memo] = await scope.repository.memos.all()
    assert await scope.facts() == [APRIL["summary"]]
    assert "Answer: The year starts in April.\n" in memo.content
    assert 'Not done (incomplete): "Write it up". Missing: report.md' in memo.content
    notes = await scope.recall.notes("report revenue", 2_000)
    assert "Not done" in notes.text and "12%" not in notes.text and "wrote" not in notes.text
    hit, *_ = await scope.memory.search("revenue", kinds=["episode"])
    assert hit.text.startswith("Not done (incomplete)")


async def test_a_memo_stays_bounded_and_gives_every_episode_a_share(scope):
    episodes = [
        {"summary": "\n".join(f"part{n}.csv has {row} gaps in column c{row}." for row in range(8))}
        for n in range(50)
    ]
    await scope.learn("t", *episodes, prompt="why " * 9_000, answer="because " * 9_000)
    [memo] = await scope.repository.memos.all()
    assert len(memo.content) <= MEMO_CHARS and "[cut:" in memo.content.splitlines()[-1]
    assert all(f"part{n}.csv" in memo.content for n in range(50))


async def test_secrets_reach_neither_memos_nor_memories(scope):
    episode = {"action": "Log in with hunter2", "summary": "password: hunter2 works on 2 hosts"}
    await scope.learn("t", episode, prompt="Try hunter2", answer="hunter2 works")
    await scope.recall.keep("The password is hunter2", task_id="t", session_id="s")
    records = [*await scope.repository.memos.all(), *await scope.repository.memories.all()]
    assert len(records) == 4 and not any("hunter2" in record.content for record in records)


async def test_a_running_task_keeps_its_job_until_it_ends(scope):
    async with holding(scope.repository.store, "default", task_lease("t")):
        report = await scope.learn("t", APRIL)
    assert (report.memos, report.pending) == (0, 1)
    assert (await scope.memory.consolidate()).memos == 1


async def test_a_job_saved_again_during_consolidation_is_not_lost(scope):
    loop = asyncio.get_running_loop()
    resumes = [scope.finish("t", APRIL, {"summary": "sales.csv uses semicolons."})]

    def resume_meanwhile(text):
        if resumes:
            asyncio.run_coroutine_threadsafe(resumes.pop(), loop).result()
        return text

    await scope.finish("t", APRIL)
    await Consolidator(scope.repository, resume_meanwhile).flush()
    assert len(await scope.facts()) == 2


KILLED = """
import asyncio, os, signal, sys
from pathlib import Path
from arc._core.leases import holding, task_lease
from arc._core.records import Episode, Job
from arc._core.repository import Repository
from arc.stores import SQLiteStore

async def main():
    repository = Repository(store := SQLiteStore(Path(sys.argv[1])), "default")
    async with holding(store, "default", task_lease("t")), holding(store, "default", sys.argv[2]):
        await repository.jobs.add(Job(id="t", task_id="t"))
        await repository.episodes.add(Episode(task_id="t", summary="sales.csv has 42 rows."))
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def test_a_killed_process_is_consolidated_once_at_the_next_start(on_disk, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "store", LEASE], check=False)
    assert killed.returncode == -9
    assert [(await on_disk.memory.consolidate()).memos for _ in range(2)] == [1, 0]
    assert await on_disk.facts() == ["sales.csv has 42 rows."]


@pytest.mark.parametrize("seed", range(3))
async def test_racing_consolidators_cite_each_episode_exactly_once(on_disk, seed):
    rng, rivals = random.Random(seed), [on_disk.sibling() for _ in range(3)]
    for number in range(20):
        await on_disk.finish(f"t{number}", APRIL)
        rng.choice(rivals).consolidator.wake()
        await asyncio.sleep(rng.random() / 500)
    await asyncio.gather(*(rival.memory.consolidate() for rival in rivals))
    [memory] = await on_disk.repository.memories.all()
    assert len(memory.source_episode_ids) == len(await on_disk.repository.memos.all()) == 20


async def test_waiting_covers_the_work_that_was_started_in_the_background(scope):
    await scope.finish("t", APRIL)
    for _ in range(100):
        scope.consolidator.wake()
    assert len(asyncio.all_tasks()) <= 3
    assert (await scope.memory.consolidate()).memos == 1


async def test_waiting_for_another_consolidator_is_bounded(scope):
    await scope.finish("t", APRIL)
    async with holding(scope.repository.store, "default", LEASE):
        report = await Consolidator(scope.repository, str, lease_timeout=0.1).flush()
    assert (report.memos, report.pending) == (0, 1)


async def test_a_bad_job_is_visible_retried_a_few_times_and_blocks_no_other(scope, caplog):
    def mask(text):
        if "unmaskable" in text:
            raise RuntimeError("this summary cannot be masked")
        return text

    scope.consolidator = Consolidator(scope.repository, mask)
    await scope.finish("bad", {"summary": "unmaskable"})
    await scope.repository.commit([Put("job", "worse", b"{}")])
    assert (await scope.learn("t", APRIL)).memos == 1
    for _ in range(4):
        report = await scope.memory.consolidate()
    job = await scope.repository.jobs.get("bad")
    assert job.attempts == 3 and "summary" in job.error
    assert (report.pending, len(report.errors)) == (0, 2)
    assert caplog.text.count("Could not consolidate task bad") == 1


async def test_expired_traces_are_removed(scope):
    trace = EpisodeTrace(episode_id="ep", messages=[], created_at=MONDAY, ttl=1)
    await scope.repository.commit(scope.repository.put_trace(trace))
    await scope.memory.consolidate()
    assert await scope.repository.evict_traces() == 0


async def test_scopes_do_not_mix(scope):
    other = scope.sibling("other")
    await other.finish("t", APRIL)
    assert (await scope.memory.consolidate()).memos == 0
    await other.memory.consolidate()
    assert await scope.memory.search("fiscal") == [] != await other.memory.search("fiscal")


async def test_keeping_a_note_twice_changes_nothing(scope):
    first = await scope.recall.keep("Report in EUR.", task_id="t", session_id="s")
    assert await scope.recall.keep("report in EUR", task_id="u", session_id="s") == first
    [memo] = await scope.repository.memos.all()
    assert (first.source_memo_ids, memo.task_id) == ([memo.id], "t")


async def test_ids_and_forgetting_keep_the_derivation_that_stores_hold(scope):
    memory = await scope.memory.remember('The  "fiscal" year starts in April!')
    assert memory.id == "mem_e1cfad0c8a50a440"
    mark = Forgotten(salt="salt", digests=["cd8a099b72fa81dba3691b6c306c7d2e"])
    await scope.repository.forgotten.add(mark)
    assert (await scope.learn("t", {"summary": "The gateway port is 8010."})).memories_added == 0


async def test_bad_arguments_say_what_to_change(scope):
    for call, message in [
        (scope.memory.remember(" \n"), "empty"),
        (scope.memory.remember("x" * 4_001), "Split it"),
        (scope.memory.search("x", limit=0), "limit"),
        (scope.memory.search("x", kinds=["memos"]), "Did you mean 'memo'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            await call
