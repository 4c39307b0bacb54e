"""Where a thread runs: in this process or, through `arc._workers`, in another."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Protocol

from arc._core.records import Assignment, Episode
from arc._runtime.batches.row_thread import RowThread
from arc._runtime.running import RunningTask
from arc._runtime.thread import Thread, ThreadSpec


@dataclass(frozen=True)
class CacheWarmup:
    """Holds a thread back until a sibling's reply has begun, when their prefix is in the cache."""

    is_warm: asyncio.Event
    timeout: float  # zero for the sibling that goes first

    async def wait(self) -> None:
        if self.timeout and not self.is_warm.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.timeout):
                    await self.is_warm.wait()
            self.is_warm.set()


def thread_class(assignment: Assignment) -> type[Thread]:
    return RowThread if assignment.is_row else Thread


class ThreadExecutor(Protocol):
    async def run(self, assignment: Assignment, spec: ThreadSpec, warmup: CacheWarmup) -> Episode:
        """Start or continue a thread. It may suspend, and cancelling this stops the thread."""

    async def reclaim(self, episode_id: str) -> None:
        """Make it safe for this process to write a stopped thread's journal and its episode."""


@dataclass
class LocalExecutor:
    """Runs threads on this event loop."""

    running: RunningTask

    async def run(self, assignment: Assignment, spec: ThreadSpec, warmup: CacheWarmup) -> Episode:
        return await thread_class(assignment)(
            self.running, assignment, spec, warmup.is_warm.set, warmup.wait
        ).run()

    async def reclaim(self, episode_id: str) -> None:
        """Nothing to do, since only this process writes its threads' journals."""
