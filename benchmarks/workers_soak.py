"""Run threads on three workers while killing them, stalling one and restarting Redis.

    python benchmarks/workers_soak.py --threads 500 --seed 1

The model is scripted; the processes, signals, SDK and Redis (append-only file, fsync always) are
real. The first budget is too small, so the run also meets its limit while the faults go on.
"""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from worker_rig import Rig

from arc import Event, RunResult
from arc.testing import Reply, Request, ScriptedServer, call

WORKERS, CONCURRENCY, EFFECTS = 3, 8, 2
FAULTS = ("kill", "stall", "kill", "restart Redis", "kill", "kill", "restart Redis", "kill")
STALL_SECONDS = 14
MOVE_SECONDS = 15
USD_PER_OUTPUT_TOKEN, OUTPUT_TOKENS = 10e-6, 500
PRICE = {"input": 0, "output": USD_PER_OUTPUT_TOKEN * 1e6}  # so the server can count the bill too
TOOLS = '''
import pathlib, time

def pay(line: str) -> str:
    """Add a line to the ledger."""
    with pathlib.Path(__file__).with_name("ledger.txt").open("a") as ledger:
        ledger.write(line + "\\n")
    time.sleep(0.1)
    return "paid"
'''


def script(request: Request) -> object:
    if request.is_orchestrator:
        items = [str(n) for n in range(int(request.prompt))]
        return [call("Thread", action="job{item}", for_each=items), "Done."][request.step]
    paying = call("pay", line=f"{request.prompt}.{request.step}")
    step = paying if request.step < EFFECTS else "Paid."
    return Reply(step, delay=0.6, usage={"output_tokens": OUTPUT_TOKENS})


class Soak:
    def __init__(self, rig: Rig, threads: int, seed: int) -> None:
        self.rig, self.threads, self.random = rig, threads, random.Random(seed)
        self.ends: Counter[str | None] = Counter()
        self.faults: Counter[str] = Counter()
        self.moves: list[float] = []
        self._last_heard: dict[str | None, float] = {}

    def see(self, event: Event) -> None:
        if event.type == "thread_start" and event.episode_id in self._last_heard:
            self.moves.append(time.monotonic() - self._last_heard[event.episode_id])
        self._last_heard[event.episode_id] = time.monotonic()
        if event.type == "thread_end":
            self.ends[event.episode_id] += 1
        elif event.type == "done":
            self._last_heard.clear()

    async def start_workers(self) -> None:
        starting = (self.rig.start_worker(CONCURRENCY) for _ in range(WORKERS))
        self.workers = await asyncio.gather(*starting)

    async def cause_faults(self) -> None:
        for number, fault in enumerate(FAULTS, 1):
            while len(self.ends) < self.threads * number / (len(FAULTS) + 2):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.sleep(self.random.uniform(0, 0.5))
            print(f"{len(self.ends)} threads have ended: {fault}", flush=True)
            self.faults[fault] += 1
            place = self.random.randrange(WORKERS)
            victim = self.rig.redis if fault == "restart Redis" else self.workers[place]
            if fault == "stall":
                victim.send_signal(signal.SIGSTOP)
                await asyncio.sleep(STALL_SECONDS)
                victim.send_signal(signal.SIGCONT)
                continue
            victim.kill()
            victim.wait()
            if fault == "kill":
                self.workers[place] = await self.rig.start_worker(CONCURRENCY)
            else:
                await asyncio.sleep(1)
                await asyncio.to_thread(self.rig.start_redis)

    async def run(self, server: ScriptedServer) -> dict[str, bool]:
        needed = self.threads * (EFFECTS + 1) * OUTPUT_TOKENS * USD_PER_OUTPUT_TOKEN
        prices = dict.fromkeys(("claude-sonnet-5-6", "claude-opus-5-6"), PRICE)
        settings = {"max_concurrency": WORKERS * CONCURRENCY, "max_tokens": 4096, "prices": prices}
        checks = {}
        async with self.rig.owner(**settings) as arc:
            for budget, expected in ((0.7 * needed, "budget"), (1.5 * needed + 1, "completed")):
                async for event in arc.stream(str(self.threads), task_id="soak", budget_usd=budget):
                    self.see(event)
                assert event.type == "done"
                result, billed = event.result, event.result.usage.cost_usd or 0
                served = (
                    sum(u["output_tokens"] for u in server.usage.values()) * USD_PER_OUTPUT_TOKEN
                )
                print(
                    f"{result.status}: ${served:.2f} served, ${billed:.2f} billed, "
                    f"${budget:.2f} allowed. {result.error or ''}"
                )
                checks[f"it stops as expected ({expected})"] = expected in (
                    result.reason,
                    result.status,
                )
                checks[f"served <= billed <= ${budget:.2f}"] = served - 1e-9 <= billed <= budget
            traces = [await arc.trace(episode.id) for episode in result.episodes]
        unknown = sum(str(trace).count("outcome is unknown") for trace in traces)
        return checks | self._check_the_work(result, unknown)

    def _check_the_work(self, result: RunResult, unknown: int) -> dict[str, bool]:
        lines = Counter((self.rig.workspace / "ledger.txt").read_text().split())
        slowest = max(self.moves, default=0)
        print(
            f"{len(result.episodes)} episodes, {lines.total()} effects, {unknown} calls cut off "
            f"and reported as unknown. {len(self.moves)} moves to another worker, the slowest "
            f"after {slowest:.1f} s. Faults: {dict(self.faults)}."
        )
        statuses = [episode.status for episode in result.episodes]
        return {
            "every fault happened": self.faults.total() == len(FAULTS),
            "every thread completes": statuses == ["completed"] * self.threads,
            "every thread ends once": list(self.ends.values()) == [1] * self.threads,
            "no effect repeats": set(lines.values()) == {1},
            "no effect is lost unreported": len(lines) + unknown >= self.threads * EFFECTS,
            f"threads move within {MOVE_SECONDS} s": slowest <= MOVE_SECONDS,
            "no worker prints a traceback": "Traceback" not in self.rig.log.read_text(),
        }


async def main(threads: int, seed: int) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(script, record=False) as server,
        Rig(Path(folder), server, "always") as rig,
    ):
        (rig.workspace / "soak_tools.py").write_text(TOOLS)
        (rig.workspace / "arc.toml").write_text('thread_tools = ["soak_tools:pay"]')
        soak = Soak(rig, threads, seed)
        await soak.start_workers()
        faults = asyncio.create_task(soak.cause_faults())
        try:
            checks = await soak.run(server)
        finally:
            faults.cancel()
        for name, holds in checks.items():
            print("ok    " if holds else "FAILED", name)
        if not all(checks.values()):
            print(rig.log.read_text())
    return all(checks.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    sys.exit(0 if asyncio.run(main(arguments.threads, arguments.seed)) else 1)
