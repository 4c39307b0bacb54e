"""What Arc must reach and what it aims for, judged on medians."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from bench import Sample
from rows import MAPS, QUESTIONS, ROWS, Sizes, title_of

Samples = dict[str, dict[str, list[Sample]]]  # by row, then by entrant

_DEEP_AGENTS_PREFIX_BYTES = 11_800


@dataclass(frozen=True)
class Target:
    work: str
    arc: float | None
    unit: str
    against: str = ""
    base: float | None = 1
    must: float | None = None
    aim: float | None = None
    at_least: bool = False

    @property
    def ratio(self) -> float | None:
        """What the limits apply to: Arc's figure itself when there is nothing to compare with."""
        return None if self.arc is None or not self.base else self.arc / self.base

    def holds(self, limit: float | None) -> bool | None:
        if limit is None or self.ratio is None:
            return None
        return self.ratio >= limit if self.at_least else self.ratio <= limit


def figures(samples: Samples, row: str, entrant: str, key: str) -> list[float]:
    found = samples.get(row, {}).get(entrant, [])
    return [sample[key] for sample in found if sample.get(key) is not None]


def targets(samples: Samples, sizes: Sizes) -> list[Target]:
    """Those for which Arc was measured."""
    return [target for target in _targets(samples, sizes) if target.arc is not None]


def _targets(samples: Samples, sizes: Sizes) -> Iterator[Target]:
    def median(row, entrant, key):
        values = figures(samples, row, entrant, key)
        return statistics.median(values) if values else None

    def title(row):
        return ROWS[row].title.format(**vars(sizes))

    def versus(work, row, key, unit, other, must=None, aim=None, arc="arc"):
        ours, theirs = median(row, arc, key), median(row, other, key)
        return Target(work, ours, unit, title_of(other), theirs, must, aim)

    loop = (f"{title('loop')}: CPU a step", "loop", "ms_a_step", "ms")
    yield versus(*loop, "sdk", 1.25, 0.7)
    yield versus(*loop, "pydantic-ai", 1 / 4)
    yield versus(*loop, "deep-agents", 1 / 6)

    for arc, how in (("arc", "a call each"), ("arc-for-each", "`for_each`")):
        work = f"{title('fan-out')}, by {how}"
        for other, must in (("sdk", 1.5), ("pydantic-ai", 1 / 2.5), ("deep-agents", 1 / 2.5)):
            yield versus(work, "fan-out", "wall", "s", other, must, arc=arc)
        wall = median("fan-out", arc, "wall")
        yield Target(work, wall, "s", "The ideal", sizes.ideal_seconds, aim=2)

    work = f"{sizes.threads * sizes.waves:,} such threads, {sizes.threads:,} at once"
    wide, narrow = (median(row, "arc-for-each", "wall") for row in ("wide", "fan-out"))
    yield Target(work, wide, "s", f"{sizes.threads:,} threads", narrow, 1.1 * sizes.waves)
    yield Target(f"{work}: peak RSS", median("wide", "arc-for-each", "peak_mb"), "MB", must=400)

    payload = sizes.steps * sizes.page_bytes / 1_000
    for key, what in (("disk_kb", "all files"), ("journal_kb", "without the search index")):
        work = f"Store after {sizes.steps:,} steps: {what}"
        yield Target(work, median("size", "arc", key), "KB", "The payload", payload, 3, 1.5)

    work, prefix = "System prompt and tools of a thread", median("size", "arc", "prefix_bytes")
    yield Target(work, prefix, "bytes", "A fixed size", _DEEP_AGENTS_PREFIX_BYTES, 0.5)
    yield versus(work, "size", "prefix_bytes", "bytes", "deep-agents", 0.5)

    for command in ("arc --help", "import arc"):
        yield versus(f"`{command}`", "imports", "wall", "s", "import anthropic", 0.2, arc=command)

    start_up = (f"{title('start-up')}: to the first request", "start-up", "to_first_request", "s")
    yield versus(*start_up, "deep-agents", 1)
    yield versus(*start_up, "sdk", aim=1)

    share = median("cache", "arc", "cache_percent")
    yield Target(f"{title('cache')}: input read from cache", share, "%", must=90, at_least=True)

    yield from _document_targets(sizes, median, title, versus)


def _document_targets(sizes: Sizes, median, title, versus) -> Iterator[Target]:
    for arc in MAPS:
        work = f"{title('extraction')} ({title_of(arc)})"
        for key, what, must in (
            ("all_requests", "requests", sizes.invoices + 2),
            ("rerun_all_requests", "requests of the rerun", sizes.added + 2),
        ):
            yield Target(f"{work}: {what}", median("extraction", arc, key), "requests", must=must)
        sent = (f"{work}: bytes sent", "extraction", "bytes_ratio", "times the documents")
        yield Target(sent[0], median("extraction", arc, "bytes_ratio"), sent[3], must=1.3)
        yield versus(*sent, "docetl", aim=1, arc=arc)
        for key, what in (("cpu", "CPU"), ("rerun_cpu", "CPU of the rerun")):
            yield versus(f"{work}: {what}", "extraction", key, "s", "docetl", 0.5, arc=arc)

        work = f"{sizes.items * sizes.waves:,} invoices ({title_of(arc)})"
        many, few = (median("many-items", arc, key) for key in ("wall", "few_wall"))
        yield Target(work, many, "s", f"{sizes.items:,} invoices", few, 1.1 * sizes.waves)
        yield Target(f"{work}: peak RSS", median("many-items", arc, "peak_mb"), "MB", must=400)

    for how, direct in QUESTIONS.items():
        work, requests = f"{title('question')}, `{how}`", median("question", how, "requests")
        yield Target(work, requests, "requests", must=2 if direct else 3)
        size = median("question", how, "orchestrator_bytes")
        yield Target("System prompt and tools of the orchestrator", size, "bytes", must=9_000)
