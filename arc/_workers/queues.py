"""Adding jobs to the workers' queues, which are pydocket's. A job carries only ids."""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import timedelta

from docket import Docket
from redis.exceptions import RedisError

from arc._core.errors import StoreError
from arc._workers.link import cancellable


async def run_thread(scope: str, task_id: str, episode_id: str) -> None:
    """A job's name and arguments. A worker registers its own function under the name."""


async def consolidate(scope: str) -> None:
    """As `run_thread`."""


def open_queue(name: str, url: str) -> Docket:
    return Docket(name, url, execution_ttl=timedelta(0))


class Queues(contextlib.AsyncExitStack):
    """Use it from the asyncio task that entered it."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._open: dict[str, Docket] = {}

    async def add(
        self, queue: str, job: Callable[..., Awaitable[None]], key: str, *ids: str
    ) -> None:
        """Each key must be new: adding one that is queued or running does nothing."""
        try:
            with cancellable():
                if queue not in self._open:
                    self._open[queue] = await self.enter_async_context(open_queue(queue, self._url))
                await self._open[queue].add(job, key=key)(*ids)
        except RedisError as error:
            raise StoreError(f"Cannot queue a job in Redis: {error}") from None
