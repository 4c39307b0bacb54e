"""`for_each`: finding a batch's items, and making an assignment of each that is still to do."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from arc._core.errors import ToolError
from arc._core.records import Assignment, Episode, ThreadBatch, unverified_in
from arc._core.text import derived_id, did_you_mean
from arc._runtime.batches.results import episodes_behind, is_version_of
from arc._runtime.batches.reuse import READING_TOOLS
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask
from arc._runtime.runtime import Runtime
from arc._runtime.thread import ITEM_TAG
from arc._tools.local.conflicts import version_of
from arc._tools.local.reading import open_regular
from arc._tools.local.search import Deadline, find_files
from arc._tools.local.workspace import Workspace

ITEM = "{item}"
_PLACEHOLDER = re.compile(r"\{item(?:\.([^{}\n]+))?\}")
_GLOB_SECONDS = 60.0

Fill = Callable[[str, str], str]  # puts an item into a template


@dataclass(frozen=True)
class Items:
    """A batch's items as text, and where they came from, under the names of `ThreadBatch`."""

    items: list[str]
    glob: str | None = None
    items_are_json: bool = False
    table: str | None = None
    places: list[str] = field(default_factory=list)
    out: str | None = None
    left_out: int = 0

    def first(self, count: int | None) -> "Items":
        items = self.items[:count]
        left_out = len(self.items) - len(items)
        return replace(self, items=items, places=self.places[:count], left_out=left_out)

    def without_repeats(self) -> "Items":
        return replace(self, items=list(dict.fromkeys(self.items)))


async def items_of(given: str | Sequence[Any], runtime: Runtime, out: str | None = None) -> Items:
    """The items of a list, or of a glob less the file `out` that the results go to."""
    limit, workspace = runtime.settings.max_items, runtime.workspace
    if isinstance(given, str):
        files = await asyncio.to_thread(_matching_files, workspace, given, limit + 1, out)
        found = Items(files, glob=given, out=out)
    else:
        texts = [item if isinstance(item, str) else to_json(item).decode() for item in given]
        found = Items(texts, items_are_json=all(isinstance(i, Mapping) for i in given), out=out)
    if not found.items:
        cause = f"no file matches {given!r}" if isinstance(given, str) else "the list is empty"
        raise ToolError(f"There are no items: {cause}.")
    if len(found.items) > limit:
        raise ToolError(f"There are over {limit:,} items (max_items). Split the work.")
    return found


def _matching_files(workspace: Workspace, pattern: str, most: int, out: str | None) -> list[str]:
    results = f"{workspace.relative(workspace.output_dir / 'batches')}/"

    def is_result(path: str) -> bool:
        """Or each run would give the next a new item."""
        is_unasked = path.startswith(results) and "batches" not in pattern
        return is_unasked or bool(out and is_version_of(out, path))

    try:
        files = find_files(workspace, pattern, Deadline(_GLOB_SECONDS))
        inputs = (path for path in files if not is_result(workspace.relative(path)))
        return [workspace.shown(path) for path in islice(inputs, most)]
    except TimeoutError:
        raise ToolError(f"The glob {pattern!r} took too long. Narrow it to a folder.") from None


def names_item(template: str) -> bool:
    return bool(_PLACEHOLDER.search(template))


def with_item(template: str, item: str) -> str:
    """Fill in `{item}` and, for an item that is a JSON object, `{item.KEY}`."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return item
        try:
            cells = dict(from_json(item))
        except (ValueError, TypeError):
            raise ToolError(f"{match[0]} needs items that have fields. Write {ITEM}.") from None
        if match[1] not in cells:
            hint = did_you_mean(match[1], cells) or f" It has: {', '.join(cells)}."
            raise ToolError(f"An item has no {match[1]!r} for {match[0]}.{hint}")
        cell = cells[match[1]]
        return cell if isinstance(cell, str) else to_json(cell).decode()

    return _PLACEHOLDER.sub(value, template)


async def add_batch(
    running: RunningTask,
    pool: ThreadPool,
    template: Assignment,
    items: Items,
    call_id: str,
    done: Mapping[str, str],
    fill: Fill | None = None,
) -> None:
    """Store the batch, and an assignment for each item that has no episode in `done`.

    `fill` is a flow's, which has placeholders of its own.
    """
    task, workspace = running.task, running.runtime.workspace
    template.is_row = template.output_schema is not None
    dated = template
    if not fill:
        dated = template.model_copy(update={"action": running.inputs.dated(template.action)})

    def to_do() -> tuple[dict[str, str], list[Assignment]]:
        ids = {i: done.get(i) or derived_id("ep", task.id, call_id, "item", i) for i in items.items}
        new = [(item, each) for item, each in ids.items() if item not in done and each not in pool]
        made = [
            _for_item(dated, item, items, fill or with_item, workspace).model_copy(
                update={"id": each, "index": template.index + position}
            )
            for position, (item, each) in enumerate(new)
        ]
        check_paths(made, running.runtime)
        for each in made if template.inherited else ():  # only those that it must deliver
            each.inherited = {p: h for p, h in each.inherited.items() if p in each.expect_files}
        return ids, made

    ids, assignments = await asyncio.to_thread(to_do)
    await pool.add_many(assignments)
    shared = template.model_dump(include={"id", "task_id", "action", "background"})
    batch = ThreadBatch(
        **shared, **vars(items), scope=task.scope, episode_ids=[ids[i] for i in items.items]
    )
    # A flow's own placeholders are filled in, so that a later task can run it without the flow.
    batch.template = _filled(template, ITEM, fill) if fill else template
    pool.add_batch(batch)


def _filled(template: Assignment, item: str, fill: Fill) -> Assignment:
    lists = {
        n: [fill(path, item) for path in getattr(template, n)] for n in ("expect_files", "files")
    }
    return template.model_copy(update={"action": fill(template.action, item), **lists})


def _for_item(
    template: Assignment, item: str, items: Items, fill: Fill, workspace: Workspace
) -> Assignment:
    """A typed item is given the file that it names, or else is shown itself."""
    made = _filled(template, item, fill)
    made.batch_id = template.id
    made.table_row = _cells_shown(template.action, item) if items.table else None
    if template.is_row and not items.items_are_json and (items.glob or _is_file(workspace, item)):
        made.files = list(dict.fromkeys([item, *made.files]))
    elif template.is_row and not names_item(template.action):
        made.sections = [*made.sections, (ITEM_TAG, item)]
    return made


def _cells_shown(action: str, row: str) -> str:
    """Those that the action takes from a row. No other is a source, since no key covers it."""
    keys = _PLACEHOLDER.findall(action)
    if not keys or "" in keys:
        return row
    return to_json({key: cell for key, cell in from_json(row).items() if key in keys}).decode()


def _is_file(workspace: Workspace, item: str) -> bool:
    with suppress(ToolError, OSError):
        return workspace.resolve(item).is_file()
    return False


def check_paths(assignments: Iterable[Assignment], runtime: Runtime) -> None:
    """Give each expected file the name that records use, or raise ToolError. Touches the disk."""
    workspace = runtime.workspace

    def checked(path: str) -> str:
        # A sandbox knows the output folder by these names, whatever it is called here.
        if runtime.sandbox and path.startswith(("/outputs/", "outputs/")):
            path = str(workspace.output_dir / path.partition("outputs/")[2])
        return workspace.relative(workspace.resolve(path, write=True))

    for each in assignments:
        each.expect_files = [checked(path) for path in each.expect_files]


async def items_again(earlier: ThreadBatch, runtime: Runtime) -> Items:
    """An earlier batch's items as they now are. Its paths are stored ones, so are checked anew."""
    workspace, out = runtime.workspace, earlier.out
    if earlier.table:  # only the user's own command reads a table with nobody's approval
        raise ToolError(f"That batch was over the rows of {earlier.table}. `arc map` repeats it.")
    try:
        await asyncio.to_thread(workspace.resolve, out or ".", write=True)
    except ToolError:
        out = None
    if earlier.glob:
        return await items_of(earlier.glob, runtime, out)
    return Items(earlier.items, items_are_json=earlier.items_are_json, out=out)


async def still_done(
    earlier: ThreadBatch, template: Assignment, running: RunningTask
) -> dict[str, str]:
    """The episode of each item that completed in an earlier batch, and need not run again.

    A typed item of another task that only read is left to `Reuse`, which knows more of its inputs.
    """
    if _is_other_work(earlier, template):
        return {}
    workspace = running.runtime.workspace
    episodes = await episodes_behind(earlier, running.runtime.repository)
    task_ids = list({earlier.task_id, *(episode.task_id for episode in episodes.values())})
    wrong = {
        f.id for f in await running.runtime.repository.feedback.get_many(task_ids) if not f.good
    }
    today = running.inputs.today() if "{today}" in template.action else ""
    written = {path for episode in episodes.values() for path in episode.files_modified}
    versions = cache(partial(_versions, workspace))

    def holds(item: str, own: Episode | None) -> bool:
        episode = own and episodes.get(own.reused_from or own.id)
        if not (own and episode and episode.success and today in own.action):
            return False
        if wrong & {earlier.task_id, own.task_id, episode.task_id}:
            return False
        only_read = {call.name for call in episode.tool_calls} <= READING_TOOLS
        is_unfit = only_read or unverified_in(episode.sources)
        if episode.is_row and own.task_id != template.task_id and is_unfit:
            return False
        shared = (with_item(path, item) for path in template.files)
        others = {*shared, *(episode.files_read if episode.is_row else ())} - written
        return all(is_unchanged(path, episode) for path in {item, *others})

    def is_unchanged(name: str, episode: Episode) -> bool:
        """Whether the file of this name, if there ever was one, is as the thread left it."""
        path, now = versions(name)
        if path in episode.file_hashes:
            return episode.file_hashes[path] in now or (not now and path in written)
        return not now or (workspace.root / path).stat().st_ctime <= episode.created_at.timestamp()

    pairs = zip(earlier.items, earlier.episode_ids, strict=True)
    return await asyncio.to_thread(dict, (p for p in pairs if holds(p[0], episodes.get(p[1]))))


def _is_other_work(earlier: ThreadBatch, template: Assignment) -> bool:
    """Whether a call asks for something else. A retry of failures may only put it another way."""
    before = earlier.template
    if before is None:  # from before batches had templates, or types
        return template.output_schema is not None

    def differs(*names: str) -> bool:
        return any(getattr(before, name) != getattr(template, name) for name in names)

    has_failures = not (earlier.digest and earlier.digest.success)
    is_retry = has_failures and (earlier.task_id == template.task_id or not before.is_row)
    is_reworded = differs("action", "model", "skill", "context_episode_ids")
    return differs("output_schema", "files", "expect_files") or (is_reworded and not is_retry)


def _versions(workspace: Workspace, name: str) -> tuple[str, set[str]]:
    """A file's name in records, and each hash that one may have for it. None if it is gone."""
    if now := workspace.describe(name):
        with suppress(ToolError, OSError), open_regular(workspace.resolve(name), name) as file:
            return now.path, {now.sha256, version_of(file)}
    return name, set()
