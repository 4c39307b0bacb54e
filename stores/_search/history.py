"""Telling whether a store still has the writes that an index has taken in."""

from collections.abc import Sequence

from arc._core.store import Store
from arc.stores._redis.store import RedisStore


async def reaches(store: Store, scope: str, kinds: Sequence[str], revision: int) -> bool:
    """Whether a record of these kinds was written at this revision or later."""
    return bool(await store.changes(scope, kinds, revision - 1, 1))


async def has_lost(store: Store, scope: str, revision: int) -> bool:
    """Only Redis can lose its newest writes while it is in use."""
    return revision > 0 and isinstance(store, RedisStore) and await store._has_lost(scope, revision)


async def must_start_over(store: Store, scope: str, kinds: Sequence[str], revision: int) -> bool:
    """Whether an index at this revision is ahead of its store, as after a restore or a crash."""
    is_ahead = revision > 0 and not await reaches(store, scope, kinds, revision)
    return is_ahead or await has_lost(store, scope, revision)
