"""The connection that owners and workers talk over. What must last goes through the store."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import AuthenticationError, ConnectionError, RedisError, TimeoutError

from arc._core.errors import StoreError

PREFIX = "arc-work"
_OUTAGE_SECONDS = 30.0  # as long as the store waits
_RETRY_SECONDS = 0.2
_CONNECTIONS = 256  # each task that this process owns blocks on one

Command = Sequence[Any]


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    """The Redis client swallows a cancellation that arrives just as a write ends."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class Link:
    """Opens on first use from each event loop. A command may be sent twice, so must bear that."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._clients: dict[asyncio.AbstractEventLoop, Redis] = {}

    async def call(self, *command: Any) -> Any:
        return (await self.send(command))[0]

    async def send(self, *commands: Command) -> list[Any]:
        """Run commands in order, in one round trip, riding out a short outage."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            pipeline = self._client().pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            try:
                with cancellable():
                    return await pipeline.execute()
            except RedisError as error:
                may_pass = isinstance(error, ConnectionError | TimeoutError)
                is_refused = isinstance(error, AuthenticationError)
                if is_refused or not may_pass or time.monotonic() > deadline:
                    raise StoreError(f"Cannot use Redis for workers: {error}") from None
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose(close_connection_pool=True)

    def _client(self) -> Redis:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            pool = BlockingConnectionPool.from_url(
                self.url, decode_responses=True, max_connections=_CONNECTIONS, protocol=2
            )
            self._clients[loop] = Redis(connection_pool=pool)
        return self._clients[loop]
