"""One contestant's run, in a process of its own. Reads a job as JSON and prints its figures."""

import asyncio
import contextlib
import gc
import importlib
import json
import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from workload import ANSWER, Pages, Plan, control


def cpu_seconds() -> float:
    """Of every thread of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def file_sizes(folder: Path) -> dict[str, int]:
    return {str(f.relative_to(folder)): f.stat().st_size for f in folder.rglob("*") if f.is_file()}


@contextlib.contextmanager
def profiled(path: str | None) -> Iterator[None]:
    if path is None:
        yield
        return
    import cProfile

    with cProfile.Profile() as profile:
        yield
    profile.dump_stats(path)


def verify(plan: Plan, answer: str, pages: Pages, served: dict[str, Any]) -> None:
    problems = served["problems"][:3]
    if ANSWER not in answer:
        problems.append(f"the answer is {answer[:300]!r}")
    if served["requests"] != plan.requests:
        problems.append(f"{served['requests']} requests were served, not {plan.requests}")
    if sorted(pages.calls) != [(i, s) for i in range(plan.threads) for s in range(plan.steps)]:
        problems.append(f"{len(pages.calls)} tool calls were made, not each of {plan.calls} once")
    if problems:
        raise RuntimeError(f"The work was not done: {'; '.join(problems)}.")


async def measure(job: dict[str, Any]) -> dict[str, Any]:
    plan, port, pages = Plan(**job["plan"]), job["port"], Pages()
    folder = Path(job["folder"])
    module = importlib.import_module(f"contestants.{job['module']}")
    url = f"http://127.0.0.1:{port}"
    async with module.contestant(url, plan, pages.tool(), folder, job["settings"]) as (run, settle):
        if job["warm_up"]:
            small = replace(
                plan, threads=min(plan.threads, 4), steps=min(plan.steps, 10), latency=0
            )
            pages.prepare(small, seed=0)
            control(port, small)
            verify(small, await run(), pages, control(port))
            await settle()
            gc.collect()
        pages.prepare(plan, seed=1)
        control(port, plan)
        with profiled(job["profile"]):
            cpu, start = cpu_seconds(), time.perf_counter()
            answer = await run()
            cpu, answered = cpu_seconds() - cpu, time.perf_counter()
        server_cpu = control(port)["server_cpu"]
    closed = time.perf_counter()
    served = control(port)
    verify(plan, answer, pages, served)
    return served | {
        "tool_calls": len(pages.calls),
        "cpu": cpu,
        "wall": answered - start,
        "close": closed - answered,
        "server_cpu": server_cpu,
        "peak_mb": peak_mb(),
        "files": file_sizes(folder),
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(json.loads(sys.argv[1])))))
