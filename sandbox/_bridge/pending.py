"""The changes that only a thread's sandbox has. Its file tools show them, as its commands do."""

import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from arc._core.evidence import UNAPPLIED, Evidence
from arc._tools.local.workspace import SKIPPED_FOLDERS, Workspace
from arc.sandbox._bridge.paths import OUTPUTS, at_home
from arc.sandbox._protocol import Change
from arc.sandbox._view import Stamp, WorkspaceView, stamp

_OVERTAKEN = "the change in the sandbox was dropped, since someone else then changed the file"
_LINKED = "it became a link or special file in the sandbox, and those do not come home"


@dataclass
class Pending:
    change: Change
    place: Path  # on the host
    base: Stamp | None  # of the host's file, when the sandbox's was last seen to differ
    copy: Path | None = None  # on the host, once a file tool has needed one

    @property
    def is_deletion(self) -> bool:
        return self.change.kind == "deleted"

    @property
    def is_output(self) -> bool:
        """Whether it is sync's to bring home."""
        return self.change.kind == "file" and self.change.path.startswith(OUTPUTS)

    @property
    def is_users(self) -> bool:
        """Whether only ApplyChanges can bring it home, and it is no scratch file."""
        return self.base is not None and not self.is_output

    @property
    def is_current(self) -> bool:
        """Whether the host's file is as it was. If not, commands too see the host's again."""
        return _stamp_at(self.place) == self.base


@dataclass
class PendingChanges:
    """By path in the project folder. Its methods touch the disk: call them from a worker thread."""

    workspace: Workspace
    files: dict[str, Pending] = field(default_factory=dict)
    links: set[str] = field(default_factory=set)  # the user's files that a link has replaced
    is_outdated: bool = False  # one was forgotten, and the sandbox has it until its next command

    def reset(
        self, changes: Iterable[Change], evidence: Evidence, *, only_outputs: bool
    ) -> list[str]:
        """Take what the sandbox now reports as unsettled. Returns notes for the model."""
        notes = self.drop_overtaken(evidence)
        earlier = {p: e for p, e in self.files.items() if p.startswith(OUTPUTS) or not only_outputs}
        for path, each in earlier.items():
            del self.files[path]
            if each.is_users:  # unless it is among the changes again, it was reverted
                evidence.left_behind.setdefault(self.workspace.relative(each.place), "")
        while self.links and not only_outputs:
            evidence.left_behind.setdefault(self.links.pop(), "")
        known = {each.change for each in earlier.values()}
        for change in changes:
            self.add(change, evidence, is_new=change not in known)
        return notes

    def add(self, change: Change, evidence: Evidence, *, is_new: bool = True) -> None:
        place = at_home(change.path, self.workspace)
        each = Pending(change, place, _stamp_at(place))
        is_link = change.kind in ("link", "special") and not change.path.startswith(OUTPUTS)
        if is_link and _is(stat.S_ISREG, place):
            self.links.add(name := self.workspace.relative(place))
            evidence.left_behind[name] = _LINKED
        is_real = change.kind == "file" or (change.kind == "deleted" and each.base)
        if is_real and SKIPPED_FOLDERS.isdisjoint(change.path.split("/")):
            self.files[change.path] = each
            evidence.has_state |= is_new
            if each.is_users:
                evidence.left_behind[self.workspace.relative(place)] = UNAPPLIED

    def displaced_by(self, changes: Sequence[Change]) -> list[Change]:
        """The deletions that follow from a file taking a folder's name, or a folder a file's."""
        made = [change.path for change in changes if change.kind != "deleted"]
        folders = {str(folder) for path in made for folder in PurePosixPath(path).parents}
        paths = {p for p in folders if _is(stat.S_ISREG, at_home(p, self.workspace))}
        for path in made:
            if _is(stat.S_ISDIR, place := at_home(path, self.workspace)):
                paths |= {path + e.path[len(str(place)) :] for e in self.workspace.walk(place)}
        paths -= {change.path for change in changes}
        view = WorkspaceView(self.workspace) if paths else None
        return [Change(path, "deleted") for path in paths if view and view.host_path(path)]

    def drop_overtaken(self, evidence: Evidence) -> list[str]:
        """Forget those that the host has changed since. Returns notes for the model."""
        notes = []
        for path, each in list(self.files.items()):
            if each.is_current:
                continue
            self.files.pop(path, None)
            self.is_outdated = True
            if each.is_users:
                evidence.left_behind[self.workspace.relative(each.place)] = _OVERTAKEN
                notes.append(f"{self.workspace.shown(each.place)}: {_OVERTAKEN}.")
        return notes


def _is(kind: Callable[[int], bool], path: Path) -> bool:
    try:
        return kind(path.lstat().st_mode)
    except (OSError, ValueError):
        return False


def _stamp_at(path: Path) -> Stamp | None:
    try:
        return stamp(path.lstat())
    except (OSError, ValueError):
        return None
