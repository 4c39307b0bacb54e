"""The files that a task delivered. A request can name these, and no others."""

import asyncio
from collections.abc import Iterable
from typing import BinaryIO

from arc._core.errors import NotFoundError, ToolError
from arc._core.records import Artifact
from arc._core.repository import before_damage, thread_log
from arc._core.transcript import Transcript
from arc._facade.arc import Inspection
from arc._facade.forgotten import concealing
from arc._viewer.overview import Json
from arc._viewer.previews import Preview
from arc._viewer.trace import trace_of
from arc._viewer.versions import FileVersion, NotShownError, whole


def listed(owner_id: str, artifacts: Iterable[Artifact]) -> list[Json]:
    """What `fileCard` takes. The owner is the episode, the batch or the task that has them."""
    return [{"id": owner_id, **artifact.model_dump()} for artifact in artifacts]


async def every_version(source: Inspection, task_id: str) -> list[Json]:
    """What its threads, flow stages and batches delivered, in that order and oldest first."""
    repository = source.repository
    episodes = sorted(await repository.episodes_of(task_id), key=lambda each: each.created_at)
    owners = [(episode.id, episode.artifacts) for episode in episodes]
    owners += [(task_id, visit.artifacts) for visit in await repository.visits(task_id)]
    batches = await repository.batches.where("task_id", task_id)
    owners += [(batch.id, batch.digest.artifacts) for batch in batches if batch.digest]
    files: dict[tuple[str, str], Json] = {}
    for owner_id, artifacts in owners:
        for file in listed(owner_id, artifacts):
            files.setdefault((file["path"], file["sha256"]), file)
    return list(files.values())


async def version_of(source: Inspection, owner_id: str, path: str, sha256: str) -> FileVersion:
    """`path` is as the page has it, so masked."""
    repository, mask = source.repository, source.masker.mask
    if episode := await repository.episodes.get(owner_id):
        files = listed(owner_id, episode.artifacts)
    elif batch := await repository.batches.get(owner_id):
        files = await every_version(source, batch.task_id)
    elif assignment := await repository.assignments.get(owner_id):  # it is still running
        transcript = Transcript.of(before_damage(await repository.entries(thread_log(owner_id))))
        files = listed(assignment.id, transcript.turn.evidence.artifacts.values())
    else:
        files = await every_version(source, owner_id)
    for file in files:
        if file["sha256"] == sha256 and mask(path) == mask(file["path"]):
            return await version_listed(source, file)
    raise NotFoundError(f"{owner_id} delivered no such file.")


async def version_listed(source: Inspection, file: Json) -> FileVersion:
    trace = trace_of(await source.repository.entries(thread_log(file["id"])))
    return FileVersion(source, file["path"], file["sha256"], trace)


async def file_page(
    source: Inspection, owner_id: str, path: str, sha256: str, view: str, number: int
) -> Json:
    version = await version_of(await concealing(source), owner_id, path, sha256)

    def page() -> Json:
        about, preview = opened(version)
        return about | (page_or_note(preview, view, number) if preview else {})

    return await asyncio.to_thread(page)


async def download(source: Inspection, owner_id: str, path: str, sha256: str) -> BinaryIO:
    """The caller closes it."""
    version = await version_of(source, owner_id, path, sha256)
    return (await asyncio.to_thread(version.open))[0]


def opened(version: FileVersion) -> tuple[Json, Preview | None]:
    """Where it is on disk and whether it can be had, and its preview unless there is a `note`."""
    workspace = version.source.workspace
    location = version.source.masker.mask(str(workspace.root / version.path))
    about: Json = {"location": location, "is_at_hand": False}
    try:
        file, place = version.open()
        with file:
            try:
                is_current = place == workspace.resolve(version.path)
            except (ToolError, OSError):
                is_current = False
            about |= {"is_at_hand": True, "is_current": is_current}
            return about, Preview(version, whole(file))
    except NotShownError as reason:
        return about | {"note": f"No preview. {reason}"}, None


def page_or_note(preview: Preview, view: str, number: int) -> Json:
    try:
        return preview.page(view, number)
    except NotShownError as reason:
        return {"note": f"No preview. {reason}"}
