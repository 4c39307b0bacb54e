"""Search by meaning: an embedder, and vectors in Chroma."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from arc._core.records import HitKind
from arc._core.store import Store

Key = tuple[HitKind, str]  # a record's kind and id


class Vectors(Protocol):
    """Derived from one store, which it catches up with by itself."""

    # `SearchIndex.search` hands its own `wait` on: False inside a run, True for `memory.search`.
    async def similarities(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind],
        wait: bool = True,
    ) -> dict[Key, float] | None:
        """Cosines for the nearest `limit` records. None if vectors are unavailable.

        With `wait` it loads and catches up first, though `auto` never waits for a download.
        Without, `auto` answers only if warm and nearly caught up, and else warms in the background,
        the first time after a delay that outlasts a short run.
        An index that was asked for by name always waits, and raises rather than give None.
        """

    async def check(self) -> None:
        """Raise ConfigError if an index asked for by name cannot work. Does nothing for `auto`."""

    async def examine(self) -> str:
        """Fetch and try the embedder and Chroma, and describe them, or raise ArcError."""

    async def purge(self, scope: str) -> None:
        """Remove the vectors of deleted and rewritten records now."""

    async def close(self) -> None: ...


def open_vectors(store: Store, folder: Path | None, index: str, embedder: object) -> Vectors | None:
    """None for "text". Checks the settings, and loads or creates nothing."""
    choice = index.strip().lower()
    if choice == "text":
        return None

    from arc.stores._search.vectors.databases import Database, Embedded, Ephemeral, Server
    from arc.stores._search.vectors.embedders import embedder_for
    from arc.stores._search.vectors.index import VectorIndex

    database: Database
    if choice in ("auto", "chroma"):
        database = Ephemeral() if folder is None else Embedded(folder.absolute())
    else:
        database = Server(index.strip())
    return VectorIndex(store, database, embedder_for(embedder), required=choice != "auto")
