"""A time limit that stands still while a person is being asked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

_NEARLY_OUT = 0.15  # the share of the limit at which the model is told to report


class Clock:
    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._timeout: asyncio.Timeout | None = None
        self._pauses = 0
        self._left_at_pause: float | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up."""
        async with asyncio.timeout(self.seconds) as self._timeout:
            yield

    @property
    def expired(self) -> bool:
        return self._timeout is not None and self._timeout.expired()

    @property
    def nearly_out(self) -> bool:
        left = self._left()
        return left is not None and left < (self.seconds or 0) * _NEARLY_OUT

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        if self._pauses == 1:
            self._left_at_pause = self._left()
            self._set_left(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if self._pauses == 0:
                self._set_left(self._left_at_pause)

    def _left(self) -> float | None:
        deadline = self._timeout.when() if self._timeout else None
        return None if deadline is None else deadline - asyncio.get_running_loop().time()

    def _set_left(self, seconds: float | None) -> None:
        if self._timeout and not self._timeout.expired():
            now = asyncio.get_running_loop().time()
            self._timeout.reschedule(None if seconds is None else now + seconds)
