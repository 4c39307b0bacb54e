"""Search by meaning: an embedder, and vectors in Chroma."""

from pathlib import Path
from typing import TYPE_CHECKING

from arc._core.errors import ConfigError
from arc._core.store import Store
from arc._core.text import did_you_mean

if TYPE_CHECKING:
    from arc.stores._search.vectors.index import VectorIndex

_NAMES = ("auto", "text", "chroma")


def open_vectors(
    store: Store, folder: Path | None, index: str, embedder: object
) -> "VectorIndex | None":
    """None for "text". Checks the settings, and loads or creates nothing."""
    choice = index.strip().lower()
    if choice == "text":
        return None

    from arc.stores._search.vectors.databases import Database, Embedded, Ephemeral, Server
    from arc.stores._search.vectors.embedders import embedder_for
    from arc.stores._search.vectors.index import VectorIndex

    database: Database
    if choice in _NAMES:
        database = Ephemeral() if folder is None else Embedded(folder.absolute())
    else:
        try:
            database = Server(index.strip())
        except ValueError:
            # A URL may hold a password.
            given = "this URL" if "/" in choice or "@" in choice else repr(index)
            raise ConfigError(
                f"The index setting cannot be {given}. Give auto, text, chroma, or a Chroma "
                "server's http:// or https:// URL, with no password or query."
                f"{did_you_mean(choice, _NAMES)}"
            ) from None
    return VectorIndex(store, database, embedder_for(embedder), required=choice != "auto")
