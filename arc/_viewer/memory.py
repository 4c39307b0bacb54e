"""The memory page's list: the newest memories, or a search's hits."""

from arc._core.text import clip
from arc._facade.inspection import Inspection
from arc._viewer.overview import Json

_TEXT_CHARS = 400


async def memory_list(source: Inspection, query: str, history: bool, limit: int) -> Json:
    memory = source.arc.memory
    if query.strip():
        hits = await memory.search(query, limit + 1)
        items = [
            {"id": hit.id, "kind": hit.kind, "text": hit.text, "at": hit.created_at} for hit in hits
        ]
    else:
        items = [
            {
                "id": each.id,
                "kind": each.category,
                "text": source.masker.mask(each.content),
                "at": each.updated_at,
                "is_past": not each.active,
            }
            for each in await memory.list(limit + 1, history=history)
        ]
    return {
        "items": [item | {"text": clip(str(item["text"]), _TEXT_CHARS)} for item in items[:limit]],
        "has_more": len(items) > limit,
    }
