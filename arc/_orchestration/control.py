"""How a caller steers a task while it runs."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from arc._core.errors import Suspended


class Steerable(Protocol):
    """The attempt that is under way."""

    def send(self, text: str) -> None: ...

    def set_budget(self, usd: float) -> None: ...

    def cancel(self) -> None: ...

    async def cancel_thread(self, episode_id: str) -> None: ...

    async def wait_for_thread(self, episode_id: str) -> None: ...


@dataclass
class Control:
    """Outlives an attempt, so that what is asked for between two applies to the next."""

    waits_for_answers: bool = False
    pause_requested: bool = False
    cancel_requested: bool = False
    budget_usd: float | None = None
    unsent: list[str] = field(default_factory=list)
    threads_to_cancel: set[str] = field(default_factory=set)
    questions_waiting: int = 0
    accepted: asyncio.Event = field(default_factory=asyncio.Event)  # we own the task
    is_ending: bool = False
    live: Steerable | None = None
    halt: Suspended | None = None  # the orchestrator has stopped, so its threads must too

    def check(self) -> None:
        """Called before each request and each tool call."""
        if self.halt:
            raise Suspended(self.halt.reason, str(self.halt))
        if self.pause_requested:
            raise Suspended("requested", "The task was paused.")
