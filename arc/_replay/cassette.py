"""What recording and replaying share: each stands between a task and its models."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from arc._core.settings import Settings
from arc._replay.portable import Portable
from arc._runtime.runtime import ReplayHooks, TaskRequest

if TYPE_CHECKING:
    from arc._runtime.runner import TaskRunner

Check = Callable[[str | None, Any], TaskRequest]

# The settings that travel with a recording.
# None of these may grant anything or name code to load: a recording can come from anyone.
SHAPING = {
    *("model", "thread_model", "system_prompt", "compressor", "compact_at", "builtin_tools"),
    *("max_turns", "max_threads", "max_items", "max_repeats", "max_invalid_calls"),
    *("max_questions", "max_tokens", "max_tool_output", "thread_max_steps", "encodings"),
    *("recall_tokens", "enabled_skills", "instructions"),
}

# All summaries have one payer, so the meter cannot say whose one is.
_summarised: contextvars.ContextVar[str] = contextvars.ContextVar("summarised")


class Cassette(ReplayHooks, ABC):
    """A recorder or a player. It is both the task's `Models` and its `ReplayHooks`."""

    models: Models  # the real ones
    allows_reuse = False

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
    async def run(self, runner: "TaskRunner", request: TaskRequest) -> RunResult:
        """Run one attempt at the task."""

    @abstractmethod
    def _watch(self, event: Event) -> None: ...

    def _attached(self, runner: "TaskRunner") -> "TaskRunner":
        """The runner, with its prompts' inputs and its events passing through here."""

        def publish(event: Event) -> None:
            self._watch(event)
            runner.publish(event)

        async def compress(episode: Episode, trace: Sequence[Message], meter: Meter) -> str:
            token = _summarised.set(episode.id)
            try:
                return await runner.runtime.compress(episode, trace, meter)
            finally:
                _summarised.reset(token)

        runtime = replace(runner.runtime, replay=self, compress=compress)
        return replace(runner, runtime=runtime, publish=publish)


def conversation_of(meter: Meter) -> str:
    return _summarised.get(meter.payer)


def is_aside(on_text: TextListener | None) -> bool:
    """Whether a request is beside the conversation, whose own steps alone are streamed."""
    return on_text is None


def shaping_settings(settings: Settings) -> dict[str, Any]:
    values = settings.model_dump(mode="json", include=SHAPING)
    if settings.output_dir.is_relative_to(settings.workspace):
        values["output_dir"] = settings.output_dir.relative_to(settings.workspace).as_posix()
    return values
