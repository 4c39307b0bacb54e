"""What a policy sees, and what it may propose."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from arc._core import records
from arc._core.errors import ConfigError
from arc._core.records import Episode, LongTermMemory, SessionMemo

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
class Batch:
    """New episodes of a task, oldest first, with secrets masked."""

    episodes: Sequence[Episode]  # those that did not complete too
    memo: SessionMemo
    related: Sequence[LongTermMemory] = ()  # active memories that resemble the episodes
    recalled: Sequence[str] = ()  # what the episodes were merely shown
    prompt: str = ""  # what the user asked for
    now: datetime = field(default_factory=records.now)  # the time of the latest episode
    _asker: Asker | None = field(default=None, repr=False)

    async def ask(self, text: str, *, system: str = "", schema: Schema | None = None) -> str:
        """The fast tier's reply, billed to the task. With a JSON `schema`, the reply is JSON."""
        if self._asker is None:
            raise ConfigError("This policy asks a model, and none is set up here.")
        return await self._asker(text, system, schema)


@runtime_checkable
class Policy(Protocol):
    """Proposes itemised changes, which Arc checks and applies. `propose` may be sync or async."""

    def propose(self, batch: Batch) -> Sequence[Change] | Awaitable[Sequence[Change]]: ...
