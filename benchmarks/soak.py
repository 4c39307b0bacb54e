"""Kill real processes at random moments, resume each time, and check that the work is whole.

    python benchmarks/soak.py --kills 200 --seed 1

The model is scripted; the processes, signals, SDK, shell and SQLite store are real. The seed fixes
each signal, and the event and delay that it follows. The scheduler decides the rest.
"""

import argparse
import asyncio
import gc
import hashlib
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from arc import Arc, Episode, ToolContext
from arc.testing import Reply, Request, ScriptedServer, call

THREADS, STEPS = 6, 4
MOST_EVENTS = 60  # before a signal; a whole task has about 200
MOST_DELAY = 0.01  # seconds from that event to the signal
SIGINT_SHARE = 0.15
INTERRUPTED = 130
HUNG_SECONDS = 120


def script(request: Request) -> object:
    if request.is_orchestrator:
        threads = [call("Thread", action=f"job{n}", background=n < 2) for n in range(THREADS)]
        return [threads[:4], threads[4:], call("Wait"), "All done."][request.step]
    if request.step == STEPS:
        return f"{request.prompt} wrote its lines."
    line = f"{request.prompt}.{request.step}"
    shell = call("Bash", command=f"echo {line} >> ledger.txt")
    return Reply(shell if request.step % 2 else call("pay", line=line), thinking="Next line.")


def pay(context: ToolContext, line: str) -> str:
    """Add a line to the ledger."""
    append(context.thread.workspace / "ledger.txt", line)
    return "Paid."


def append(path: Path, line: str) -> None:
    with path.open("a") as file:
        file.write(f"{line}\n")


def fingerprint(episode: Episode) -> str:
    return hashlib.sha256(episode.model_dump_json().encode()).hexdigest()


def open_arc(folder: Path, url: str) -> Arc:
    plain = {"sandbox": "none", "index": "text", "policy": "rules", "permissions": "allow"}
    model = {"api_key": "scripted-key", "base_url": url}
    return Arc(
        workspace=folder, store=".arc", thread_tools=[pay], instructions=False, **plain, **model
    )


async def work(folder: Path, url: str, pipe: int) -> None:
    """Start or resume the task, and write a byte for each event."""
    async with open_arc(folder, url) as arc:
        async for event in arc.stream("Fill the ledger", task_id="soak"):
            if event.type == "thread_end":
                append(folder / "finished.txt", fingerprint(event.episode))
            os.write(pipe, b".")


async def audit(folder: Path, url: str, pipe: int) -> None:
    async with open_arc(folder, url) as arc:
        result, stored = await arc.result("soak"), await arc.export()
        traces = [await arc.trace(episode.id) for episode in result.episodes]
    ledger = Counter((folder / "ledger.txt").read_text().split())
    announced = set((folder / "finished.txt").read_text().split())
    cited = Counter(each for memo in stored["session_memos"] for each in memo["source_episode_ids"])
    outcomes = {
        f"{episode.action}.{step}": "outcome is unknown" in str(trace.messages[2 * step + 2])
        for episode, trace in zip(result.episodes, traces, strict=True)
        for step in range(STEPS)
    }
    unknown = {line for line, is_unknown in outcomes.items() if is_unknown}
    completed = sum(episode.success for episode in result.episodes)
    counts = {
        "tasks": 1,
        "episodes": len(result.episodes),
        "effects": len(ledger),
        "calls_unknown": len(unknown),
        "calls_unknown_that_had_run": len(unknown & ledger.keys()),
        "faults": {
            "effects_repeated": ledger.total() - len(ledger),
            "effects_silently_missing": len(outcomes.keys() - ledger.keys() - unknown),
            "episodes_lost_or_changed": len(announced - set(map(fingerprint, result.episodes))),
            "episodes_not_consolidated_once": sum(cited[e.id] != 1 for e in result.episodes),
            "tasks_unfinished": int(result.status != "completed" or completed != THREADS),
        },
    }
    os.write(pipe, json.dumps(counts).encode())


def serve(pipe: int) -> None:
    signal.alarm(0)
    parent = os.getppid()
    with ScriptedServer(script, latency=0.005, record=False) as server:
        os.write(pipe, server.url.encode())
        while os.getppid() == parent:
            time.sleep(1)


class Child:
    """A forked process, which spares each worker the seconds that the imports take."""

    def __init__(self, job: Callable[[int], object]) -> None:
        assert threading.active_count() == 1, "only a single-threaded process can fork safely"
        self._pipe, writer = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            os._exit(self._live(job, writer))
        os.close(writer)

    def read(self, size: int = 4096) -> bytes:
        return os.read(self._pipe, size)

    def end(self, kind: signal.Signals | None = None) -> bool:
        """Wait for the process, and say whether the signal stopped it before it had finished."""
        if kind:
            os.kill(self._pid, kind)
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self._pipe)
        if code not in (0, INTERRUPTED, -signal.SIGKILL):
            sys.exit(f"A process failed or hung (exit code {code}).")
        return code != 0

    @staticmethod
    def _live(job: Callable[[int], object], pipe: int) -> int:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.alarm(HUNG_SECONDS)
            job(pipe)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        except KeyboardInterrupt:
            return INTERRUPTED
        except BaseException:
            traceback.print_exc()
            return 1
        return 0


def warm_up(url: str) -> None:
    """Load all that loads on first use, once, so that the workers inherit it."""
    with (
        tempfile.TemporaryDirectory(prefix="arc-soak-") as folder,
        Path(os.devnull).open("wb") as sink,
    ):
        asyncio.run(work(Path(folder), url, sink.fileno()))
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(5)
    gc.freeze()


def torment(folder: Path, url: str, chance: random.Random, kills: Counter, wanted: int) -> dict:
    """Take one task to its end. A signal counts only if it stopped a process at work."""
    while True:
        worker = Child(lambda pipe: asyncio.run(work(folder, url, pipe)))
        kind = signal.SIGINT if chance.random() < SIGINT_SHARE else signal.SIGKILL
        events, delay = chance.randint(1, MOST_EVENTS), chance.uniform(0, MOST_DELAY)
        is_due = kills.total() < wanted and all(worker.read(1) for _ in range(events))
        time.sleep(delay)
        if not worker.end(kind if is_due else None):
            break
        kills[kind.name] += 1
    auditor = Child(lambda pipe: asyncio.run(audit(folder, url, pipe)))
    counts = auditor.read()
    auditor.end()
    return json.loads(counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")

    began, chance = time.monotonic(), random.Random(options.seed)
    kills, totals, faults = Counter(), Counter(), Counter()
    server = Child(serve)
    try:
        url = server.read().decode()
        warm_up(url)
        while kills.total() < options.kills:
            with tempfile.TemporaryDirectory(prefix="arc-soak-") as folder:
                counts = torment(Path(folder), url, chance, kills, options.kills)
            faults.update(counts.pop("faults"))
            totals.update(counts)
    finally:
        server.end(signal.SIGKILL)
    seconds = round(time.monotonic() - began)
    print(json.dumps({"kills": kills, **totals, "faults": faults, "seconds": seconds}, indent=2))
    return int(faults.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
