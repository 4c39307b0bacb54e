"""A limit on concurrent requests."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future


class Slots:
    """A fair semaphore that, unlike asyncio's, serves runs on different event loops."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        turn: Future[None] = Future()
        with self._lock:
            self._queue.append(turn)
            self._hand_out()
        try:
            if not turn.done():
                await asyncio.wrap_future(turn)
            yield
        finally:
            with self._lock:
                if not turn.cancel():  # it was given a slot, if only as it gave up
                    self._free += 1
                    self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._queue:
            turn = self._queue.popleft()
            if turn.set_running_or_notify_cancel():
                self._free -= 1
                turn.set_result(None)
