"""Throughput on one worker and on four, and what a step asks of Redis.

    python benchmarks/workers.py

The model is scripted and slow; the processes, SDK and Redis are real.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from redis.asyncio import Redis
from worker_rig import Rig

from arc.testing import Reply, Request, ScriptedServer, call

TARGET = 3.4
CONCURRENCY, STEPS = 8, 4


def script(request: Request, latency: float) -> object:
    if request.is_orchestrator:
        items = [str(n) for n in range(int(request.prompt))]
        return [call("Thread", action="job {item}", for_each=items), "Done."][request.step]
    is_last = request.step == STEPS - 1
    step = "Read it." if is_last else call("Read", path=f"{request.step}.txt")
    return Reply(step, delay=latency)


async def counters(url: str) -> list[float]:
    async with Redis.from_url(url) as client:
        info = await client.info()
    traffic = info["total_net_input_bytes"] + info["total_net_output_bytes"]
    return [info["total_commands_processed"], traffic, info["used_cpu_user"] + info["used_cpu_sys"]]


async def measure(rig: Rig, workers: int, threads: int, budget: float | None = None) -> float:
    async with rig.owner(max_concurrency=2 * workers * CONCURRENCY) as arc:
        before, began = await counters(rig.url), time.monotonic()
        result = await arc.run(str(threads), budget_usd=budget)
        seconds, after = time.monotonic() - began, await counters(rig.url)
    assert [each.status for each in result.episodes] == ["completed"] * threads, result.error
    steps = threads * STEPS
    commands, traffic, cpu = ((b - a) / steps for a, b in zip(before, after, strict=True))
    print(
        f"{workers} worker(s), {threads} threads{', with a budget' if budget else ''}: "
        f"{steps / seconds:.1f} steps/s. Redis per step: {commands:.0f} commands, "
        f"{traffic / 1000:.1f} kB, {cpu * 1000:.2f} ms of CPU."
    )
    return steps / seconds


async def warm_up(rig: Rig, workers: int) -> None:
    """So that no process loads the SDK while it is timed."""
    async with rig.owner(max_concurrency=workers * CONCURRENCY) as arc:
        await arc.run(str(workers * CONCURRENCY))


async def main(latency: float, rounds: int) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(lambda request: script(request, latency), record=False) as server,
        Rig(Path(folder), server, "everysec") as rig,
    ):
        for step in range(STEPS):
            (rig.workspace / f"{step}.txt").write_text("A line of an ordinary file.\n" * 70)
        await rig.start_worker(CONCURRENCY)
        await warm_up(rig, 1)
        one = await measure(rig, 1, rounds * CONCURRENCY)
        await asyncio.gather(*(rig.start_worker(CONCURRENCY) for _ in range(3)))
        await warm_up(rig, 4)
        four = await measure(rig, 4, 4 * rounds * CONCURRENCY)
        await measure(rig, 4, 4 * rounds * CONCURRENCY, budget=1_000)
    print(f"Four workers give {four / one:.2f} times the throughput of one (target {TARGET}).")
    return four / one >= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=1.5, help="seconds for each reply")
    parser.add_argument("--rounds", type=int, default=3, help="threads for each worker's slot")
    arguments = parser.parse_args()
    sys.exit(0 if asyncio.run(main(arguments.latency, arguments.rounds)) else 1)
