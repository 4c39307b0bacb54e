"""Finding what an id stands for. Users can choose ids, so a prefix does not tell the kind."""

from collections.abc import AsyncIterator
from typing import Any

from arc._core.errors import NotFoundError
from arc._core.records import Episode, LongTermMemory, SessionMemo
from arc._core.repository import Repository, Table
from arc._core.store import Row

Item = LongTermMemory | SessionMemo | Episode

_ROWS_AT_ONCE = 2_000


async def find_item(repository: Repository, item_id: str) -> Item:
    item = (
        await repository.memories.get(item_id)
        or await repository.memos.get(item_id)
        or next(iter(await repository.episodes_or_digests([item_id])), None)
    )
    if item is None:
        raise NotFoundError(
            f"No memory, memo or episode has the id {item_id!r} in scope {repository.scope!r}. "
            "Searching or listing memory gives the ids."
        )
    return item


async def stored_rows(table: Table[Any]) -> AsyncIterator[list[Row]]:
    """In batches, so that memory does not grow with the scope."""
    after, seen = 0, set[str]()
    while rows := await table.store.changes(table.scope, [table.kind], after, _ROWS_AT_ONCE):
        after = rows[-1].revision
        yield [row for row in rows if row.data is not None and row.id not in seen]
        seen.update(row.id for row in rows)
