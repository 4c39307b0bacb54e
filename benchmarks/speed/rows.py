"""What is measured. A row gives one sample for each of its entrants in each round."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench import CONTESTANTS, Bench, Sample, execute
from workload import Plan

FRAMEWORKS = ("arc", "sdk", "pydantic-ai", "deep-agents")
COMMANDS = {
    "arc --help": [Path(sys.executable).with_name("arc"), "--help"],
    "import arc": [sys.executable, "-c", "import arc"],
    "import anthropic": [sys.executable, "-c", "import anthropic"],
}


def _size(default: float, meaning: str):
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Sizes:
    steps: int = _size(200, "tool calls in the loop and size rows")
    page_bytes: int = _size(2_048, "of each tool result")
    threads: int = _size(256, "in the fan-out row, and at once in the wide row")
    requests: int = _size(5, "of each of those threads")
    latency_ms: int = _size(200, "of each of those requests")
    waves: int = _size(10, "the wide row has this many times --threads")
    memories: int = _size(1_000, "stored before the start-up row")
    cache_steps: int = _size(50, "tool calls in the cache row")

    @property
    def ideal_seconds(self) -> float:
        """A thread's requests, between the parent's two."""
        return (self.requests + 2) * self.latency_ms / 1_000

    def loop(self) -> Plan:
        return Plan(steps=self.steps, page_bytes=self.page_bytes)

    def fan_out(self, waves: int = 1) -> Plan:
        return Plan(
            threads=self.threads * waves,
            steps=self.requests - 1,
            page_bytes=self.page_bytes,
            latency=self.latency_ms / 1_000,
            at_once=self.threads,
            handout="by the contestant's own means",
        )


def _loop(bench: Bench, name: str, sizes: Sizes) -> Sample:
    sample = bench.run(name, sizes.loop())
    return sample | {"ms_a_step": 1_000 * sample["cpu"] / sizes.steps}


def _fan_out(bench: Bench, name: str, sizes: Sizes) -> Sample:
    return bench.run(name, sizes.fan_out())


def _wide(bench: Bench, name: str, sizes: Sizes) -> Sample:
    return bench.run(name, sizes.fan_out(sizes.waves))


def _size_on_disk(bench: Bench, name: str, sizes: Sizes) -> Sample:
    """With no warm-up, so that the store holds this run alone."""
    sample = bench.run(name, sizes.loop(), warm_up=False)
    files = sample["files"]
    journal = [size for path, size in files.items() if Path(path).name.startswith("arc.db")]
    return sample | {
        "disk_kb": sum(files.values()) / 1_000,
        "journal_kb": sum(journal) / 1_000 or None,
    }


def _imports(bench: Bench, name: str, sizes: Sizes) -> Sample:
    start = time.perf_counter()
    execute(COMMANDS[name])
    return {"wall": time.perf_counter() - start}


def _start_up(bench: Bench, name: str, sizes: Sizes) -> Sample:
    seed = bench.scratch / "memories" if name == "arc" else None
    if seed and not seed.exists():
        seeding = bench.scratch / "seeding"
        seeding.mkdir(exist_ok=True)
        bench.probe("store_memories", folder=str(seeding), count=sizes.memories)
        seeding.rename(seed)
    return bench.run(name, Plan(), warm_up=False, seed=seed)


def _cache(bench: Bench, name: str, sizes: Sizes) -> Sample:
    return bench.probe("cache_share", steps=sizes.cache_steps, page_bytes=sizes.page_bytes)


@dataclass(frozen=True)
class Row:
    measure: Callable[[Bench, str, Sizes], Sample]
    entrants: tuple[str, ...]
    figures: dict[str, str]  # From a sample's key to its heading. The first is charted.
    title: str  # Formatted with the sizes.
    timed: bool = True
    slow: bool = False


_TIMES = {"close": "Then to close, s", "server_cpu": "Server CPU, s"}
_WALL = {"wall": "To the answer, s", "cpu": "CPU, s", **_TIMES, "peak_mb": "Peak RSS, MB"}

ROWS = {
    "loop": Row(
        _loop,
        FRAMEWORKS,
        {"ms_a_step": "CPU a step, ms", "wall": "To the answer, s", **_TIMES},
        "{steps:,} steps of {page_bytes:,} bytes",
        slow=True,
    ),
    "fan-out": Row(
        _fan_out,
        tuple(CONTESTANTS),
        _WALL,
        "{threads:,} threads of {requests} requests at {latency_ms} ms",
        slow=True,
    ),
    "wide": Row(
        _wide, ("arc-for-each",), _WALL, "{waves} times as many, {threads:,} at once", slow=True
    ),
    "size": Row(
        _size_on_disk,
        ("arc", "deep-agents"),
        {
            "disk_kb": "All files, KB",
            "journal_kb": "Without the search index, KB",
            "prefix_bytes": "System prompt and tools, bytes",
        },
        "Size after {steps:,} steps",
        timed=False,
    ),
    "imports": Row(_imports, tuple(COMMANDS), {"wall": "Process start to exit, s"}, "Imports"),
    "start-up": Row(
        _start_up,
        FRAMEWORKS,
        {"to_first_request": "Process start to first request, s"},
        "Start-up, with {memories:,} memories in Arc",
    ),
    "cache": Row(
        _cache,
        ("arc",),
        {"cache_percent": "Input tokens read from cache, %"},
        "A thread of {cache_steps} steps",
        timed=False,
    ),
}


def title_of(entrant: str) -> str:
    return CONTESTANTS[entrant].title if entrant in CONTESTANTS else entrant


def framework_of(entrant: str) -> str:
    """The name that --contestants knows it by."""
    if entrant in FRAMEWORKS:
        return entrant
    return "sdk" if entrant == "import anthropic" else "arc"
