"""The vectors of one kind of record in one scope: a Chroma collection.

A collection for each needs no filter, whose cost grows with all that is stored. It holds ids and
vectors, and records its embedder and the store revision that it has reached.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from arc.stores._search.vectors.databases import Database, StartOver

if TYPE_CHECKING:
    import numpy as np
    from chromadb.api import ServerAPI
    from chromadb.api.models.Collection import Collection
    from numpy.typing import NDArray

    from arc.stores._search.vectors.encoder import Encoder

VERSION = 1  # raise it when the text that is embedded changes

# On unit vectors the inner product is the cosine. Each opening replays what was not yet synced.
_CONFIGURATION: Any = {"hnsw": {"space": "ip", "sync_threshold": 128}}


@dataclass(frozen=True)
class Position:
    """`collection` differs after each rebuild, which voids the revision."""

    collection: str
    revision: int


class Shelf:
    """Every method blocks."""

    def __init__(self, database: Database, identity: str, scope: str, kind: str) -> None:
        self._database = database
        self._name = f"arc-{_digest(identity)}-{_digest(scope)}-{kind}"

    def exists(self) -> bool:
        return self._database.exists() and self._database.run(self._find) is not None

    def position(self, encoder: "Encoder") -> Position:
        """Where to carry on. Vectors that another embedder made are dropped."""

        def usable(api: "ServerAPI") -> Position | None:
            found = self._find(api)
            return _position(found) if found and _made_by(found, encoder) else None

        def renew(api: "ServerAPI") -> Position:
            if (found := self._find(api)) and not _made_by(found, encoder):
                api.delete_collection(self._name)
            model = api.get_or_create_collection(
                self._name, configuration=_CONFIGURATION, metadata=_metadata(encoder, 0)
            )
            if not _made_by(made := _collection(api, model), encoder):
                raise self._replaced()
            return _position(made)

        return self._database.run(usable) or self._database.run(renew, writes=True)

    def absorb(
        self, encoder: "Encoder", after: Position, texts: dict[str, str | None], revision: int
    ) -> Position:
        """Apply the changes up to `revision`. A text of None removes its vector."""
        present = {id: text for id, text in texts.items() if text is not None}
        gone = [id for id in texts if id not in present]
        vectors = encoder(list(present.values())) if present else None

        def write(api: "ServerAPI") -> Position:
            collection = self._still(api, after)
            if self._database.exclusive and _position(collection).revision >= revision:
                return _position(collection)  # another process got here first
            if gone:
                collection.delete(gone)
            if present:
                collection.upsert(list(present), vectors)
            collection.modify(metadata=_metadata(encoder, revision))
            return Position(after.collection, revision)

        return self._database.run(write, writes=True)

    def nearest(self, at: Position, query: "NDArray[np.float32]", limit: int) -> dict[str, float]:
        def read(api: "ServerAPI") -> dict[str, float]:
            found = self._still(api, at).query(query, n_results=limit, include=["distances"])
            distances = (found["distances"] or [[]])[0]
            return {id: 1 - far for id, far in zip(found["ids"][0], distances, strict=True)}

        return self._database.run(read)

    def drop(self) -> None:
        def write(api: "ServerAPI") -> None:
            if self._find(api):
                api.delete_collection(self._name)

        with contextlib.suppress(StartOver):  # it has gone already
            self._database.run(write, writes=True)

    def _find(self, api: "ServerAPI") -> "Collection | None":
        from chromadb.errors import NotFoundError

        try:
            return _collection(api, api.get_collection(self._name))
        except NotFoundError:
            return None

    def _still(self, api: "ServerAPI", at: Position) -> "Collection":
        found = self._find(api)
        if found is None or str(found.id) != at.collection:
            raise self._replaced()
        return found

    def _replaced(self) -> StartOver:
        return StartOver(
            f"Another process keeps rebuilding {self._database.place}. "
            "Give every process that shares a store the same `embedder`."
        )


def _collection(api: "ServerAPI", model: Any) -> "Collection":
    from chromadb.api.models.Collection import Collection

    return Collection(api, model, embedding_function=None)


def _metadata(encoder: "Encoder", revision: int) -> dict[str, Any]:
    return {"version": VERSION, "embedder": encoder.signature, "revision": revision}


def _made_by(collection: "Collection", encoder: "Encoder") -> bool:
    metadata = collection.metadata or {}
    return metadata.get("version") == VERSION and encoder.made(metadata["embedder"])


def _position(collection: "Collection") -> Position:
    return Position(str(collection.id), collection.metadata["revision"])


def _digest(name: str) -> str:
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]
