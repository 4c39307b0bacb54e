"""A private copy of the workspace, in which steps can write whatever they wrote before."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from arc._core.errors import ArcError
from arc._core.settings import Settings
from arc._tools.local.names import printable, unescaped
from arc._tools.local.workspace import Workspace
from arc.sandbox._bubblewrap.private import PrivateFolder, default_home
from arc.sandbox._view import WorkspaceView

UNUSED_BYTES = 100_000_000  # are copied of the files that the steps are not known to use
_LINKED_FROM_BYTES = 50_000_000  # a link is safe, since tools replace a file and never alter it


class WorkspaceCopy:
    """Files go by the names that the task's records have. Its methods block."""

    def __init__(self, real: Workspace, settings: Settings) -> None:
        self.real = real
        self._placeholders: set[Path] = set()
        self._folder = PrivateFolder(default_home(), "a rerun's copy of the workspace")
        root = self._folder.path.resolve() / "workspace"
        shared = Workspace(real.root, settings.output_dir, None).output_dir
        is_inside = shared.is_relative_to(real.root)
        outputs = root / shared.relative_to(real.root) if is_inside else root.with_name("outputs")
        root.mkdir()
        self.settings = settings.model_copy(update={"workspace": root, "output_dir": outputs})
        # The real workspace takes the store's place, as what no tool or sandbox may reach.
        self.workspace = Workspace(root, outputs, real.root, scope=settings.scope)

    def fill(self, is_needed: Callable[[Path, os.stat_result], bool]) -> None:
        """Copy what a sandbox would show. Of the files that are not needed, the largest get a
        placeholder, which has their size and time but takes no room."""
        view, room = WorkspaceView(self.real), UNUSED_BYTES
        for inside, _, listing in view._walk(self.real.root, ""):
            for name in listing.folders:
                (self.workspace.root / inside / name).mkdir(parents=True, exist_ok=True)
            for name in listing.links:
                if (target := view.host_path(inside + name)) and inside + name != "outputs":
                    link = self.workspace.root / inside / name
                    link.symlink_to(os.path.relpath(self._place(target), link.parent))
        for inside, _, _ in view._walk(self.real.output_dir, "outputs/"):
            (self.workspace.output_dir / inside.removeprefix("outputs/")).mkdir(0o777, True, True)
        files = {path: status for _, path, status in view.files()}
        for path, status in sorted(files.items(), key=lambda each: each[1].st_size):
            place = self._place(path)
            place.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):  # as a command would find it
                if is_needed(path, status) or (room := room - status.st_size) >= 0:
                    _copy(path, place)
                else:
                    self._placeholders.add(place)
                    with place.open("wb") as file:
                        file.truncate(status.st_size)
                    shutil.copystat(path, place)

    def lacking(self, names: Iterable[str] | None) -> set[str]:
        """Which of these files are placeholders, by their own names. None stands for all files."""
        if names is None or not self._placeholders:
            return set(map(self.name, self._placeholders))
        return set(map(self.name, self._placeholders & {self.path(n).resolve() for n in names}))

    def on_disk(self, name: str) -> Path:
        """The real file. Raises ArcError for a name that leads out of the workspace."""
        path = Path(os.path.normpath(self.real.root / unescaped(name)))
        if not (path.is_relative_to(self.real.root) or path.is_relative_to(self.real.output_dir)):
            raise ArcError(
                f"The task used {printable(name)}, which is in neither this workspace nor its "
                "output folder. Set output_dir as it was."
            )
        return path

    def path(self, name: str) -> Path:
        return self._place(self.on_disk(name))

    def name(self, own: str | Path) -> str:
        """For a path in the copy, or its name there."""
        path, copy = self.workspace.root / unescaped(os.fspath(own)), self.workspace
        if path.is_relative_to(copy.root):
            return self.real.relative(self.real.root / path.relative_to(copy.root))
        return self.real.relative(self.real.output_dir / path.relative_to(copy.output_dir))

    def put(self, name: str, source: Path | None) -> None:
        """Make the file a copy of `source`, or with None remove it."""
        path = self.path(name)
        self._placeholders.discard(path)
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            path.unlink()
        if source:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, path)

    def remove(self) -> None:
        self._folder.remove()

    def _place(self, real: Path) -> Path:
        if real.is_relative_to(self.real.root):
            return self.workspace.root / real.relative_to(self.real.root)
        return self.workspace.output_dir / real.relative_to(self.real.output_dir)


def _copy(source: Path, target: Path) -> None:
    if source.stat().st_size >= _LINKED_FROM_BYTES:
        with suppress(OSError):
            target.hardlink_to(source)
            return
    shutil.copy2(source, target)
