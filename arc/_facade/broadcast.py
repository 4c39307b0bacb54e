"""Handing one run's events to any number of listeners, none of which can hold it up."""

import asyncio
import weakref
from collections import deque

from arc._core.events import Done, Event

BACKLOG = 10_000  # events that a listener who joins late is given
MAX_LAG = 200_000  # past this, a listener that is not reading loses the oldest


class Listener:
    """An async iterator that ends after `done`, or raises what ended the run."""

    def __init__(self, backlog: deque[Event | Exception]) -> None:
        self._unread = deque(backlog, MAX_LAG)
        self._arrived = asyncio.Event()
        self._is_over = False

    def put(self, item: Event | Exception) -> None:
        self._unread.append(item)
        self._arrived.set()

    def __aiter__(self) -> "Listener":
        return self

    async def __anext__(self) -> Event:
        if self._is_over:
            raise StopAsyncIteration
        while not self._unread:
            self._arrived.clear()
            await self._arrived.wait()
        item = self._unread.popleft()
        self._is_over = isinstance(item, Done | Exception)
        if isinstance(item, Exception):
            raise item
        return item

    async def aclose(self) -> None:
        self._is_over = True
        self._unread = deque(maxlen=0)


class Broadcast:
    def __init__(self, backlog: int) -> None:
        self._backlog: deque[Event | Exception] = deque(maxlen=backlog)
        self._listeners: list[weakref.ref[Listener]] = []

    def publish(self, item: Event | Exception) -> None:
        self._backlog.append(item)
        for reference in self._listeners:
            if listener := reference():
                listener.put(item)

    def listen(self) -> Listener:
        listener = Listener(self._backlog)
        self._listeners = [*(each for each in self._listeners if each()), weakref.ref(listener)]
        return listener

    def reopen(self) -> None:
        """The run goes on after all, so later listeners must not stop at its earlier end."""
        if self._backlog and isinstance(self._backlog[-1], Done | Exception):
            self._backlog.pop()
