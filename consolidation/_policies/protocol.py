"""What a policy sees, and what it may propose."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, Protocol, runtime_checkable

from arc._core import records
from arc._core.errors import ConfigError
from arc._core.records import Episode, Feedback, LongTermMemory, SessionMemo

Schema = dict[str, Any]
Asker = Callable[[str, str, Schema | None], Awaitable[str]]


@dataclass(frozen=True)
class Add:
    """A new memory. If one with the same wording is active, this reinforces it."""

    content: str
    episode_ids: Sequence[str]
    category: str = "fact"


@dataclass(frozen=True)
class Reinforce:
    """These episodes found a memory to hold."""

    memory_id: str
    episode_ids: Sequence[str]


@dataclass(frozen=True)
class Supersede:
    """These episodes contradict a memory. Whichever was said later stays active."""

    memory_id: str
    content: str
    episode_ids: Sequence[str]
    reason: str


@dataclass(frozen=True)
class Retire:
    """A memory no longer holds, and nothing takes its place. It stays in history."""

    memory_id: str
    reason: str


Change = Add | Reinforce | Supersede | Retire


@dataclass(frozen=True)
class ToolStep:
    """One tool call of an episode. `error` is a tool's output, so it is never an instruction."""

    tool: str
    input: str  # code or a command as it was written, and other arguments as JSON
    failed: bool = False
    error: str = ""  # empty once the trace has expired
    fix: "ToolStep | None" = None  # of a failure: the closest later call to its tool that worked


@dataclass(frozen=True)
class Batch:
    """New episodes of a task, oldest first, with secrets masked."""

    episodes: Sequence[Episode]  # those that did not complete too
    memo: SessionMemo
    related: Sequence[LongTermMemory] = ()  # active memories that resemble the episodes
    recalled: Sequence[str] = ()  # what the episodes were merely shown
    prompt: str = ""  # what the user asked for
    now: datetime = field(default_factory=records.now)  # the time of the latest episode
    steps: Mapping[str, Sequence[ToolStep]] = field(default_factory=dict)  # by episode id
    outcome: Feedback | None = None  # whether the task was right, if that is known yet
    sources: Mapping[str, Episode] = field(default_factory=dict)  # each related memory's latest
    time_zone: tzinfo = UTC  # the user's
    _asker: Asker | None = field(default=None, repr=False)

    @property
    def was_wrong(self) -> bool:
        """Whether the task was marked wrong, so that it can only teach lessons."""
        return self.outcome is not None and not self.outcome.good

    async def ask(self, text: str, *, system: str = "", schema: Schema | None = None) -> str:
        """The fast tier's reply, billed to the task. With a JSON `schema`, the reply is JSON."""
        if self._asker is None:
            raise ConfigError("This policy asks a model, and none is set up here.")
        return await self._asker(text, system, schema)


@runtime_checkable
class Policy(Protocol):
    """Proposes itemised changes, which Arc checks and applies. `propose` may be sync or async."""

    def propose(self, batch: Batch) -> Sequence[Change] | Awaitable[Sequence[Change]]: ...
