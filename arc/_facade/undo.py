"""Putting back the files that an episode wrote, without taking anyone's later work away."""

import asyncio
import os
import shutil
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from arc._core.entries import Entry, evidence_of
from arc._core.errors import ArcError, ToolError
from arc._core.leases import holding, task_lease
from arc._core.records import Episode, Task, is_rerun, now
from arc._core.repository import Repository, flow_log, thread_log
from arc._core.store import Store
from arc._core.text import derived_id
from arc._core.transcript import Transcript
from arc._runtime.toolset import BUILTIN_FOR_THREADS
from arc._tools.cancellation import uninterrupted
from arc._tools.local.names import readable_size
from arc._tools.local.undo_copies import (
    MAX_FILE_BYTES,
    UndoCopies,
    UndoEntry,
    Version,
    per_user_folder,
    version_at,
)
from arc._tools.local.workspace import Workspace
from arc._tools.local.writing import Draft, FileWriter, remove_empty_folders
from arc.stores import MemoryStore

_CHANGED_SINCE = "it has changed since the episode wrote it"


class Refusal(BaseModel):
    path: str
    reason: str


class UndoReport(BaseModel):
    """What was done or, with `dry_run`, what would be."""

    episode_id: str
    dry_run: bool
    restored: list[str] = []
    removed: list[str] = []
    already_undone: list[str] = []
    refused: list[Refusal] = []
    cannot_undo: list[str] = []  # changed by a local command or a custom tool
    custom_tools: list[str] = []  # called, with effects that Arc does not see

    @computed_field  # type: ignore[prop-decorator]
    @property
    def conflicts(self) -> list[str]:
        return [refusal.path for refusal in self.refused]


def undo_folder(store: Store, workspace: Workspace) -> Path:
    """Where undo copies are kept: a place that file tools and sandboxes do not see."""
    if workspace.store_folder and workspace.in_store(workspace.store_folder / "undo"):
        return workspace.store_folder / "undo"
    if not isinstance(store, MemoryStore):
        return per_user_folder() / derived_id("for", workspace.root.as_uri())
    folder = per_user_folder() / f"memory-{os.getpid()}-{id(store)}"
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return folder


async def expire_copies(repository: Repository, copies: UndoCopies, ttl: float | None) -> None:
    """Remove the undo copies whose trace has expired."""
    if ttl is None:
        return
    scope, before = repository.scope, now().timestamp() - ttl
    for episode_id in await asyncio.to_thread(copies.episodes_before, scope, before):
        if not await repository.store.read(scope, thread_log(episode_id), 0):
            await asyncio.to_thread(copies.discard, scope, episode_id)


@dataclass
class Undo:
    """Undoes one episode, file by file."""

    repository: Repository
    copies: UndoCopies
    writer: FileWriter
    episode: Episode | Task  # a flow's task stands for its tool stages
    dry_run: bool

    async def run(self) -> UndoReport:
        repository, episode = self.repository, self.episode
        if isinstance(episode, Task):
            task_id, log = episode.id, flow_log(episode.id)
        else:
            task_id, log = episode.task_id, thread_log(episode.id)
        async with holding(repository.store, repository.scope, task_lease(task_id)) as held:
            if not held:
                raise ArcError(
                    f"Nothing was undone: the task {task_id} is running. "
                    "Wait for it or stop it, then try again."
                )
            entries = await repository.entries(log)
            changes = await asyncio.to_thread(self.copies.changes, repository.scope, episode.id)
            # A rerun has no trace: its list of writes is all that there is.
            is_kept = changes if is_rerun(episode.id) else entries and entries[0].type != "history"
            if not is_kept:
                raise ArcError(
                    f"Nothing was undone: the earlier files of {episode.id} are not kept. "
                    "Its trace has expired (trace_ttl), or it was made elsewhere."
                )
            return await uninterrupted(asyncio.to_thread(self._undo_all, entries, changes))

    def _undo_all(self, entries: Sequence[Entry], changes: list[UndoEntry]) -> UndoReport:
        writes = Counter(
            (c.path, c.after.sha256 if c.after else "") for c in changes if not c.undone
        )
        observed = _observed_changes(entries)
        by_other_means = {path for path, _ in observed - writes}
        unconfirmed = writes - observed
        report = UndoReport(
            episode_id=self.episode.id,
            dry_run=self.dry_run,
            cannot_undo=sorted(by_other_means),
            custom_tools=_custom_tools(entries),
        )
        by_path = defaultdict(list)
        for change in changes:
            by_path[change.path].append(change)
        # Removals go first, since a file may need a name that they free.
        for path, history in sorted(by_path.items(), key=lambda e: (bool(e[1][0].before), e[0])):
            try:
                getattr(report, self._undo_file(history, unconfirmed, report.removed)).append(path)
            except (ToolError, OSError) as error:
                reason = getattr(error, "strerror", None) or str(error).rstrip(".")
                if path in by_other_means:
                    reason += "; the episode also changed it with a command or a custom tool"
                report.refused.append(Refusal(path=path, reason=reason))
        report.already_undone.sort()
        report.refused.sort(key=lambda refusal: refusal.path)
        return report

    def _undo_file(
        self, history: list[UndoEntry], unconfirmed: Counter[tuple[str, str]], removed: list[str]
    ) -> Literal["restored", "removed", "already_undone"]:
        """Put one file back. Raises ToolError with the reason to leave it alone."""
        name, original, workspace = history[0].path, history[0].before, self.copies.workspace
        if history[-1].undone:
            return "already_undone"
        path = workspace.resolve(name, write=True)
        if workspace.relative(path) != name:
            raise ToolError("it, or a folder above it, has become a link")
        is_free = history[-1].after is None and self._is_emptied(path, name, removed)
        if (current := None if is_free else version_at(path)) == original:
            return "already_undone"

        def left_by(write: UndoEntry) -> list[Version | None]:
            # The process may have died between listing a write and making it.
            is_doubtful = write.after and unconfirmed[name, write.after.sha256]
            return [write.after, write.before] if is_doubtful else [write.after]

        if current not in left_by(history[-1]):
            raise ToolError(_CHANGED_SINCE)
        for earlier, later in reversed(list(pairwise(history))):
            if later.before not in left_by(earlier):
                kept = later.before and self._kept(later.before)
                where = f", and that version is kept as {kept}" if kept else ""
                raise ToolError(
                    f"something else changed it between two of the episode's writes{where}"
                )
        copy = self._copy_of(original) if original else None
        if not self.dry_run:
            if not self._put_back(path, copy, original, current):
                raise ToolError(_CHANGED_SINCE)
            undone = UndoEntry(episode_id=self.episode.id, path=name, undone=True)
            self.copies.note(self.repository.scope, undone)
        return "restored" if original else "removed"

    def _is_emptied(self, path: Path, name: str, removed: list[str]) -> bool:
        """Whether this is a folder that held only files which this undo removes."""
        if not (path.is_dir() and any(each.startswith(f"{name}/") for each in removed)):
            return False
        files = (each for each in path.rglob("*") if each.is_symlink() or not each.is_dir())
        return set(map(self.copies.workspace.relative, files)) <= set(removed)

    def _kept(self, version: Version) -> Path | None:
        return self.copies.copy_of(self.repository.scope, self.episode.id, version)

    def _copy_of(self, version: Version) -> Path:
        if copy := self._kept(version):
            return copy
        raise ToolError(
            f"its earlier content is not kept: it was over {readable_size(MAX_FILE_BYTES)}, "
            "made room for newer copies, or is damaged"
        )

    def _put_back(
        self, path: Path, copy: Path | None, original: Version | None, expected: Version | None
    ) -> bool:
        """Restore or remove the file, unless it is no longer the `expected` version."""
        if copy is None or original is None:
            return self.writer.remove(path, lambda: version_at(path) == expected)
        if expected is None:
            remove_empty_folders(path)
        draft = Draft(path, original.mode)
        try:
            draft.copy_from(copy)
            return self.writer.install(path, draft, lambda: version_at(path) == expected)
        finally:
            draft.discard()


def _observed_changes(entries: Sequence[Entry]) -> Counter[tuple[str, str]]:
    """How often the thread's calls left each path with each hash, by whatever means."""
    observations = filter(None, map(evidence_of, entries))
    return Counter((p, seen.hashes.get(p, "")) for seen in observations for p in set(seen.modified))


def _custom_tools(entries: Sequence[Entry]) -> list[str]:
    started = {entry.id for entry in entries if entry.type == "tool_start"}
    calls = Transcript.of(entries).turn.calls
    return sorted(
        {call["name"] for call, _ in calls if call["id"] in started}
        - BUILTIN_FOR_THREADS
        - {"Thread"}
    )
