"""What orchestration asks of memory, and what memory asks of a search index."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from arc._core.models import Message, Meter
from arc._core.records import Episode, Hit, HitKind, LongTermMemory

Compressor = Callable[[Episode, Sequence[Message], Meter], Awaitable[str]]


class SearchIndex(Protocol):
    """Derived from one store: each search first catches up with it."""

    async def search(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind],
        wait: bool = True,
        by_words: bool = False,
    ) -> list[Hit]:
        """Without `wait`, as inside a run, it does without parts that are not loaded yet.

        `by_words` leaves vectors out, for a search that must not set them catching up.
        """

    async def purge(self, scope: str) -> None:
        """Catch up now, and leave nothing of deleted or rewritten records in the index's files."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Notes:
    """Recalled notes, worded for a model. `text` is empty when nothing matched."""

    text: str
    ids: list[str]


class Recollection(Protocol):
    """One scope's memory, as a running task uses it."""

    async def notes(self, query: str, tokens: int, skip_ids: Sequence[str] = ()) -> Notes: ...

    async def thread_notes(
        self, action: str, tokens: int, task_id: str, context: Sequence[Episode]
    ) -> Notes:
        """Within a share of `tokens`, without its own task's episodes or what `context` says."""

    async def standing_notes(self, tokens: int) -> Notes:
        """What a person told Arc to keep, within a share of `tokens`.

        The text depends on nothing else, since it is part of an item's reuse key.
        """

    async def keep(self, text: str, *, task_id: str, session_id: str) -> LongTermMemory:
        """Store what the orchestrator asked to remember. Repeating it changes nothing."""
