"""What orchestration asks of memory, and what memory asks of a search index."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic import Field

from arc._core.models import Message, Meter
from arc._core.records import Episode, Hit, HitKind, LongTermMemory
from arc._core.repository import Repository

Compressor = Callable[[Episode, Sequence[Message], Meter], Awaitable[str]]


async def wrong_tasks(repository: Repository, task_ids: Iterable[str]) -> set[str]:
    """Which of these tasks were marked wrong, so that nothing of theirs is offered again."""
    ids = [each for each in set(task_ids) if each]
    verdicts = await repository.lenient.feedback.get_many(ids) if ids else []
    return {each.id for each in verdicts if not each.good}


class RankedHit(Hit):
    """A hit, with the score of each of `passages_of(text)`. The best has the hit's own."""

    passage_scores: list[float] = Field(default_factory=list)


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
    ) -> Sequence[Hit]:
        """Without `wait`, as inside a run, it does without parts that are not loaded yet.

        `by_words` leaves vectors out, for a search that must not set them catching up. An index
        that ranks passages gives a `RankedHit` for each.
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

    async def notes(
        self,
        query: str,
        tokens: int,
        skip_ids: Sequence[str] = (),
        *,
        standing: bool = True,
        batches: bool = True,
    ) -> Notes:
        """What bears on the query, after any `standing` notes and the `batches` that it names."""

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
