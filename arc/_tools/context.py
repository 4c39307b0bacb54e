"""What a tool, or a provider of tools, is told about where it runs."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from arc._core.errors import ArcError
from arc._core.evidence import Evidence
from arc._core.models import Meter
from arc._core.records import Episode
from arc._core.time_zone import TimeZone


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


@dataclass(frozen=True)
class Concern:
    """A reason to ask a person, which a tool found in the file that it was given."""

    kind: str
    path: str
    reason: str = field(compare=False)  # the rest of a sentence that starts with the path
    version: str = ""  # of the file, so that a yes does not cover content that came later

    def __str__(self) -> str:
        return f"{self.path} {self.reason}."


class ApprovalNeeded(ArcError):
    """Raised by a tool before it has had any effect. Once approved, the call is made again."""

    def __init__(self, concerns: Sequence[Concern]) -> None:
        super().__init__(" ".join(map(str, concerns)))
        self.concerns = concerns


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
    _skill_paths: Sequence[Path] = ()  # where all skills are loaded from, not only its own
    _mounts: dict[str, Path] = field(default_factory=dict)  # earlier code and what it uses
    _task_began_at: float = field(default_factory=time.time)
    _dispatched_at: float = field(default_factory=time.time)  # a resume does not change it
    # Given a path and a time, the SHA-256 of each version that Arc had written by then.
    _written_by_arc: Callable[[str, float], Awaitable[set[str]]] | None = None
    _local: bool = False  # the orchestrator asked for the host, although a sandbox is set
    _only_reads: bool = False  # it needs no tool that writes or runs a command
    _sandboxed: bool = False  # set by the provider
    _packages: Path | None = None  # those added to the workspace, for commands on the host
    _meter: Meter | None = None  # for a tool that asks a model
    _time_zone: TimeZone = field(default_factory=TimeZone.local)  # the user's

    @property
    def _task_key(self) -> str:
        """Names the task among all scopes."""
        return f"{self.scope}/{self.task_id}"


@dataclass(frozen=True)
class Overlay:
    """The files in which a thread's sandbox differs from the workspace, by their host paths."""

    exists: Mapping[Path, bool] = field(default_factory=dict)  # False if it was deleted there
    fetch: Callable[[Path], Path] = Path  # gives a local copy. It blocks.

    def source(self, path: Path) -> Path:
        """The file that holds what the thread has at `path`."""
        if self.exists.get(path) is False:
            raise FileNotFoundError
        return self.fetch(path) if path in self.exists else path


@dataclass
class ToolContext:
    """One call. A tool receives it by declaring a parameter of this type.

    Of `evidence`, only `saw` and `changed` are public.
    """

    thread: ThreadContext
    call_id: str
    evidence: Evidence = field(default_factory=Evidence)  # what this call observed
    _approved: set[Concern] = field(default_factory=set)
    _overlay: Overlay = field(default_factory=Overlay)

    def _require(self, concerns: Iterable[Concern]) -> None:
        """Raises ApprovalNeeded unless all of these have been approved for this call."""
        if unapproved := [each for each in concerns if each not in self._approved]:
            raise ApprovalNeeded(unapproved)


@runtime_checkable
class ToolProvider(Protocol):
    """Supplies a thread's tools, in place of the local ones."""

    def tools(self, thread: ThreadContext) -> Sequence[Any] | Awaitable[Sequence[Any]]:
        """Called as a thread starts or resumes; returns functions, plain or from `tool`.

        It may add to `thread.environment`, and to `thread.cleanups`, which run however the
        thread stops.
        """
