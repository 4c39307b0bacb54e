"""Noticing that a store has lost writes which an index has already taken in."""

from arc._core.store import Store


async def has_lost(store: Store, scope: str, revision: int) -> bool:
    """Only a store whose newest writes can vanish while it is in use, as Redis's can, tells."""
    tell = getattr(store, "has_lost", None)
    return bool(revision and tell and await tell(scope, revision))
