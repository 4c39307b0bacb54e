"""Search by words and by vectors, which catches up with its store before each query."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from arc._core.collector import collecting_less_often
from arc._core.records import Hit, HitKind
from arc._core.store import Store
from arc._core.text import well_formed
from arc.stores._search import tables
from arc.stores._search.documents import KINDS
from arc.stores._search.history import has_lost, must_start_over, reaches
from arc.stores._search.terms import shortened
from arc.stores._sqlite.files import DatabaseFile
from arc.stores._sqlite.worker import Worker

if TYPE_CHECKING:
    from arc.stores._search.ranker import Ranker
    from arc.stores._search.vectors.index import VectorIndex

_BATCH = 500
_NEAREST = 100  # how many records may score by their vectors


class Index:
    """The words live in `index.db` inside `folder`, or in memory without one."""

    def __init__(
        self, store: Store, folder: Path | None, vectors: "VectorIndex | None" = None
    ) -> None:
        self._store = store
        self._vectors = vectors
        self._ranker: Ranker | None = None
        file = DatabaseFile(
            None if folder is None else folder.absolute() / "index.db",
            title="search index",
            if_damaged="Delete it, and the next search rebuilds it from the store",
            prepare=lambda db: None,  # the tables depend on the store's identity
        )
        self._worker = Worker(file, owner=self)

    async def check(self) -> None:
        """Raises ConfigError if vectors were asked for and cannot work."""
        if self._vectors:
            await self._vectors.check()

    async def examine(self) -> str:
        """Try every part, fetching what is missing, and describe them. Raises ArcError."""
        return await self._vectors.examine() if self._vectors else "Full text only."

    async def search(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind] = KINDS,
        wait: bool = True,
        by_words: bool = False,
    ) -> list[Hit]:
        """Without `wait`, it ranks by words alone while the vectors are still loading."""
        # Asking an empty store for its identity would create it.
        if limit <= 0 or not kinds or not await reaches(self._store, scope, KINDS, 1):
            return []
        identity = await self._catch_up(scope)
        ranker = self._ranker = self._ranker or await asyncio.to_thread(_load_ranker)
        query = well_formed(shortened(query))
        topic = await self._worker.run(ranker.topic, identity, scope, query)
        cosines = None
        if self._vectors and topic.strip() and not by_words:
            cosines = await self._vectors.similarities(scope, topic, _NEAREST, kinds, wait)
        return await self._worker.run(
            ranker.rank, identity, scope, query, topic, cosines or {}, limit, tuple(kinds)
        )

    async def purge(self, scope: str) -> None:
        """Catch up now, and leave nothing of deleted or rewritten records in the index's files."""
        if not await reaches(self._store, scope, KINDS, 1):
            return
        await self._worker.run(tables.purge, await self._catch_up(scope), scope)
        if self._vectors:
            await self._vectors.purge(scope)

    async def close(self) -> None:
        """Close the index. The store stays open."""
        try:
            if self._vectors:
                await self._vectors.close()
        finally:
            await self._worker.close()

    async def _catch_up(self, scope: str) -> str:
        """Returns the store's identity."""
        identity = await self._store.identity()
        position = await self._worker.run(tables.position, identity, scope)
        if await must_start_over(self._store, scope, KINDS, position):
            await self._worker.run(tables.clear, identity)
            position = 0
        while rows := await self._store.changes(scope, KINDS, position, _BATCH):
            if await has_lost(self._store, scope, position):
                break  # just now: moving on would hide the loss from the next search
            position = await self._worker.run(tables.absorb, identity, scope, position, rows)
            if len(rows) < _BATCH and position >= rows[-1].revision:
                break  # without this, a busy writer could keep a search waiting for ever
        return identity


@collecting_less_often()
def _load_ranker() -> "Ranker":
    from arc.stores._search.ranker import Ranker  # it imports numpy

    return Ranker()
