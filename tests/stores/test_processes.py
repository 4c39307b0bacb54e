"""Real processes on one folder."""

import contextlib
import sqlite3
import subprocess
import sys

from arc.stores._open import open_index

WRITER = """
import asyncio, sys
from arc._core.records import LongTermMemory
from arc._core.repository import Repository
from arc.stores import *
from arc.stores._open import open_index

async def main(folder, me):
    store = SQLiteStore(folder)
    index, repo = open_index(store, "text"), Repository(store, "s")
    print(flush=True)
    sys.stdin.readline()
    print(await store.identity(), bool(await store.acquire("s", "prize", me, 600)))
    for n in range(20):
        await repo.memories.add(LongTermMemory(content=f"fact {me}x{n}"))
        assert await index.search("s", f"{me}x{n}", 1, ["memory"])
        while True:
            rows = await store.get("s", "counter", ["c"])
            count, revision = (int(rows[0].data), rows[0].revision) if rows else (0, 0)
            put = Put("counter", "c", b"%d" % (count + 1), if_revision=revision)
            try:
                await store.commit("s", [Append("log", b"%d" % count), put])
                break
            except ConflictError:
                pass
    await index.close()
    await store.close()

asyncio.run(main(*sys.argv[1:]))
"""

ENDLESS = """
import asyncio, itertools, sys
from arc.stores import *

async def main(store):
    for n in itertools.count():
        await store.commit("s", [Append("a", b"%d" % n), Append("b", b"%d" % n)])
        print(n, flush=True)

asyncio.run(main(SQLiteStore(sys.argv[1])))
"""

IMPATIENT = """
import asyncio, sys
from arc.stores import *

async def main():
    asyncio.create_task(store.commit("s", [Append("log", b"last words")]))
    await asyncio.sleep(0)

store = SQLiteStore(sys.argv[1])
asyncio.run(main())
"""


def start(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


async def test_processes_that_create_one_store_at_once_lose_nothing(sqlite):
    writers = [start(WRITER, sqlite.folder, f"p{n}") for n in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    reports = [writer.communicate()[0].split() for writer in writers]

    assert [writer.returncode for writer in writers] == [0] * 3
    assert {identity for identity, _ in reports} == {await sqlite.identity()}
    assert [won for _, won in reports].count("True") == 1
    assert await sqlite.read("s", "log") == [b"%d" % n for n in range(60)]
    index = open_index(sqlite, "text")
    assert len(await index.search("s", "fact", 500, ["memory"])) == 60
    await index.close()


async def test_a_killed_process_keeps_every_acknowledged_commit_whole(sqlite):
    with start(ENDLESS, sqlite.folder) as writer:
        acknowledged = [writer.stdout.readline() for _ in range(100)]
        writer.kill()
        acknowledged += writer.stdout.readlines()
    entries = await sqlite.read("s", "a")
    assert len(entries) >= len(acknowledged)
    assert entries == await sqlite.read("s", "b")


async def test_a_commit_lands_although_the_program_exits_without_closing(sqlite):
    await sqlite.identity()
    with start(IMPATIENT, sqlite.folder) as writer:
        assert writer.wait(20) == 0
    assert await sqlite.read("s", "log") == [b"last words"]


async def test_a_locked_store_does_not_hold_up_exit(sqlite):
    await sqlite.identity()
    with contextlib.closing(sqlite3.connect(sqlite.folder / "arc.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        with start(IMPATIENT, sqlite.folder) as writer:
            assert writer.wait(20) == 0


def test_importing_the_stores_loads_no_heavy_dependency():
    with start("import sys, arc.stores; print(*sys.modules)") as process:
        loaded = set(process.communicate()[0].split())
    assert "arc.stores" in loaded
    assert not loaded & {"pydantic", "anthropic", "langgraph"}
