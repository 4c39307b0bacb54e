"""What recording and replaying share: each stands between a task and its models."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arc._core.events import Event
from arc._core.models import (
    Message,
    Meter,
    ModelChoice,
    ModelReply,
    ModelRequest,
    Models,
    TextListener,
)
from arc._core.records import Episode, RunResult
from arc._core.tape import Tape
from arc._orchestration.control import Control
from arc._orchestration.request import TaskRequest
from arc._orchestration.services import Services
from arc._replay.portable import Portable

Publish = Callable[[Event], None]
Check = Callable[[str | None, Any], TaskRequest]
RunTask = Callable[[Services, TaskRequest, Control, Publish], Awaitable[RunResult]]

# All summaries have one payer, so the meter cannot say whose one is.
_summarised: contextvars.ContextVar[str] = contextvars.ContextVar("summarised")


class Deck(Tape, ABC):
    """Also the task's `Models`."""

    models: Models  # the real ones

    def __init__(self, path: Path, portable: Portable) -> None:
        self.path = path
        self.portable = portable

    def request(self, check: Check, prompt: str | None, options: Any) -> TaskRequest:
        return check(prompt, options)

    def resolve(self, name: str) -> ModelChoice:
        return self.models.resolve(name)

    def context_limit(self, name: str) -> int:
        return self.models.context_limit(name)

    def max_output(self, name: str) -> int:
        return self.models.max_output(name)

    def can_search(self, name: str) -> bool:
        return self.models.can_search(name)

    def check_prices(self, *names: str) -> None:
        self.models.check_prices(*names)

    @abstractmethod
    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply: ...

    @abstractmethod
    async def run(
        self,
        run_task: RunTask,
        services: Services,
        request: TaskRequest,
        control: Control,
        publish: Publish,
    ) -> RunResult:
        """One attempt at the task."""

    @abstractmethod
    def _watch(self, event: Event) -> None: ...

    def _watching(self, publish: Publish) -> Publish:
        def watch(event: Event) -> None:
            self._watch(event)
            publish(event)

        return watch

    def _taped(self, services: Services) -> Services:
        async def compress(episode: Episode, trace: Sequence[Message], meter: Meter) -> str:
            token = _summarised.set(episode.id)
            try:
                return await services.compress(episode, trace, meter)
            finally:
                _summarised.reset(token)

        return replace(services, tape=self, compress=compress)


def conversation_of(meter: Meter) -> str:
    return _summarised.get(meter.payer)


def is_aside(on_text: TextListener | None) -> bool:
    """Only a conversation's own steps are streamed to anyone."""
    return on_text is None
