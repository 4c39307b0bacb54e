"""Full-text search that catches up with its store before each query."""

from collections.abc import Sequence
from pathlib import Path

from arc._core.records import Hit, HitKind
from arc._core.store import Store
from arc.stores._search import tables
from arc.stores._search.documents import KINDS
from arc.stores._sqlite.files import DatabaseFile
from arc.stores._sqlite.worker import Worker

_BATCH = 500


class TextIndex:
    """Ranks by BM25. Lives in `index.db` inside `folder`, or in memory without one."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store = store
        file = DatabaseFile(
            None if folder is None else folder.absolute() / "index.db",
            title="search index",
            if_damaged="Delete it, and the next search rebuilds it from the store",
            prepare=lambda db: None,  # the tables depend on the store's identity
        )
        self._worker = Worker(file, owner=self)

    async def search(
        self, scope: str, query: str, limit: int, kinds: Sequence[HitKind] = KINDS
    ) -> list[Hit]:
        # Asking an empty store for its identity would create it.
        if limit <= 0 or not kinds or not await self._reaches(scope, 1):
            return []
        identity = await self._store.identity()
        await self._catch_up(identity, scope)
        return await self._worker.run(tables.search, identity, scope, query, limit, tuple(kinds))

    async def close(self) -> None:
        """Close the index. The store stays open."""
        await self._worker.close()

    async def _catch_up(self, identity: str, scope: str) -> None:
        position = await self._worker.run(tables.position, identity, scope)
        if position and not await self._reaches(scope, position):  # restored from a backup
            await self._worker.run(tables.clear, identity)
            position = 0
        while rows := await self._store.changes(scope, KINDS, position, _BATCH):
            position = await self._worker.run(tables.absorb, identity, scope, position, rows)
            if len(rows) < _BATCH and position >= rows[-1].revision:
                return  # without this, a busy writer could keep a search waiting for ever

    async def _reaches(self, scope: str, revision: int) -> bool:
        return bool(await self._store.changes(scope, KINDS, revision - 1, 1))
