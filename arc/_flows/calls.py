"""A stage's tool call. The flow writes it into its own log, as a model's reply would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from arc._core.text import derived_id
from arc._core.transcript import Entry
from arc._flows.model import Stage
from arc._flows.templates import Values
from arc._orchestration.person import PersonChannel
from arc._orchestration.pool import ThreadPool
from arc._orchestration.running import RunningTask
from arc._tools.context import ThreadContext
from arc._tools.tool import Tool, describe_problems

# A program reads the result, so the cap that protects a model's context does not apply.
MAX_RESULT_CHARS = 10_000_000

Outcome = dict[str, Any]  # the fields of a Visit that say how it ended


@dataclass
class Step:
    """One visit of a stage, while it runs."""

    running: RunningTask
    pool: ThreadPool
    name: str
    number: int
    stage: Stage
    values: Values
    files: dict[str, str]

    @property
    def call_id(self) -> str:
        return derived_id("call", self.running.task.id, self.name, str(self.number))

    @property
    def sections(self) -> list[tuple[str, str]]:
        """What a model is shown before its instructions."""
        regions = [(name, self.values[name]) for name in self.stage.regions]
        mail = "\n\n".join(self.running.main.transcript.turn.mail)
        return [
            *(("region", f"{name}:\n{text}") for name, text in regions if text),
            *([("user_messages", mail)] if mail else []),
        ]

    @property
    def result(self) -> Entry | None:
        """Of this visit's call, if it has one yet."""
        rounds = self.running.main.transcript.turn.rounds
        ended = rounds[-1] if rounds else []
        return next((result for call, result in ended if call["id"] == self.call_id), None)

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        tools: Sequence[Tool],
        context: ThreadContext,
        channel: PersonChannel,
    ) -> Entry:
        """Make the call or take it up again, unless it already has its result."""
        log = self.running.main
        if self.result is None:
            if not log.transcript.open_calls:
                call = {"type": "tool_use", "id": self.call_id, "name": name, "input": arguments}
                log.record("reply", content=[call], stop_reason="tool_use", model="")
            path = self.running.tool_path(log, context, channel, tools)
            path.max_output = MAX_RESULT_CHARS
            await path.run(log.transcript.open_calls[0])
        assert self.result is not None
        return self.result


def failure(error: str, status: str = "failed") -> Outcome:
    return {"status": status, "error": error}


def typed_output(document: str | bytes, model: type[BaseModel]) -> Outcome:
    try:
        output = model.model_validate_json(document)
    except ValidationError as error:
        return failure(f"The output does not fit: {describe_problems(error)}.")
    return {"output": output.model_dump(mode="json", by_alias=True)}
