"""Shows a host folder through overlayfs: nothing is copied, and every write stays private."""

import os
import shlex
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from arc.sandbox._bubblewrap.layer import Entry, Layer, Mounts, parents
from arc.sandbox._bubblewrap.tree import Tree
from arc.sandbox._view import WorkspaceView

_OPAQUE = "user.overlay.opaque"


class OverlayLayer(Layer):
    """Three levels: the host's folder, a mask that blanks out hidden names, and the changes."""

    def __init__(self, view: WorkspaceView, host: Path, prefix: str, private: Path) -> None:
        super().__init__(view, host, prefix, private)
        self._mask = Tree(private / "mask")
        self._masked: set[str] = set()
        (private / "work").mkdir()
        (private / "merged").mkdir()
        (private / "host").symlink_to(host)

    def write(self, path: str, source: Path) -> None:
        for parent in parents(path):
            if (entry := self._entries.get(parent)) and entry.status is None:
                self._drop(parent)
                self._blank_out(f"{parent}/")
                self.record()
        super().write(path, source)

    def _mounts(self, places: Sequence[str]) -> Mounts:
        self._update_mask()
        self._clear_volatile_mark()
        # Relative names, since a comma or a colon in a path would split the options.
        lower = "mask:host" if self._host.is_dir() else "mask"
        # Without `volatile`, which bwrap's own overlays lack, each unmount flushes the whole disk.
        options = f"lowerdir={lower},upperdir=own,workdir=work,userxattr,volatile"
        folder = shlex.quote(str(self._private))
        setup = f"cd {folder} && mount -n -t overlay -o {options} overlay merged"
        merged = str(self._private / "merged")
        return Mounts(setup, [word for place in places for word in ("--bind", merged, place)])

    def _clear_volatile_mark(self) -> None:
        """The kernel leaves it in case of a crash, which no sandbox outlives."""
        work = self._private / "work" / "work"
        with suppress(FileNotFoundError):
            for folder in (work, work / "incompat", work / "incompat" / "volatile"):
                folder.chmod(0o700)
            shutil.rmtree(work / "incompat")

    def _update_mask(self) -> None:
        hidden = {
            inside.removeprefix(self._prefix) + name
            for inside, _, listing in self._view._walk(self._host, self._prefix)
            for name in listing.hidden
        }
        for path in self._masked - hidden:
            self._mask.unlink(path)
            self._masked.remove(path)
            for parent in reversed(parents(path)):
                self._mask.remove_if_empty(parent)
        for path in hidden - self._masked:
            _whiteout(self._mask, path)
            self._masked.add(path)

    def _scan(self, before: dict[str, Entry]) -> dict[str, os.stat_result | None]:
        found, folders = self._tree.scan()
        # A folder that was deleted and made again would hide all that the host adds to it later.
        remade: set[str] = set()
        for folder in folders[1:]:
            outer = folder[:-1].rpartition("/")[0] + "/"
            if (self._clear_opaque(folder) or outer in remade) and (self._host / folder).is_dir():
                remade.add(folder)
                self._blank_out(folder)
        if remade:
            found, _ = self._tree.scan()
        return {path: None if _is_whiteout(status) else status for path, status in found.items()}

    def _clear_opaque(self, folder: str) -> bool:
        with suppress(OSError), self._tree.folder(folder) as handle:
            os.removexattr(handle, _OPAQUE)
            return True
        return False

    def _blank_out(self, folder: str) -> None:
        """Mark as deleted, one by one, what the host has in a folder and the sandbox has not."""
        host = self._host / folder
        if host.resolve() == host:
            _, _, listing = next(self._view._walk(host, self._prefix + folder))
            for name in (*listing.files, *listing.links, *listing.folders):
                with suppress(FileExistsError):
                    _whiteout(self._tree, folder + name)

    def _release(self, path: str, entry: Entry) -> None:
        # The host's copy would come back without its permission to run, or not at all if hidden.
        plain = entry.is_file and entry.status and not entry.status.st_mode & 0o100
        if plain and entry.host and self._view.host_path(self._prefix + path):
            self._drop(path)
            for parent in reversed(parents(path)):
                self._tree.remove_if_empty(parent)


def _whiteout(tree: Tree, path: str) -> None:
    with tree.parent(path, create=True) as (folder, name):
        os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)


def _is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0
