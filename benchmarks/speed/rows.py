"""What is measured. A row gives one sample for each of its entrants in each round."""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import invoices
from bench import CONTESTANTS, Bench, Sample, execute
from workload import Plan

FRAMEWORKS = ("arc", "sdk", "pydantic-ai", "deep-agents")
MAPS = ("arc-map-text", "arc-map")
QUESTIONS = {"Thread(final=true)": False, "direct=True": True}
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
    invoices: int = _size(300, "in the extraction row")
    invoice_bytes: int = _size(8_000, "of each invoice")
    added: int = _size(6, "invoices that are new when the extraction runs again")
    items: int = _size(1_000, "invoices in the many-items row, which also runs --waves times that")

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


def _extraction(bench: Bench, name: str, sizes: Sizes) -> Sample:
    """The rerun is a new process in the same folder."""
    count, size = sizes.invoices, sizes.invoice_bytes
    with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
        folder = Path(scratch)
        expected = invoices.write(folder, range(count), size)
        own_bytes = sum((folder / path).stat().st_size for path in expected)
        first = bench.extract(name, folder, expected, "rows.jsonl")
        expected |= invoices.write(folder, range(count, count + sizes.added), size)
        rerun = replace(bench, profile=None).extract(name, folder, expected, "rows.jsonl")
    return first | _prefixed("rerun", rerun) | {"bytes_ratio": first["bytes"] / own_bytes}


def _many_items(bench: Bench, name: str, sizes: Sizes) -> Sample:
    def run(count: int) -> Sample:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
            expected = invoices.write(Path(scratch), range(count), sizes.invoice_bytes)
            return bench.extract(name, Path(scratch), expected, "rows.xlsx")

    return _prefixed("few", run(sizes.items)) | run(sizes.items * sizes.waves)


def _prefixed(prefix: str, sample: Sample) -> Sample:
    return {f"{prefix}_{key}": value for key, value in sample.items()}


def _question(bench: Bench, name: str, sizes: Sizes) -> Sample:
    return bench.probe("data_question", direct=QUESTIONS[name])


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
        ("arc", "arc-for-each", "sdk", "pydantic-ai", "deep-agents"),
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
    "extraction": Row(
        _extraction,
        (*MAPS, "docetl"),
        {
            "cpu": "CPU, s",
            "rerun_cpu": "CPU of the rerun, s",
            "all_requests": "Requests",
            "rerun_all_requests": "Requests of the rerun",
            "bytes_ratio": "Bytes sent, against the documents' own",
            "peak_mb": "Peak RSS, MB",
        },
        "{invoices:,} invoices of {invoice_bytes:,} bytes, then {added} more",
    ),
    "many-items": Row(
        _many_items,
        MAPS,
        {**_WALL, "few_wall": "The fewer, s", "few_peak_mb": "Their peak RSS, MB"},
        "{waves} times {items:,} invoices, to a workbook",
        slow=True,
    ),
    "question": Row(
        _question,
        tuple(QUESTIONS),
        {
            "requests": "Requests",
            "consolidations": "Then to consolidate",
            "orchestrator_bytes": "Orchestrator's prompt and tools, bytes",
        },
        "A data question for one thread",
        timed=False,
    ),
}


def title_of(entrant: str) -> str:
    return CONTESTANTS[entrant].title if entrant in CONTESTANTS else entrant


def framework_of(entrant: str) -> str:
    """The name that --contestants knows it by."""
    if entrant in (*FRAMEWORKS, "docetl"):
        return entrant
    return "sdk" if entrant == "import anthropic" else "arc"
