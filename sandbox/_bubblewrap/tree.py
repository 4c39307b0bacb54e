"""A folder that commands can write to, as the host may safely handle it: no link is followed."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from arc._tools.local.workspace import partial_write_name

MAX_DEPTH = 200

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_regular(path: str | Path, folder: int | None = None) -> BufferedReader:
    """Opens only what is known to be a regular file, so that a pipe cannot block."""
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise FileNotFoundError(f"{path} is not a regular file")
        return Path(f"/proc/self/fd/{handle}").open("rb")
    finally:
        os.close(handle)


class Tree:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def folder(self, path: str, *, create: bool = False) -> Iterator[int]:
        handle = os.open(self.path, _FOLDER)
        try:
            for name in filter(None, path.split("/")):
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=handle)
                parent, handle = handle, os.open(name, _FOLDER, dir_fd=handle)
                os.close(parent)
            yield handle
        finally:
            os.close(handle)

    @contextmanager
    def parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        folder, _, name = path.rpartition("/")
        with self.folder(folder, create=create) as handle:
            yield handle, name

    def scan(self) -> tuple[dict[str, os.stat_result], list[str]]:
        """All but folders by path; then the folders, ending in a slash, shallowest first.

        Gives the owner back any access that a command took away.
        """
        found: dict[str, os.stat_result] = {}
        folders = [""]
        self.path.chmod(0o755)
        for inside in folders:
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                self.folder(inside) as handle,
                os.scandir(handle) as entries,
            ):
                for entry in entries:
                    status = _unlocked(entry.name, entry.stat(follow_symlinks=False), handle)
                    if stat.S_ISDIR(status.st_mode) and inside.count("/") < MAX_DEPTH:
                        folders.append(f"{inside}{entry.name}/")
                    else:
                        found[inside + entry.name] = status
        return found, folders

    def status(self, path: str) -> os.stat_result:
        with self.parent(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)

    def open(self, path: str) -> BufferedReader:
        with self.parent(path) as (folder, name):
            return open_regular(name, folder)

    def put(self, path: str, source: Path) -> None:
        """Replaces whatever is at `path`, other than a folder, in one step."""
        partial = partial_write_name()
        with open_regular(source) as given, self.parent(path, create=True) as (folder, name):
            status = os.fstat(given.fileno())
            mode = status.st_mode & 0o777 | 0o600
            handle = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                with os.fdopen(handle, "wb") as copy:
                    shutil.copyfileobj(given, copy)
                    copy.flush()
                    os.utime(handle, ns=(status.st_atime_ns, status.st_mtime_ns))
                os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(partial, dir_fd=folder)
                raise

    def unlink(self, path: str) -> None:
        with suppress(OSError), self.parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def remove_if_empty(self, path: str) -> None:
        with suppress(OSError), self.parent(path.rstrip("/")) as (folder, name):
            os.rmdir(name, dir_fd=folder)


def _unlocked(name: str, status: os.stat_result, folder: int) -> os.stat_result:
    needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(status.st_mode), 0)
    if status.st_mode & needed == needed:
        return status
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if os.path.samestat(os.fstat(handle), status):
            Path(f"/proc/self/fd/{handle}").chmod(stat.S_IMODE(status.st_mode) | needed)
        return os.fstat(handle)
    finally:
        os.close(handle)
