"""One task as a page that stands alone."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace

from arc._core.errors import NotFoundError
from arc._facade.arc import Inspection
from arc._facade.export import with_prompt_secrets
from arc._facade.forgotten import concealing
from arc._viewer.batch import episode_or_batch_page
from arc._viewer.carried import Carrier
from arc._viewer.delivered import every_version, version_listed
from arc._viewer.episode import orchestrator_page
from arc._viewer.html import document, encoded
from arc._viewer.overview import Json
from arc._viewer.saved_results import saved_results, without_others_words
from arc._viewer.task import task_page

MAX_DETAIL_BYTES = 50_000_000


async def snapshot(source: Inspection, task_id: str | None) -> tuple[str, int]:
    """The page, and how many episodes are in it without their traces and diffs, for its size."""
    task_id = task_id or await _latest(source)
    repository, session_id = source.repository, (await source.arc.task(task_id)).session_id
    turns = await repository.tasks.where("session_id", session_id)
    source = replace(source, masker=await with_prompt_secrets(source.masker, repository, turns))
    task = await task_page(source, task_id)
    task["feedback"] = None  # its reason is a private note
    own = [lane["id"] for lane in task["lanes"]]
    orchestrator = _fit_to_send(await orchestrator_page(source, task_id), own)
    pages = {
        "task": encoded(task, source.masker),
        "orchestrator": encoded(orchestrator, source.masker),
    }
    files = await _carried_files(source, task_id)
    pages |= files
    room, shortened = MAX_DETAIL_BYTES - sum(map(len, files.values())), 0
    results = await saved_results(source, task, room)
    pages, room = pages | results, room - sum(map(len, results.values()))
    for lane in (*task["lanes"], *task["reruns"]):
        if lane["kind"] in ("thread", "batch", "rerun"):
            page = _fit_to_send(await episode_or_batch_page(source, lane["id"]), own)
            text = encoded(page, source.masker)
            if len(text) > room:
                bare = {"trace": [], "changes": [], "is_shortened": True}
                text, shortened = encoded(page | bare, source.masker), shortened + 1
            pages[f"episode/{lane['id']}"], room = text, room - len(text)
    fields = (f"{json.dumps(name)}:{text}" for name, text in pages.items())
    return document("{" + ",".join(fields).replace("<", "\\u003c") + "}"), shortened


async def _carried_files(source: Inspection, task_id: str) -> dict[str, str]:
    """The newest first, since those are the task's result. Traces keep some of the room."""
    carrier, hiding = Carrier(source.masker, MAX_DETAIL_BYTES * 4 // 5), await concealing(source)
    files = reversed(await every_version(source, task_id))
    versions = [(file, await version_listed(hiding, file)) for file in files]
    return await asyncio.to_thread(carrier.pages, versions)


async def _latest(source: Inspection) -> str:
    tasks = await source.arc.tasks(1)
    if not tasks:
        raise NotFoundError(
            f"There is no task in scope {source.repository.scope!r}. "
            "Check --workspace, --store and --scope."
        )
    return tasks[0].id


def _fit_to_send(page: Json, own_episodes: Sequence[str]) -> Json:
    """Without what other tasks found, the user's instruction files, and untouched lines."""
    page["trace"] = [item for item in page["trace"] if item["kind"] != "briefing"]
    for call in (item for item in page["trace"] if "output" in item):
        is_theirs = (
            call["name"] == "Inspect" and call["input"].get("episode_id") not in own_episodes
        )
        if is_theirs or call["name"] == "Recall":
            call["output"] = "[Left out: it comes from other tasks.]"
    for figure in page.get("episode", {}).get("figures", ()):
        without_others_words(figure, own_episodes)
    for change in (each for each in page.get("changes", ()) if "rows" in each):
        change["rows"] = [row for row in change["rows"] if row[0] != " "]
    return page
