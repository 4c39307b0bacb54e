"""A backend's trial run, which shows whether it works here."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from arc.sandbox._protocol import SandboxError

T = TypeVar("T")


class TrialRun(Generic[T]):
    """Runs once, and keeps what it found or why it failed. `run` fails by raising SandboxError."""

    def __init__(self, run: Callable[[], Awaitable[T]]) -> None:
        self._run = run
        self._outcome: T | str | None = None
        self._lock = asyncio.Lock()

    async def problem(self) -> str | None:
        outcome = await self._once()
        return outcome if isinstance(outcome, str) else None

    async def result(self) -> T:
        outcome = await self._once()
        if isinstance(outcome, str):
            raise SandboxError(outcome)
        return outcome

    def reset(self) -> None:
        self._outcome = None

    async def _once(self) -> T | str:
        async with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = await self._run()
                except SandboxError as error:
                    self._outcome = str(error)
            return self._outcome
