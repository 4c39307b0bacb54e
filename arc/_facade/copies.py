"""Copies of a forgotten text outside the store: in temporary folders, and in the user's files."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from arc._core.errors import ArcError, ToolError
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._runtime.kept_code.code_files import remove_dead_folders
from arc._tools.documents.kinds import TEXT_CONTAINERS, container_of, named_kind
from arc._tools.documents.reader import DOCUMENTS, Document
from arc._tools.local.conflicts import version_of
from arc._tools.local.reading import open_regular, text_chunks
from arc._tools.local.undo_copies import per_user_folder
from arc._tools.local.workspace import ENVIRONMENT_MARKS, SKIPPED_FOLDERS, Workspace
from arc._tools.overflow import Overflow
from arc._tools.private_folders import is_private
from arc.sandbox import SandboxError
from arc.sandbox._choice import SandboxChoice

MAX_FILES = 5_000
MAX_BYTES = 50_000_000
MAX_SECONDS = 60.0
_NAMES_SHOWN = 10
# Closing a database's file would drop this process's locks on it.
_STORE_FILE = re.compile(r"(arc\.db|index\.db|chroma\.sqlite3)(-\w+)?")
# The lines by which the document parsers say that they left something out.
_PICTURE = re.compile(r"\[Picture")

Holds = Callable[[str], bool]


@dataclass(frozen=True)
class FileCopies:
    """One scope's. Each method gives lines for the receipt of `forget`."""

    repository: Repository
    workspace: Workspace
    whole_workspace: Workspace  # with every scope's outputs
    encodings: Sequence[str]
    overflow: Overflow
    sandbox: SandboxChoice

    async def search(self, holds: Holds, likely: Collection[str]) -> list[str]:
        return await asyncio.to_thread(_Search(self.workspace, self.encodings, holds).run, likely)

    async def remove_temporary(self, task_ids: Collection[str], holds: Holds | None) -> list[str]:
        left = []
        keys = [f"{self.repository.scope}/{task_id}" for task_id in task_ids]
        try:
            await asyncio.to_thread(self.overflow.forget, keys, holds)
        except OSError as error:
            left.append(f"Long tool output in the temporary folder: {error}")
        await asyncio.to_thread(_remove_dead_undo_copies)
        await asyncio.to_thread(remove_dead_folders)
        return left + await self._remove_dead_sandboxes()

    async def remove_batch_results(self, batch_ids: Collection[str]) -> list[str]:
        """The first release kept every scope's in the folder that is now the default scope's."""
        if not batch_ids:
            return []
        store, kind = self.repository.store, self.repository.batches.kind
        kept = await store.get(Settings.model_fields["scope"].default, kind, list(batch_ids))
        shared_ids = set(batch_ids) - {row.id for row in kept}  # an import copies a batch's id
        own = await asyncio.to_thread(_remove_batch_results, self.workspace, batch_ids)
        shared = await asyncio.to_thread(_remove_batch_results, self.whole_workspace, shared_ids)
        return list(dict.fromkeys(own + shared))

    async def _remove_dead_sandboxes(self) -> list[str]:
        from arc.sandbox._bubblewrap.backend import Bubblewrap

        left, chosen = [], self.sandbox.candidates()[0]
        if not isinstance(chosen, Bubblewrap):
            left.append(f"Any {chosen.name} sandboxes of killed runs, which `arc doctor` removes")
        try:
            local = chosen if isinstance(chosen, Bubblewrap) else Bubblewrap()
            return left + await local._remove_leaks()
        except (SandboxError, OSError) as error:
            return [*left, f"The sandbox folders of killed runs: {error}"]


def _remove_batch_results(workspace: Workspace, batch_ids: Collection[str]) -> list[str]:
    """The folder is listed, since an imported id could spell the path of any file."""
    folder, left = workspace.output_dir / "batches", []
    for file in folder.glob("ep_*.jsonl"):
        try:
            if file.stem in batch_ids:
                workspace.check_output_dir()
                (workspace.resolve(folder, write=True) / file.name).unlink(missing_ok=True)
        except (ArcError, OSError) as error:
            left.append(f"The results of for_each in {workspace.relative(folder)}: {error}")
            break
    return left


def _remove_dead_undo_copies() -> None:
    """Those of a store in memory go when its process exits, unless that was killed."""
    root = per_user_folder()
    for folder in root.glob("memory-*-*") if is_private(root) else ():
        with suppress(PermissionError, ValueError):
            try:
                os.kill(int(folder.name.split("-")[1]), 0)
            except ProcessLookupError:
                shutil.rmtree(folder, ignore_errors=True)


class _Search:
    """Reads each file as `Read` does, and keeps account of what it could not."""

    def __init__(self, workspace: Workspace, encodings: Sequence[str], holds: Holds) -> None:
        self._workspace = workspace
        self._encodings = encodings
        self._holds = holds
        self._room = MAX_BYTES
        self._deadline = time.monotonic() + MAX_SECONDS
        self._missed: dict[str, list[str]] = {}  # names, by what kept them from being searched

    def run(self, likely: Collection[str]) -> list[str]:
        """The `likely` files go first, and documents, which are slow to parse, last."""
        first: list[Path] = []
        for name in sorted(likely):
            with suppress(ToolError, OSError):
                first += filter(Path.is_file, [self._workspace.resolve(name)])
        rest = sorted(self._walk(), key=lambda path: named_kind(path.name) is not None)
        lines = [
            f"The workspace file {self._workspace.relative(path)}"
            for path in dict.fromkeys([*first, *rest])
            if self._is_in(path)
        ]
        for what, names in self._missed.items():
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            lines.append(f"{what} (not searched): {', '.join(names[:_NAMES_SHOWN])}{more}")
        return lines

    def _walk(self) -> Iterator[Path]:
        workspace, count = self._workspace, 0
        pending = [workspace.root]
        if workspace.output_dir.is_dir() and workspace.output_dir != workspace.root:
            pending.append(workspace.output_dir)  # it goes first, and may lie outside
        starts = set(pending)
        while pending:
            folder = pending.pop()
            if count >= MAX_FILES:
                self._miss("Folders past the search's limits", folder)
                continue
            self._note_skipped(folder, folder in starts)
            files, folders = workspace.children(str(folder), chosen=folder in starts)
            for file in files:
                if (count := count + 1) <= MAX_FILES:
                    yield Path(file)
                else:
                    self._miss("Files past the search's limits", Path(file))
            below = (Path(each.path) for each in reversed(folders))
            pending += (path for path in below if path not in starts)

    def _note_skipped(self, folder: Path, is_start: bool) -> None:
        """Name what `Workspace.children` passes over in silence."""
        try:
            names = {path.name for path in folder.iterdir()}
        except OSError:
            return self._miss("Unreadable folders", folder)
        if names & ENVIRONMENT_MARKS and not is_start:
            return self._miss("Tool folders", folder)
        for path in (folder / name for name in sorted(names)):
            if self._workspace.in_store(path):
                continue
            if path.name in SKIPPED_FOLDERS:
                self._miss("Tool folders", path)
            elif self._workspace.is_private(str(path)):
                if self._holds_other_outputs(path):
                    self._miss("Other scopes' outputs", path)
            elif path.is_symlink():
                try:
                    self._workspace.resolve(path)
                except ToolError:
                    self._miss("Links that lead out of this scope's files", path)

    def _holds_other_outputs(self, path: Path) -> bool:
        """False for a folder that holds nothing but the way down to this scope's own."""
        own = self._workspace.output_dir
        if path not in own.parents:
            return path != own
        return any(map(self._holds_other_outputs, path.glob("*")))

    def _is_in(self, path: Path) -> bool:
        name = self._workspace.relative(path)
        if self._holds(name):
            return True
        try:
            size = path.stat().st_size
            if size > self._room or time.monotonic() > self._deadline:
                self._miss("Files past the search's limits", path)
            elif _STORE_FILE.fullmatch(path.name):
                self._miss("Other stores", path)
            else:
                return self._is_in_content(path, name, size)
        except (ToolError, OSError):
            self._miss("Binary or unreadable files", path)
        return False

    def _is_in_content(self, path: Path, name: str, size: int) -> bool:
        real = Path(os.path.realpath(path))
        with open_regular(real, name) as file:
            container = container_of(file, name)
            if container == "image":
                self._miss("Images", path)
                return False
            text, is_whole = "", True
            if container:
                parsed = DOCUMENTS.parse(Document(file, name, container, version_of(file), real))
                text, is_whole = parsed.text, not (parsed.unread or _PICTURE.search(parsed.text))
            if container in (None, *TEXT_CONTAINERS):
                text += "".join(text_chunks(file, name, self._encodings))
        self._room -= size
        is_found = self._holds(text)
        if not (is_found or is_whole):
            self._miss("Pictures or unread parts of documents", path)
        return is_found

    def _miss(self, what: str, path: Path) -> None:
        self._missed.setdefault(what, []).append(self._workspace.relative(path))
