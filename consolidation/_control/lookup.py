"""Finding what an id stands for. Users can choose ids, so a prefix does not tell the kind."""

from arc._core.errors import NotFoundError
from arc._core.records import Episode, LongTermMemory, SessionMemo
from arc._core.repository import Repository

Item = LongTermMemory | SessionMemo | Episode


async def find_item(repository: Repository, item_id: str) -> Item:
    item = (
        await repository.memories.get(item_id)
        or await repository.memos.get(item_id)
        or await repository.episodes.get(item_id)
    )
    if item is None:
        raise NotFoundError(
            f"No memory, memo or episode has the id {item_id!r} in scope {repository.scope!r}. "
            "Searching or listing memory gives the ids."
        )
    return item
