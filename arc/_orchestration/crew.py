"""The seam at which a task's threads can run in other processes."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from arc._core.records import Episode
from arc._core.repository import Repository
from arc._core.store import Lease

if TYPE_CHECKING:
    from arc._orchestration.running import RunningTask


class Elsewhere(Protocol):
    async def run(
        self, episode_id: str, listing: str, batch_size: int, warmed: asyncio.Event
    ) -> Episode:
        """Behaves as `Thread.run` does: it may suspend, and cancelling it stops the thread."""

    async def reclaim(self, episode_id: str) -> None:
        """Make it safe for this process to write a thread's journal and its episode."""


class Crew(Protocol):
    def working_on(self, running: "RunningTask", lease: Lease) -> AbstractAsyncContextManager[None]:
        """Share the task's bill and questions with workers, and set `running.elsewhere`."""

    async def recall(self, repository: Repository, task_id: str) -> None:
        """Wait until no worker runs a thread from an earlier attempt."""
