"""A permission rule, as settings hold it."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Decision = Literal["allow", "deny", "ask"]


class Rule(BaseModel):
    """Applies when all that it names matches. Patterns may use `*` and `?`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    decision: Decision
    tool: str = "*"
    arguments: dict[str, str] = {}
    caller: str | dict[str, str] | None = None  # the caller itself, or its keys or attributes


# Given the tool's name, its arguments and the caller. None leaves it to the next rule.
RuleFunction = Callable[[str, dict[str, Any], Any], Any]
