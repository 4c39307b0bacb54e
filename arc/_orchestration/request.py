"""What a caller asks of a task."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class TaskRequest:
    task_id: str
    prompt: str | None  # None continues a stored task
    session_id: str | None
    history: list[dict[str, Any]] | None
    output_type: type[BaseModel] | None
    caller: Any
    budget_usd: float | None = None
    model: str | None = None  # the orchestrator's, in place of the setting
    metadata: dict[str, Any] | None = None
    flow: Any = None  # a path or a Flow
    regions: dict[str, str] | None = None
