"""A batch's page: its digest, with what Arc observed of all its items."""

from arc._facade.arc import Inspection
from arc._viewer.episode import episode_page
from arc._viewer.overview import Json
from arc._viewer.rows import batch_of


async def episode_or_batch_page(source: Inspection, episode_id: str) -> Json:
    """A stored digest has no calls or reads, since a model is shown it."""
    page = await episode_page(source, episode_id)
    if page["is_batch"]:
        ids = list(dict.fromkeys((await batch_of(source, episode_id)).episode_ids))
        items = await source.repository.episodes.get_many(ids)
        calls = (call for item in items for call in item.tool_calls)
        page["episode"] |= {
            "tool_calls": [call.model_dump(exclude={"arguments", "id"}) for call in calls],
            "files_read": list(dict.fromkeys(path for item in items for path in item.files_read)),
        }
    return page
