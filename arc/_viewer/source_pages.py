"""The picture of the page on which a value or a figure was found."""

import asyncio
import re

from arc._core.errors import NotFoundError
from arc._facade.arc import Inspection
from arc._facade.forgotten import concealing
from arc._facade.task_results import read_refusal
from arc._viewer.overview import Json
from arc._viewer.previews import page_picture

_PAGE = re.compile(r"(?:page|slide)s? ([1-9][0-9]{0,5})\b")
_WITH_PICTURES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")


async def source_page(source: Inspection, episode_id: str, path: str, place: str) -> Json | None:
    """Only of a file that the episode read, in that version. None if the place is on no page.

    A scan or a picture with no place shows its first page.
    """
    named = _PAGE.match(place)
    if not named and (place or not path.lower().endswith(_WITH_PICTURES)):
        return None
    if not (episode := await source.repository.episodes.get(episode_id)):
        raise NotFoundError("The episode that read this file is no longer stored.")
    if not (sha256 := episode.file_hashes.get(path)) or path not in episode.files_read:
        raise NotFoundError("No page is shown, since the version that was read is not known.")
    if refusal := await read_refusal(source.arc, episode.task_id, path):
        return {"note": f"No page is shown. {refusal}"}
    number = int(named[1]) if named else 1
    page = await asyncio.to_thread(page_picture, await concealing(source), path, sha256, number)
    return page if "image" in page else {"note": f"No page is shown. {page['note']}"}
