"""From the `store` setting to a store, and from a store to its index."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from arc._core.errors import ConfigError
from arc._core.store import Store
from arc.stores._memory import MemoryStore
from arc.stores._sqlite.store import SQLiteStore

if TYPE_CHECKING:
    from arc._core.memory import SearchIndex

_CHOICES = "Give a folder, memory://, or a store object."
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/", re.IGNORECASE)  # Path() collapses "//"


def open_store(setting: object, workspace: str | Path) -> Store:
    """The store that a setting names. Nothing is created until it is written to."""
    if isinstance(setting, Store) and not isinstance(setting, type):
        return setting
    if not isinstance(setting, str | Path):
        raise ConfigError(f"The store setting cannot be a {type(setting).__name__}. {_CHOICES}")
    text = str(setting).strip()
    if text.lower() in ("memory://", "memory:"):
        return MemoryStore()
    scheme = _SCHEME.match(text)
    if scheme or "://" in text:
        # The rest of a URL may hold a password.
        url = f"this {scheme[1]}:// URL" if scheme else "a URL"
        raise ConfigError(f"The store setting cannot be {url}. {_CHOICES}")
    if not text or "\0" in text or text == ":memory:":
        raise ConfigError(f"The store setting {text!r} is not a folder name. {_CHOICES}")
    try:
        return SQLiteStore(Path(workspace).expanduser() / Path(text).expanduser())
    except RuntimeError:
        raise ConfigError(
            f"The store setting {text!r} names an unknown home folder. Give the full path."
        ) from None


def open_index(store: Store) -> "SearchIndex":
    """A store's search index: in its folder if it has one, otherwise in memory."""
    from arc.stores._search.text import TextIndex

    return TextIndex(store, store.folder if isinstance(store, SQLiteStore) else None)
