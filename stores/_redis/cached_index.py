"""The search index of a store that has no folder, kept in the user's cache between processes."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from arc._core.records import Hit, HitKind
from arc._core.store import Store
from arc.stores._search.documents import KINDS
from arc.stores._search.index import Index


class CachedIndex:
    """The folder is named for the store's identity, so it is only known on first use."""

    def __init__(self, store: Store, open_in: Callable[[Path | None], Index]) -> None:
        self._store = store
        self._open_in = open_in
        self._in_memory = open_in(None)  # this checks the settings now
        self._index: Index | None = None

    async def check(self) -> None:
        await self._in_memory.check()

    async def examine(self) -> str:
        index = await self._opened()
        described = await index.examine()
        if index is self._in_memory:
            return f"{described} Each process rebuilds it: set XDG_CACHE_HOME to a writable folder."
        return described

    async def search(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind] = KINDS,
        wait: bool = True,
        by_words: bool = False,
    ) -> list[Hit]:
        return await (await self._opened()).search(scope, query, limit, kinds, wait, by_words)

    async def purge(self, scope: str) -> None:
        await (await self._opened()).purge(scope)

    async def close(self) -> None:
        try:
            if self._index:
                await self._index.close()
        finally:
            await self._in_memory.close()

    async def _opened(self) -> Index:
        if self._index is None:
            folder = await asyncio.to_thread(_private_folder, await self._store.identity())
            self._index = self._index or (self._open_in(folder) if folder else self._in_memory)
        return self._index


def _private_folder(identity: str) -> Path | None:
    """None if there is no such place, as in a container with a read-only home."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
        root = (cache if cache.is_absolute() else Path.home() / ".cache") / "arc" / "indexes"
        # The server chose the identity, so it cannot be trusted as a file name.
        folder = root / hashlib.sha256(identity.encode()).hexdigest()[:32]
        for each in (root, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
            if each.stat().st_uid != os.getuid():
                return None
            each.chmod(0o700)
    except (OSError, RuntimeError):
        return None
    return folder
