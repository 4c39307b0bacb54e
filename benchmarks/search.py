"""Time a search, and the consolidation of one task, as a store grows.

The episodes are synthetic agent work. Embedding 100,000 of them would take a quarter of an hour,
so their vectors are synthetic too: sums of a random vector for each word. Every query also goes
through the real model, so that its time is counted.
"""

import argparse
import asyncio
import re
import tempfile
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any

import chromadb
import numpy as np

from arc import Arc, Episode
from arc._core.repository import Repository
from arc.lab import synthetic
from arc.stores import SQLiteStore
from arc.stores._search.vectors.embedders import embedder_for

QUERIES = 100
TASKS = 20
BATCH = 5_000


class SyntheticEmbedder:
    name = "synthetic"

    def __init__(self, queries: Sequence[str]) -> None:
        self._queries = set(queries)
        self._model = embedder_for(None).load(wait=True)
        shape = (2**14, self._model.dimensions)
        self._words = np.random.default_rng(0).standard_normal(shape, np.float32)

    def embed(self, texts: Sequence[str]) -> Any:
        if texts[0] in self._queries:
            self._model(texts)
        vectors = np.array([self._words[self._slots(text)].sum(axis=0) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _slots(self, text: str) -> list[int]:
        words = re.findall(r"\w+", text.lower()) or [""]
        return [zlib.crc32(word.encode()) % len(self._words) for word in words]


class PlainChroma:
    """Ten nearest vectors from a collection on disk, with no filter and no text."""

    def __init__(self, folder: Path, embedder: SyntheticEmbedder) -> None:
        client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        self._collection = client.create_collection("plain", embedding_function=None)
        self._embed = embedder.embed

    def add(self, episodes: Sequence[Episode]) -> None:
        vectors = self._embed([f"{episode.action}\n{episode.summary}" for episode in episodes])
        self._collection.add([episode.id for episode in episodes], vectors)

    async def search(self, query: str) -> object:
        return self._collection.query(self._embed([query]), n_results=10, include=["distances"])


def endless_tasks() -> Iterator[list[Episode]]:
    """Short streams in a row, because one long stream is slow to generate."""
    for seed in count():
        episodes = synthetic(seed, tasks=300, facts=48, rounds=1).episodes
        for e in episodes:
            e.id, e.task_id, e.session_id = (f"{x}_{seed}" for x in (e.id, e.task_id, e.session_id))
            e.parent_episode_ids = [f"{parent}_{seed}" for parent in e.parent_episode_ids]
            e.created_at += timedelta(days=seed)
        yield from (list(group) for _, group in groupby(episodes, lambda e: e.task_id))


async def timed(work: Callable[[], Awaitable[object]]) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU in all threads."""
    clock, cpu = time.perf_counter(), time.process_time()
    await work()
    return 1000 * (time.perf_counter() - clock), 1000 * (time.process_time() - cpu)


def report(name: str, times: Sequence[tuple[float, float]]) -> None:
    figures = np.percentile(times, [50, 95], axis=0).T.ravel()
    print(f"  {name:36}", *(f"{figure:9.1f}" for figure in figures), flush=True)


async def time_searches(
    searches: dict[str, Callable[[str], Awaitable[object]]], queries: Sequence[str]
) -> None:
    for search in searches.values():
        await search(queries[0])  # catches up with the store
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in searches}
    for query in queries:  # in turns, so that other load falls on all alike
        for name, search in searches.items():
            times[name].append(await timed(partial(search, query)))
    for name in searches:
        report(name, times[name])


async def time_tasks(arc: Arc, tasks: Sequence[list[Episode]], query: str) -> None:
    consolidating, searching = [], []
    for episodes in tasks:
        await arc.memory.ingest(episodes)
        consolidating.append(await timed(arc.memory.consolidate))
        searching.append(await timed(partial(arc.memory.search, query)))
    report("Consolidating one task (rules, text)", consolidating)
    report("Arc, text, just after a task", searching)


async def run(sizes: Sequence[int], folder: Path, vectors: bool) -> None:
    queries = [question.text for question in synthetic(facts=48).questions[:QUERIES]]
    tasks = endless_tasks()
    store = SQLiteStore(folder / "store")
    repository = Repository(store, "default")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.close)
        make = partial(Arc, workspace=folder, store=folder / "store", policy="rules")
        text = await stack.enter_async_context(make(index="text"))
        searches: dict[str, Callable[[str], Awaitable[object]]] = {"Arc, text": text.memory.search}
        plain = None
        if vectors:
            embedder = SyntheticEmbedder(queries)
            both = await stack.enter_async_context(make(index="chroma", embedder=embedder))
            plain = PlainChroma(folder / "plain", embedder)
            searches |= {"Arc, vectors": both.memory.search, "Plain Chroma": plain.search}
        stored = 0
        for size in sizes:
            while stored < size:
                batch: list[Episode] = []
                while len(batch) < min(BATCH, size - stored):
                    batch += next(tasks)
                await repository.episodes.add(*batch)  # with no jobs, as if long consolidated
                if plain:
                    plain.add(batch)
                stored += len(batch)
            heading = f"{size:,} episodes, in ms"
            print(f"{heading:38}", *(f"{h:>9}" for h in ("p50", "p95", "CPU p50", "CPU p95")))
            await time_searches(searches, queries)
            await time_tasks(text, [next(tasks) for _ in range(TASKS)], queries[0])
            async with make(index="text") as fresh:
                first = await timed(partial(fresh.memory.search, queries[0]))
            report("Arc, text, first search on opening", [first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000], metavar="N")
    parser.add_argument("--text-only", action="store_true", help="leave out vectors and Chroma")
    options = parser.parse_args()
    if not 1 <= min(options.sizes) <= max(options.sizes) <= 250_000:
        parser.error("Each size must be between 1 and 250,000.")
    if not options.text_only:
        print("Stored vectors are synthetic. Each query's time includes the real model.")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(sorted(options.sizes), Path(folder), not options.text_only))


if __name__ == "__main__":
    main()
