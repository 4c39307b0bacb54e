import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from arc import Arc
from arc._core.errors import ConfigError
from arc._core.records import Episode, EpisodeTrace, Task, now
from arc.consolidation import Add, Reinforce, Retire, Supersede, policy_named
from arc.consolidation._control.forgotten import mark_text

APRIL = {"summary": "The fiscal year starts in April."}
MONDAY = datetime(2024, 3, 4, tzinfo=UTC)


class Proposing:
    def __init__(self, *changes):
        self.changes = changes

    async def propose(self, batch):
        return self.changes


async def test_bad_changes_are_rejected_one_by_one_and_the_rest_apply(scope):
    foreign = await scope.sibling("other").memory.remember("Theirs alone.")
    note = await scope.memory.remember("north uses EUR")
    await scope.repository.forgotten.add(mark_text("Project Heron"))
    good, failed = ["ep_t_0"], ["ep_t_1"]
    refused = [
        (Retire("mem_unknown", "stale"), "no memory 'mem_unknown'"),
        (Supersede(foreign.id, "Ours.", good, "newer"), "no memory"),
        (Retire(note.id, "stale"), "what a person said"),
        (Retire(note.id, " "), "no reason"),
        (Add("A fact.", ["ep_elsewhere"]), "not in this batch"),
        (Add("A fact.", []), "cites no episode"),
        (Add("A fact.", "ep_t_0"), "list of ids"),
        (Add(None, good), "must be text"),
        (Add(" ", good), "empty"),
        (Add("x" * 2_001, good), "over 2,000"),
        (Add("A fact.", good, "note"), "a person"),
        (Add("As noted, north uses EUR.", good), "recalled note"),
        (Reinforce(note.id, good), "recalled note"),
        (Add("Revenue grew 12%.", failed), "did not complete"),
        (Add("Project Heron ships in May.", good), "forgotten"),
        ("add this", "not an Add"),
    ]
    passing = [Add("The key is hunter2.", good), Add("Big files time out.", failed, "lesson")]
    policy = Proposing(*(change for change, _ in refused), *passing)
    report = await scope.sibling(policy=policy).learn(
        "t", {**APRIL, "recalled_ids": [note.id]}, {"summary": "Grew 12%", "status": "timed_out"}
    )
    lines = {int(re.search(r"change (\d+)", line)[1]): line for line in report.rejected}
    assert len(lines) == len(refused) and "Heron" not in str(report)
    for number, (_, why) in enumerate(refused, 1):
        assert why in lines[number]
    assert await scope.active() == ["Big files time out.", "The key is [masked].", "north uses EUR"]
    assert await scope.sibling("other").active() == ["Theirs alone."]


async def test_no_policy_can_end_a_memory_with_an_older_episode(scope):
    await scope.learn("new", APRIL)
    [memory] = await scope.repository.memories.all()
    policy = Proposing(Supersede(memory.id, "It is May.", ["ep_t_0"], "x"), Retire(memory.id, "x"))
    report = await scope.sibling(policy=policy).learn("t", {"summary": "May", "created_at": MONDAY})
    older, current = await scope.repository.memories.all()
    assert current == memory and older.superseded_by == memory.id
    assert "newer than these episodes" in report.rejected[0]


async def test_a_retired_memory_stays_in_history_with_its_reason(scope):
    await scope.learn("a", APRIL)
    [memory] = await scope.repository.memories.all()
    policy = Proposing(Retire(memory.id, "The firm closed."))
    report = await scope.sibling(policy=policy).learn("t", {"summary": "Closed."})
    [retired] = await scope.repository.memories.all()
    assert (retired.active, retired.reason, report.memories_retired) == (
        False,
        "The firm closed.",
        1,
    )


async def test_an_episode_cited_again_counts_once(scope):
    add = Add("A fact.", ["ep_t_0", "ep_t_0"])
    await scope.sibling(policy=Proposing(add, add)).learn("t", APRIL)
    assert [memory.support for memory in await scope.repository.memories.all()] == [1]


async def test_a_policy_that_returns_no_list_fails_visibly_and_the_memo_is_written(scope):
    class Forgetful:
        def propose(self, batch):
            pass

    report = await scope.sibling(policy=Forgetful()).learn("t", APRIL)
    assert (report.memos, report.pending, await scope.facts()) == (1, 1, [])
    assert "must return a list" in report.errors[0]


async def test_a_full_scope_retires_the_least_supported_and_oldest_but_no_note(scope):
    small = scope.sibling(max_memories=3)
    await small.memory.remember("Report in EUR.")
    for day, name in enumerate("aabcd"):
        at = MONDAY + timedelta(days=day)
        await small.learn(f"t{day}", {"summary": f"{name}.csv is sorted.", "created_at": at})
    assert await small.active() == ["Report in EUR.", "a.csv is sorted.", "d.csv is sorted."]
    retired = [m for m in await small.repository.memories.all() if not m.active]
    assert len(retired) == 2 and all("full" in memory.reason for memory in retired)


@pytest.mark.parametrize("seed", range(5))
async def test_the_size_limit_holds_exactly_whatever_else_changes_memory(scope, seed):
    rng, small, table = (
        random.Random(seed),
        scope.sibling(max_memories=6),
        scope.repository.memories,
    )
    for number in range(20):
        before = len(await small.active())
        names = rng.sample(range(30), rng.randint(1, 9))
        await small.learn(f"t{number}", *({"summary": f"f{n}.csv is sorted."} for n in names))
        assert min(6, max(before, len(names))) <= len(await small.active()) <= 6
        await scope.repository.commit([table.remove(rng.choice(await table.all()).id)])


async def test_one_task_reads_no_more_from_a_large_store_than_from_a_small_one(scope, monkeypatch):
    store, rows = scope.repository.store, []

    def counting(read):
        async def counted(*arguments, **options):
            rows.extend(found := await read(*arguments, **options))
            return found

        return counted

    for name in ("get", "find", "changes"):
        monkeypatch.setattr(store, name, counting(getattr(store, name)))

    async def rows_read(size):
        full = scope.sibling(f"s{size}", max_memories=size)
        await full.learn("fill", *({"summary": f"f{n}.csv has 5 rows."} for n in range(size)))
        await full.learn("settle", APRIL)
        rows.clear()
        assert (await full.learn("t", {"summary": "new.csv has 7 rows."})).memories_retired == 1
        return len(rows)

    assert await rows_read(400) <= await rows_read(20) + 2


@pytest.mark.parametrize(
    ("name", "kept"),
    [("keep-all", [0, 1, 2, 3]), ("recent", [3]), ("rare-words", [1]), ("none", [])],
)
async def test_a_baseline_keeps_what_its_name_says(scope, name, kept):
    summaries = ["fine day", "quartz zebra fjord", "fine warm day", "warm day"]
    episodes = [*({"summary": s} for s in summaries), {"summary": "odd", "status": "failed"}]
    report = await scope.sibling(policy=policy_named(name)).learn("t", *episodes)
    assert (await scope.facts(), report.rejected) == (sorted(summaries[n] for n in kept), [])


@pytest.mark.parametrize(
    ("policy", "message"), [("rule", "Did you mean 'rules'"), (Proposing, "instance"), (3, "name")]
)
def test_a_wrong_policy_setting_says_what_to_give(policy, message, workspace):
    with pytest.raises(ConfigError, match=message):
        Arc(workspace=workspace, policy=policy)


async def test_the_policy_in_the_manual_works(scope):
    manual = (Path(__file__).parents[2] / "docs/policies.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names := {})
    custom = scope.sibling(policy=names["Settings"]())
    for number, summary in enumerate(["Hi\nmode = fast", "mode = safe", "mode = safe"]):
        await custom.learn(f"t{number}", {"summary": summary})
    old, new = await scope.repository.memories.all()
    assert (old.superseded_by, new.content, new.support) == (new.id, "mode = safe", 2)


async def test_eviction_by_age_spares_the_traces_of_a_task_that_can_resume(scope):
    repository, statuses = scope.repository, ["running", "paused", "completed", "cancelled"]
    for status in statuses:
        await repository.tasks.add(Task(id=status, session_id="s", prompt="p", status=status))
        await repository.episodes.add(Episode(id=status, task_id=status, summary=""))
        await repository.commit(repository.put_trace(EpisodeTrace(episode_id=status, messages=[])))
    assert await repository.evict_traces(before=now()) == 2
    assert [s for s in statuses if await repository.trace(s)] == ["running", "paused"]
