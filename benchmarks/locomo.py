"""Measure recall through `ingest` and `search`, beside plain BM25 and plain Chroma.

The streams are LoCoMo conversations and synthetic agent work. No language model is called.
"""

import argparse
import asyncio
import contextlib
import os
import re
import sqlite3
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from arc import Arc, ArcError, Episode
from arc.lab import Question, from_locomo, synthetic
from arc.stores._search.text import IGNORED_WORDS
from arc.stores._search.vectors.embedders import embedder_for

TOP = 10
AGENT_SEEDS = range(10, 15)  # the weights were chosen on others

Case = tuple[list[Episode], list[Question]]  # one scope
Answers = list[tuple[Question, list[str]]]


class CachedEmbedder:
    """The default model. Arc and plain Chroma share it, so that each text is embedded once."""

    name = "cached default"

    def __init__(self) -> None:
        self._encode = embedder_for(None).load(wait=True)
        self._known: dict[str, list[float]] = {}

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        if new := [text for text in texts if text not in self._known]:
            self._known.update(zip(new, self._encode(new).tolist(), strict=True))
        return [self._known[text] for text in texts]


def conversations(path: Path) -> list[Case]:
    stream = from_locomo(path)
    cases: dict[str, Case] = defaultdict(lambda: ([], []))
    for episode in stream.episodes:
        cases[episode.scope][0].append(episode)
    for question in stream.questions:
        cases[question.scope][1].append(question)
    return list(cases.values())


def agent_work() -> list[Case]:
    streams = [synthetic(seed, tasks=100, facts=48, rounds=1) for seed in AGENT_SEEDS]
    return [(stream.episodes, stream.questions) for stream in streams]


def text_of(episode: Episode) -> str:
    return f"{episode.action}\n{episode.summary}".strip()


def by_bm25(episodes: list[Episode], questions: list[Question]) -> Answers:
    """SQLite FTS5 with Porter stemming, and stop words dropped from the query."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, text, tokenize = porter)")
        db.executemany("INSERT INTO t VALUES (?, ?)", [(e.id, text_of(e)) for e in episodes])
        answers = []
        for question in questions:
            words = [w for w in re.findall(r"\w+", question.text.lower()) if w not in IGNORED_WORDS]
            match = " OR ".join(f'"{word}"' for word in words) or '""'
            rows = db.execute("SELECT id FROM t(?) ORDER BY rank LIMIT ?", (match, TOP))
            answers.append((question, [id_ for (id_,) in rows]))
        return answers


def by_chroma(
    episodes: list[Episode], questions: list[Question], embedder: CachedEmbedder
) -> Answers:
    import chromadb

    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(uuid.uuid4().hex, embedding_function=None)
    collection.add([e.id for e in episodes], embedder.embed([text_of(e) for e in episodes]))
    found = collection.query(embedder.embed([q.text for q in questions]), n_results=TOP)
    return list(zip(questions, found["ids"], strict=True))


async def by_arc(
    episodes: list[Episode], questions: list[Question], embedder: CachedEmbedder | None
) -> tuple[Answers, Answers]:
    """The first episode hits of a search for episodes, and of a search for every kind."""
    settings = {"index": "chroma", "embedder": embedder} if embedder else {"index": "text"}
    with tempfile.TemporaryDirectory() as folder:
        async with Arc(workspace=folder, store="memory://", policy="rules", **settings) as arc:
            await arc.memory.ingest(episodes)
            await arc.memory.consolidate()
            alone, mixed = [], []
            for question in questions:
                hits = await arc.memory.search(question.text, TOP, ["episode"])
                alone.append((question, [hit.id for hit in hits]))
                hits = await arc.memory.search(question.text, 10 * TOP)
                mixed.append((question, [hit.id for hit in hits if hit.kind == "episode"][:TOP]))
    return alone, mixed


async def compare(cases: list[Case], embedder: CachedEmbedder | None) -> dict[str, Answers]:
    results: dict[str, Answers] = defaultdict(list)
    for case in cases:
        results["Plain BM25"] += by_bm25(*case)
        if embedder:
            results["Plain Chroma"] += by_chroma(*case, embedder)
        for name, used in {"Arc, text": None, "Arc, vectors": embedder}.items():
            if used or name == "Arc, text":
                alone, mixed = await by_arc(*case, used)
                results[name] += alone
                results[f"{name}, mixed search"] += mixed
    return results


def recall(question: Question, ids: list[str]) -> float:
    return len(set(question.evidence) & set(ids)) / len(set(question.evidence))


def current_before_stale(question: Question, ids: list[str]) -> float:
    relevant = [id_ for id_ in ids if id_ in (*question.evidence, *question.stale_evidence)]
    return bool(relevant) and relevant[0] in question.evidence


AGENT_MEASURES = {
    "right@1": lambda question, ids: bool(set(question.evidence) & set(ids[:1])),
    "right@5": lambda question, ids: bool(set(question.evidence) & set(ids[:5])),
    "recall@10": recall,
    "current first": current_before_stale,
}


def print_table(
    title: str,
    results: dict[str, Answers],
    measures: dict[str, Callable[[Question, list[str]], float]],
) -> None:
    heading = f"{title}, {len(results['Plain BM25'])} questions"
    print(f"{heading:40}", *(f"{name:>13}" for name in measures))
    for name, answers in results.items():
        means = [fmean(measure(*answer) for answer in answers) for measure in measures.values()]
        print(f"  {name:38}", *(f"{100 * mean:13.1f}" for mean in means), flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    folder = os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=Path(folder, "locomo", "dev.json"))
    parser.add_argument("--only", choices=["locomo", "agent"], help="run one of the streams")
    parser.add_argument("--text-only", action="store_true", help="leave out vectors and Chroma")
    options = parser.parse_args()
    try:
        embedder = None if options.text_only else CachedEmbedder()
        if options.only != "agent":
            results = await compare(conversations(options.data), embedder)
            print_table("LoCoMo", results, {"recall@10": recall})
        if options.only != "locomo":
            results = await compare(agent_work(), embedder)
            print_table("Synthetic agent work", results, AGENT_MEASURES)
    except ArcError as error:
        parser.error(str(error))


if __name__ == "__main__":
    asyncio.run(main())
