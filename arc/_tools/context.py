"""What a tool, or a provider of tools, is told about where it runs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from arc._core.evidence import Evidence
from arc._core.models import Meter
from arc._core.records import Episode


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    triggers: tuple[str, ...] = ()

    @property
    def mount(self) -> str:
        """Where `Read` and a sandbox find its files."""
        return f"/skills/{self.name}"


@dataclass
class ThreadContext:
    """One thread, or the orchestrator, whose `episode_id` is None. Only Arc makes one."""

    task_id: str
    session_id: str
    scope: str
    workspace: Path
    caller: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)  # the caller's, as JSON
    episode_id: str | None = None
    action: str = ""
    context_episodes: Sequence[Episode] = ()
    environment: list[str] = field(default_factory=list)  # lines for its first message
    # Run however the thread stops. What they return is added to its evidence.
    cleanups: list[Callable[[], Awaitable[Evidence | None]]] = field(default_factory=list)

    # For Arc's own packages.
    _inherited: dict[str, str] = field(default_factory=dict)  # a flow's earlier files, with hashes
    _evidence: Evidence = field(default_factory=Evidence)  # of all its finished calls
    _skills: Sequence[Skill] = ()
    _local: bool = False  # the orchestrator asked for the host, although a sandbox is set
    _sandboxed: bool = False  # set by the provider
    _meter: Meter | None = None  # for a tool that asks a model

    @property
    def _task_key(self) -> str:
        """Names the task among all scopes."""
        return f"{self.scope}/{self.task_id}"


@dataclass
class ToolContext:
    """One call. A tool receives it by declaring a parameter of this type.

    Of `evidence`, only `saw` and `changed` are public.
    """

    thread: ThreadContext
    call_id: str
    evidence: Evidence = field(default_factory=Evidence)  # what this call observed


@runtime_checkable
class ToolProvider(Protocol):
    """Supplies a thread's tools, in place of the local ones."""

    def tools(self, thread: ThreadContext) -> Sequence[Any] | Awaitable[Sequence[Any]]:
        """Called as a thread starts or resumes; returns functions, plain or from `tool`.

        It may add to `thread.environment`, and to `thread.cleanups`, which run however the
        thread stops.
        """
