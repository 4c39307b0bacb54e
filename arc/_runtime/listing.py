"""The workspace's listing as a first message shows it: names, what has changed, and details."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from arc._core.errors import ToolError
from arc._core.last_reads import GroupReads, LastRead, group_id, reads_of
from arc._core.records import Episode
from arc._runtime.runtime import Runtime
from arc._tools.local.conflicts import MAX_WHOLE_BYTES, version_of
from arc._tools.local.file_details import details_of, has_details
from arc._tools.local.listing import CHANGED, NEW, FileTree, with_details
from arc._tools.local.read_tool import ReadTool
from arc._tools.local.reading import open_regular
from arc._tools.local.sensitive import holds_credentials
from arc._tools.local.workspace import Workspace
from arc._tools.rules import decide

_MAX_DETAILED = 30
_MAX_MARKED = 20_000  # files whose times are looked at
_MAX_HASHED, _MAX_HASHED_BYTES = 500, 20_000_000
_CLOCK_SLACK = 2.0  # seconds, since a file system rounds its times

_Touched = list[tuple[os.DirEntry[str], LastRead]]


async def workspace_listing(runtime: Runtime, max_chars: int, caller: Any) -> str:
    """An overview of the files, shallowest first, in at most `max_chars` characters."""
    tree = await asyncio.to_thread(FileTree.of, runtime.workspace)
    lines = await asyncio.to_thread(tree.lines, max_chars, await _marks(runtime, tree))
    paths = [line.path for line in lines if has_details(line.path)][:_MAX_DETAILED]
    paths = await _freely_readable(runtime, paths, caller)
    details = await asyncio.to_thread(_details, runtime, paths) if paths else {}
    return with_details(lines, details, max_chars)


async def _freely_readable(runtime: Runtime, paths: list[str], caller: Any) -> list[str]:
    """Those that Arc's own Read would show with no hook seeing it, and nobody asked."""
    has_hook = any(name in runtime.hooks.named for name in ("before_tool", "after_tool"))
    if not paths or has_hook or "Read" not in runtime.toolset.builtin_names:
        return []
    read = ReadTool(runtime.workspace, runtime.settings, runtime.masker, runtime.overflow, {}).read
    allowed = []
    for path in paths:
        with suppress(Exception):  # a rule that fails allows nothing
            arguments = read.validate({"path": path})
            if await decide(runtime.settings, read, arguments, caller) == "allow":
                allowed.append(path)
    return allowed


def _details(runtime: Runtime, paths: list[str]) -> dict[str, str]:
    workspace, encodings, details = runtime.workspace, runtime.settings.encodings, {}
    for path in paths:
        with suppress(ToolError, OSError):
            real = workspace.resolve(path)
            if not holds_credentials(workspace, path, real):
                with open_regular(real, path) as file:
                    details[path] = details_of(file, path, encodings, runtime.masker.mask)
    return details


async def _marks(runtime: Runtime, tree: FileTree) -> dict[str, str]:
    """Which files are new or changed, by real path. Times find them, and hashes confirm."""
    workspace, repository = runtime.workspace, runtime.repository.lenient
    ids = [group_id(workspace.relative(group.files[0].path)) for group in tree.groups]
    if not (ids and (reads := await reads_of(repository, ids))):
        return {}
    marks, touched = await asyncio.to_thread(_by_times, workspace, tree, ids, reads)
    episode_ids = list(dict.fromkeys(each for _, (_, each) in touched[:_MAX_HASHED]))
    episodes = {each.id: each for each in await repository.episodes.get_many(episode_ids)}
    return marks | await asyncio.to_thread(_changed, workspace, touched, episodes)


def _by_times(
    workspace: Workspace, tree: FileTree, ids: list[str], reads: Mapping[str, GroupReads]
) -> tuple[dict[str, str], _Touched]:
    """The new files, and those that may have changed, the most recently touched first."""
    new, touched, room = {}, [], _MAX_MARKED
    for group, known in zip(tree.groups, map(reads.get, ids), strict=True):
        if known is None or len(group.files) > room:
            continue
        room -= len(group.files)
        for file in group.files:
            with suppress(OSError):
                at, read = _touched_at(file), known.of(workspace.relative(file.path))
                if read and at > read[0] - _CLOCK_SLACK:
                    touched.append((file, read))
                elif not read and at > known.since:
                    new[file.path] = NEW
    return new, sorted(touched, key=lambda each: -_touched_at(each[0]))


def _touched_at(file: os.DirEntry[str]) -> float:
    """A copied or moved file may keep an old time of modification."""
    status = file.stat()
    return max(status.st_mtime, status.st_ctime)


def _changed(
    workspace: Workspace, touched: _Touched, episodes: Mapping[str, Episode]
) -> dict[str, str]:
    marks, room = {}, _MAX_HASHED_BYTES
    for position, (entry, (at, episode_id)) in enumerate(touched):
        name, status = workspace.relative(entry.path), entry.stat()
        episode = episodes.get(episode_id)
        version = episode.file_hashes.get(name) if episode else None
        cost = status.st_size if status.st_size <= MAX_WHOLE_BYTES else 0
        is_changed = status.st_mtime > (episode.created_at.timestamp() if episode else at)
        if version and position < _MAX_HASHED and cost <= room:
            room -= cost
            with suppress(ToolError, OSError), open_regular(Path(entry).resolve(), name) as file:
                is_changed = version_of(file) != version
        if is_changed:
            marks[entry.path] = CHANGED
    return marks
