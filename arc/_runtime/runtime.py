"""What a task is given: the caller's request, and the parts that it works with."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from pydantic import BaseModel

from arc._agent.hooks import HookRegistry
from arc._core.memory import Compressor, Notes, Recollection
from arc._core.models import Models
from arc._core.records import Question, Task
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._core.trust import is_own
from arc._runtime.toolset import Toolset
from arc._skills.library import SkillLibrary
from arc._tools.local.conflicts import WriteHistory
from arc._tools.local.workspace import Workspace
from arc._tools.overflow import Overflow
from arc._tools.secrets import Masker


@dataclass(frozen=True)
class MapOptions:
    """What `Arc.map` adds to a run."""

    items: str | Iterable[Any] | None = None  # a glob, or paths or dicts
    rows: str | PathLike[str] | None = None  # a table, in place of `items`
    out: str | PathLike[str] | None = None
    limit: int | None = None
    fresh: bool = False


@dataclass(frozen=True)
class TaskRequest:
    """The arguments of one call of `run` or `resume`."""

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
    direct: bool = False
    map: MapOptions | None = None


class ReplayHooks:
    """Where a task takes in what its model did not say, so that a recording can step in.

    This base class lets everything through. `episode_id` is None for the orchestrator.
    """

    allows_reuse = True  # of earlier tasks' results, which a recording would lack

    def prompt_input(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        """A part of a prompt that depends on the day, the folder, the memory or the machine."""
        return live

    def known_answer(self, question: Question) -> str | None:
        return None

    def answered(self, question: Question, answer: str) -> None:
        """A person has answered."""

    def known_denial(self, episode_id: str | None, call_id: str) -> str | None:
        return None

    def allows_follow_up(self, episode_id: str | None, kind: str) -> bool:
        """Whether Arc may send the model back. A recording may have no reply to give it."""
        return True


@dataclass(frozen=True)
class Runtime:
    """The parts that serve one task, behind their protocols. The facade chooses them."""

    settings: Settings
    repository: Repository
    models: Models
    memory: Recollection
    compress: Compressor
    toolset: Toolset
    hooks: HookRegistry
    skills: SkillLibrary
    sandbox: str | None  # the backend's name
    describe_commands: Callable[[], Awaitable[str]]  # what threads' commands have, in words
    workspace: Workspace
    masker: Masker
    overflow: Overflow
    replay: ReplayHooks = field(default_factory=ReplayHooks)
    write_history: WriteHistory = field(default_factory=WriteHistory)

    def is_own(self, record: Task | Question) -> bool:
        return is_own(record, self.settings.workspace, self.workspace.store_folder)
