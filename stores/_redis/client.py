"""One event loop's connections to Redis.

Reads share a pool. Writes go out in the order given, in pipelined batches, each whether or not
anyone still waits for it. One that Redis refuses takes the rest of its batch with it.
"""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from redis.asyncio import Redis

from arc._core.errors import StoreError
from arc._core.records import FORMAT_VERSION
from arc.stores._redis.server import Server, is_passing

T = TypeVar("T")

_BATCH = 256


class _Write(NamedTuple):
    operation: str
    arguments: Sequence[bytes]
    reply: asyncio.Future[int | StoreError]


class Client:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._redis = server.connect()
        self._writer = secrets.token_hex(12)
        self._waiting: deque[_Write] = deque()
        self._batch: list[_Write] = []
        self._batch_number = 0
        self._sender: asyncio.Task[None] | None = None
        self._abandoned: set[asyncio.Future[Any]] = set()
        self._reads: set[asyncio.Future[Any]] = set()

    async def read(self, operation: str, arguments: Sequence[bytes]) -> Any:
        """Run an operation that does no harm if it runs twice."""
        command = self._command(operation, arguments)
        return await self.ask(lambda redis: redis.execute_command(*command))  # type: ignore[no-untyped-call]

    async def ask(self, question: Callable[[Redis], Awaitable[T]]) -> T:
        with self._reading():
            if self._abandoned:  # a cancelled caller's write still comes before later reads
                await asyncio.wait(self._abandoned)
            return await self._server.persist(self._redis, lambda: question(self._redis))

    async def write(self, operation: str, arguments: Sequence[bytes]) -> int:
        """Run an operation at most once, however often it has to be sent."""
        write = _Write(operation, arguments, asyncio.get_running_loop().create_future())
        self._waiting.append(write)
        self._keep_sending()
        try:
            reply = await asyncio.shield(write.reply)
        except asyncio.CancelledError:
            self._abandoned.add(write.reply)
            write.reply.add_done_callback(self._abandoned.discard)
            raise
        if isinstance(reply, StoreError):
            raise StoreError(*reply.args)
        return reply

    async def close(self) -> None:
        """Finish what has been asked for, then disconnect."""
        try:
            while busy := self._reads | {w.reply for w in (*self._batch, *self._waiting)}:
                await asyncio.wait(busy)
        finally:
            await self._redis.aclose()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        done = asyncio.get_running_loop().create_future()
        self._reads.add(done)
        try:
            yield
        finally:
            self._reads.discard(done)
            done.set_result(None)

    def _keep_sending(self, _: object = None) -> None:
        """Also restarts the sender when a closing loop cancels it: resending is safe."""
        if (self._batch or self._waiting) and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._send_all(), name="arc-redis")
            self._sender.add_done_callback(self._keep_sending)

    async def _send_all(self) -> None:
        while self._batch or self._waiting:
            if not self._batch:
                count = min(len(self._waiting), _BATCH)
                self._batch = [self._waiting.popleft() for _ in range(count)]
                self._batch_number += 1
            try:
                replies = await self._server.persist(self._redis, self._send_batch)
            except Exception as error:
                replies = [error] * len(self._batch)
            for write, reply in zip(self._batch, replies, strict=True):
                is_raw = isinstance(reply, Exception) and not isinstance(reply, StoreError)
                write.reply.set_result(self._server.explain(reply) if is_raw else reply)
            self._batch = []

    async def _send_batch(self) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for place, write in enumerate(self._batch):
            token = (self._writer, self._batch_number, place)
            pipeline.execute_command(*self._command(write.operation, write.arguments, token))
        replies = await pipeline.execute(raise_on_error=False)
        for reply in filter(is_passing, replies):
            raise reply
        failure = next((reply for reply in replies if isinstance(reply, Exception)), None)
        return [failure if str(reply).startswith("ARCEARLY") else reply for reply in replies]

    def _command(
        self, operation: str, arguments: Sequence[bytes], token: tuple[str, int, int] = ("", 0, 0)
    ) -> tuple[Any, ...]:
        header = (FORMAT_VERSION, operation, *token, secrets.token_hex(16))
        return ("EVALSHA", self._server.sha, 0, *header, *arguments)
