"""Checking a run's arguments before anything is stored or sent."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

from pydantic import BaseModel

from arc._core.errors import ConfigError
from arc._core.text import did_you_mean, new_id, well_formed
from arc._models.history import checked_history
from arc._orchestration.request import TaskRequest

MAX_PROMPT_CHARS = 4_000_000
MAX_ID_CHARS = 200


class ResumeOptions(TypedDict, total=False):
    output_type: type[BaseModel] | None
    model: str | None
    scope: str | None
    caller: Any
    budget_usd: float | None


class RunOptions(ResumeOptions, total=False):
    session_id: str | None
    task_id: str | None
    history: Sequence[Any] | None


def checked_request(prompt: str | None, options: RunOptions) -> TaskRequest:
    for name in options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(
            f"Unknown argument {name!r}.{did_you_mean(name, RunOptions.__annotations__)}"
        )
    continues = prompt is None and options.get("task_id")
    if not continues and not (isinstance(prompt, str) and prompt.strip()):
        raise ConfigError("The prompt is empty: say what you want done.")
    if prompt and len(prompt) > MAX_PROMPT_CHARS:
        raise ConfigError(
            f"The prompt is over {MAX_PROMPT_CHARS:,} characters: put the material in a file."
        )
    output_type, history = options.get("output_type"), options.get("history")
    if output_type and not (isinstance(output_type, type) and issubclass(output_type, BaseModel)):
        raise ConfigError(f"output_type must be a pydantic model class, not {output_type!r}.")
    return TaskRequest(
        task_id=checked_id("task_id", options.get("task_id")) or new_id("task"),
        prompt=prompt and well_formed(prompt),
        session_id=checked_id("session_id", options.get("session_id")),
        history=None if history is None else checked_history(history),
        output_type=output_type,
        model=checked_id("model", options.get("model")),
        caller=options.get("caller"),
        budget_usd=checked_budget(options.get("budget_usd")),
    )


def checked_budget(usd: float | None) -> float | None:
    is_number = isinstance(usd, int | float) and not isinstance(usd, bool)
    if usd is not None and not (is_number and 0 < usd < math.inf):
        raise ConfigError(f"budget_usd must be a number of dollars above 0, not {usd!r}.")
    return usd


def checked_id(name: str, value: str | None) -> str | None:
    if value is not None and not (
        isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARS and value.isprintable()
    ):
        raise ConfigError(f"{name} must be 1 to {MAX_ID_CHARS} printable characters.")
    return value
