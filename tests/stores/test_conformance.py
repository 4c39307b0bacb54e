"""What every backend promises."""

import asyncio
import random
import time
from datetime import timedelta

import pytest

from arc._core.leases import holding
from arc._core.records import Episode, EpisodeTrace, Job, LongTermMemory, SessionMemo, Task, now
from arc._core.repository import Repository
from arc.stores import (
    Append,
    ConflictError,
    Delete,
    DropLog,
    ExpireLog,
    LeaseLostError,
    MemoryStore,
    Put,
    Store,
)


def ids(rows):
    return [row.id for row in rows]


def trace(episode_id, **fields):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Count the rows"}]}]
    return EpisodeTrace(episode_id=episode_id, messages=messages, **fields)


async def test_logs_are_listed_by_scope_with_their_expiry_and_survive_a_scrub(store):
    await store.scrub()
    assert await store.logs("s") == {}
    writes = [Append(log, b"1") for log in "abc"]
    await store.commit("s", [*writes, ExpireLog("b", 5.0), DropLog("c"), Put("k", "x", b"2")])
    await store.commit("s2", [Append("d", b"1")])
    await store.scrub()
    assert await store.logs("s") == {"a": None, "b": 5.0}
    assert await store.read("s", "a") == [b"1"]
    assert ids(await store.changes("s", ["k"], 0, 10)) == ["x"]


async def test_scopes_with_records_or_logs_are_listed_and_those_only_read_are_not(store):
    assert await store.scopes() == []
    await store.commit("records", [Put("k", "a", b"")])
    await store.commit("logs", [Append("log", b"")])
    await store.commit("untouched", [Delete("k", "a")])
    await store.find("read", "k")
    await store.acquire("leased", "n", "o", 60)
    assert await store.scopes() == ["logs", "records"]


async def test_a_new_store_reads_as_empty(store):
    assert isinstance(store, Store)
    assert await store.get("s", "k", ["a"]) == []
    assert await store.find("s", "k") == []
    assert await store.changes("s", ["k"], 0, 10) == []
    assert await store.read("s", "log") == []
    assert await store.evict("s", time.time()) == 0
    assert await store.holder("s", "name") is None


async def test_a_store_keeps_its_identity_and_data_after_closing(store):
    identity = await store.identity()
    await store.commit("s", [Append("log", b"one")])
    await store.close()
    await store.close()
    assert await store.identity() == identity != await MemoryStore().identity()
    assert await store.read("s", "log") == [b"one"]


async def test_get_answers_thousands_of_ids_in_the_order_asked(store):
    await store.commit("s", [Put("k", str(n), b"%d" % n) for n in range(0, 3000, 2)])
    rows = await store.get("s", "k", [str(n) for n in reversed(range(40_000))])
    assert [row.data for row in rows] == [b"%d" % n for n in reversed(range(0, 3000, 2))]


async def test_find_sorts_by_order_then_id(store):
    orders = {"c": 1, "b": 2, "a": 2, "d": -1}
    await store.commit("s", [Put("k", i, b"", {"all": "y"}, n) for i, n in orders.items()])
    for key in (None, ("all", "y")):
        assert ids(await store.find("s", "k", key)) == ["d", "c", "a", "b"]
        assert ids(await store.find("s", "k", key, limit=2, reverse=True)) == ["b", "a"]
        assert await store.find("s", "k", key, limit=0) == []


async def test_replacing_a_record_replaces_its_keys(store):
    await store.commit("s", [Put("k", "a", b"1", {"status": "running", "owner": "me"})])
    await store.commit("s", [Put("k", "a", b"2", {"status": "done"})])
    assert await store.find("s", "k", ("status", "running")) == []
    assert await store.find("s", "k", ("owner", "me")) == []
    assert [row.data for row in await store.find("s", "k", ("status", "done"))] == [b"2"]


@pytest.mark.parametrize("name", ["", "'; DROP TABLE records", "%_*", "a\0b", "東京🙂", "007"])
async def test_any_name_and_any_bytes_come_back_exactly(store, name):
    data = bytes(range(256))
    await store.commit(name, [Put(name, name, data, {name: name}), Append(name, data)])
    (row,) = await store.get(name, name, [name, "a", "7"])
    assert (row.id, row.data) == (name, data)
    assert await store.find(name, name, (name, name)) == [row]
    assert await store.read(name, name) == [data]


async def test_changes_give_each_records_latest_state_with_deletions(store):
    await store.commit("s", [Put("k", "a", b"1"), Put("j", "b", b"1"), Put("other", "c", b"1")])
    await store.commit("s", [Put("k", "d", b"1"), Delete("k", "a"), Delete("k", "never")])
    rows = await store.changes("s", ["k", "j"], 0, 10)
    assert [(row.id, row.data) for row in rows] == [("b", b"1"), ("d", b"1"), ("a", None)]
    assert await store.changes("s", ["k", "j"], rows[0].revision, 1) == [rows[1]]
    assert await store.get("s", "k", ["a"]) == []
    assert ids(await store.find("s", "k")) == ["d"]


async def test_a_conflict_refuses_the_whole_commit(store):
    await store.commit("s", [Put("k", "a", b"1", if_revision=0)])
    (first,) = await store.get("s", "k", ["a"])
    await store.commit("s", [Put("k", "a", b"2", if_revision=first.revision)])
    for stale in (0, first.revision):
        writes = [Append("log", b"x"), Put("k", "b", b""), Put("k", "a", b"3", if_revision=stale)]
        with pytest.raises(ConflictError):
            await store.commit("s", writes)
    assert [row.data for row in await store.find("s", "k")] == [b"2"]
    assert await store.read("s", "log") == []


async def test_a_deleted_record_counts_as_absent(store):
    await store.commit("s", [Put("k", "a", b"1")])
    await store.commit("s", [Delete("k", "a"), Put("k", "a", b"2", if_revision=0)])
    assert [row.data for row in await store.get("s", "k", ["a"])] == [b"2"]


async def test_a_log_reads_from_a_position_and_restarts_when_dropped(store):
    await store.commit("s", [Append("a", b"0"), Append("b", b"x"), Append("a", b"1")])
    assert await store.read("s", "a", 1) == [b"1"]
    assert await store.read("s", "a", 2) == []
    await store.commit("s", [ExpireLog("a", 0), DropLog("a"), Append("a", b"new")])
    assert await store.read("s", "a") == [b"new"]
    assert await store.read("s", "b") == [b"x"]


async def test_an_expired_log_reads_as_empty_and_is_evicted_once(store):
    await store.commit("s", [Append(log, b"x") for log in ("past", "future", "kept")])
    later = time.time() + 60
    await store.commit("s", [ExpireLog("past", 0), ExpireLog("future", later), ExpireLog("no", 0)])
    assert await store.read("s", "past") == []
    assert await store.read("s", "future") == [b"x"]
    assert [await store.evict("s", at) for at in (time.time(), time.time(), later)] == [1, 0, 1]
    assert await store.read("s", "kept") == [b"x"]


async def test_only_one_of_many_gets_a_lease(store):
    leases = await asyncio.gather(*(store.acquire("s", "n", f"o{n}", 60) for n in range(10)))
    (winner,) = filter(None, leases)
    assert await store.holder("s", "n") == winner
    await store.release(winner)
    with pytest.raises(LeaseLostError):
        await store.commit("s", [], winner)
    assert await store.acquire("s", "n", "next", 60)


async def test_a_lapsed_lease_still_writes_and_renews_until_it_is_taken(store):
    lease = await store.acquire("s", "n", "slow", -1)
    assert await store.holder("s", "n") is None
    await store.commit("s", [Append("log", b"x")], lease)
    assert await store.renew(lease, 60)
    assert await store.acquire("s", "n", "other", 60) is None


@pytest.mark.parametrize("lapsed", [True, False])
async def test_a_takeover_fences_out_the_earlier_holder(store, lapsed):
    old = await store.acquire("s", "n", "same", -1 if lapsed else 60)
    new = await store.acquire("s", "n", "same", 60, replacing=None if lapsed else old)
    with pytest.raises(LeaseLostError):
        await store.commit("s", [Append("log", b"old")], old)
    assert not await store.renew(old, 60)
    assert await store.acquire("s", "n", "late", 60, replacing=old) is None
    await store.release(old)
    await store.commit("s", [Append("log", b"new")], new)
    assert await store.read("s", "log") == [b"new"]


async def test_a_held_task_cannot_be_held_twice(store):
    async with holding(store, "s", "task") as first, holding(store, "s", "task") as second:
        assert first and second is None
    assert await store.holder("s", "task") is None


async def test_a_submitted_commit_lands_although_its_task_is_cancelled(store):
    entries = [b"%d" % n for n in range(50)]
    tasks = [asyncio.create_task(store.commit("s", [Append("log", e)])) for e in entries]
    await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert await store.read("s", "log") == entries


async def test_loops_on_several_threads_share_a_store_even_as_it_is_closed(store):
    async def write(log):
        for n in range(30):
            await store.commit("s", [Append(log, b"%d" % n)])
            if n % 10 == 0:
                await store.close()

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, write(log)) for log in "abcd"))
    for log in "abcd":
        assert await store.read("s", log) == [b"%d" % n for n in range(30)]


async def test_records_come_back_by_id_key_and_recency(store):
    repo = Repository(store, "default")
    first = Episode(summary="a", task_id="t", session_id="s", index=1)
    second = Episode(summary="b", task_id="t", index=0, created_at=now() + timedelta(seconds=1))
    await repo.episodes.add(first, second)
    assert await repo.episodes.get(first.id) == first
    assert await repo.episodes_of("t") == [second, first]
    assert await repo.episodes.where("session_id", "s") == [first]
    assert await repo.episodes.recent(1) == [second]
    await repo.commit([repo.episodes.remove(first.id)])
    assert await repo.episodes.all() == [second]


async def test_traces_are_evicted_by_ttl_and_by_age_and_their_episodes_stay(store):
    repo = Repository(store, "default")
    long_ago = now() - timedelta(days=30)
    await repo.episodes.add(
        Episode(id="old", summary="", created_at=long_ago),
        Episode(id="untraced", summary="", created_at=long_ago),
        Episode(id="new", summary=""),
    )
    for each in (trace("old"), trace("new", ttl=3600), trace("brief", created_at=long_ago, ttl=1)):
        await repo.commit(repo.put_trace(each))
    assert await repo.trace("brief") is None
    assert await repo.evict_traces() == 1
    assert await repo.trace("old")
    assert await repo.evict_traces(before=now() - timedelta(days=1)) == 1
    assert await repo.trace("old") is None
    kept = await repo.trace("new")
    assert (kept.messages, kept.ttl) == (trace("new").messages, 3600)
    assert len(await repo.episodes.all()) == 3


@pytest.mark.parametrize(("mine", "theirs"), [("acme", "acme-corp"), ("acme-corp", "acme")])
async def test_no_read_or_write_crosses_scopes(store, mine, theirs):
    owner, stranger = Repository(store, mine), Repository(store, theirs)
    records = {
        "tasks": Task(id="x", session_id="s", prompt="p"),
        "episodes": Episode(id="x", summary="e", task_id="t"),
        "memos": SessionMemo(id="x", content="m"),
        "memories": LongTermMemory(id="x", content="m"),
        "jobs": Job(id="x", task_id="t"),
    }
    for name, record in records.items():
        own, other = getattr(owner, name), getattr(stranger, name)
        await own.add(record)
        assert await other.get("x") is None
        assert await other.all() == await other.recent(5) == []
        assert await store.changes(theirs, [own.kind], 0, 5) == []
        for key in own.keys:
            assert await other.where(key, getattr(record, key)) == []
        await stranger.commit([other.remove("x")])
        assert (await own.get("x")).scope == mine

    await owner.commit(owner.put_trace(trace("x", ttl=60)))
    assert await stranger.trace("x") is None
    await stranger.commit([ExpireLog("thread:x", 0), DropLog("thread:x")])
    assert await store.evict(theirs, time.time() + 120) == 0
    assert await owner.trace("x")

    await store.acquire(mine, "task", "o", 60)
    assert await store.holder(theirs, "task") is None
    assert await store.acquire(theirs, "task", "o", 60)


def random_write(rng):
    kind, name = rng.choice("kj"), rng.choice(["a", "b", "B", "é", "🙂"])
    keys = {key: rng.choice("xy") for key in rng.sample("pq", rng.randrange(3))}
    data = rng.randbytes(rng.choice([0, 5, 3000]))
    put = Put(kind, name, data, keys, rng.randrange(3), rng.choice([None, None, None, 0, 3]))
    expire = ExpireLog(name, rng.choice([0, 1e12]))
    others = [Delete(kind, name), DropLog(name), expire]
    return rng.choice([put] * 3 + [Append(name, data)] * 3 + others)


async def observe(store, scope, writes, seed):
    """Commit, then make reads that depend only on the seed."""
    rng = random.Random(seed)
    try:
        outcome = await store.commit(scope, writes)
    except ConflictError as error:
        outcome = str(error)
    kind, key = rng.choice("kj"), rng.choice([None, ("p", "x"), ("q", "y")])
    return [
        outcome,
        await store.get(scope, kind, rng.choices(["a", "b", "B", "é"], k=4)),
        await store.find(scope, kind, key, limit=rng.choice([None, 2]), reverse=rng.random() < 0.5),
        await store.changes(scope, rng.choices("kj", k=2), rng.randrange(40), rng.randrange(8)),
        await store.read(scope, rng.choice("ab"), rng.randrange(3)),
        await store.evict(scope, rng.choice([-1, -1, 1])),
    ]


@pytest.mark.parametrize("seed", range(2))
async def test_random_histories_read_the_same_as_in_memory(store, seed):
    rng, reference = random.Random(seed), MemoryStore()
    for _ in range(100):
        writes = [random_write(rng) for _ in range(rng.randrange(5))]
        step = (rng.choice(["acme", "acme-corp"]), writes, rng.random())
        assert await observe(store, *step) == await observe(reference, *step)


async def test_a_wide_commit_keeps_the_order_of_each_log(store):
    rng, logs = random.Random(3), [f"log {number}" for number in range(90)]
    expected = {log: [] for log in logs}
    for _ in range(3):
        writes = []
        for number in range(400):
            log = rng.choice(logs)
            is_dropped = rng.random() < 0.01
            writes.append(DropLog(log) if is_dropped else Append(log, b"%d" % number))
            expected[log] = [] if is_dropped else [*expected[log], b"%d" % number]
        await store.commit("s", writes)

    assert {log: await store.read("s", log) for log in logs} == expected
