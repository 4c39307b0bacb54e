"""One search for many threads that start together, whose actions mostly say the same."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_QUERIES = 64


@dataclass
class _Group(Generic[T]):
    queries: list[str]
    result: asyncio.Task[T]


class SharedSearch(Generic[T]):
    """Queries that arrive while a search is under way go into the next one together."""

    def __init__(self, search: Callable[[Sequence[str]], Awaitable[T]]) -> None:
        self._search = search
        self._latest: dict[Hashable, _Group[T]] = {}  # by event loop
        self._open: set[asyncio.Task[T]] = set()

    async def ask(self, query: str) -> tuple[T, int]:
        """The result, and how many queries it is for."""
        loop = asyncio.get_running_loop()
        group = self._latest.get(loop)
        if not (group and group.result in self._open and len(group.queries) < _MOST_QUERIES):
            queries: list[str] = []
            search = asyncio.create_task(self._run(queries, group.result if group else None))
            self._open.add(search)
            group = self._latest[loop] = _Group(queries, search)
        group.queries.append(query)
        return await asyncio.shield(group.result), len(group.queries)

    async def _run(self, queries: list[str], after: asyncio.Task[T] | None) -> T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        try:
            if after:
                await asyncio.wait([after])
            self._open.discard(task)
            return await self._search(queries)
        finally:
            self._open.discard(task)
            if self._latest[loop].result is task:
                del self._latest[loop]
