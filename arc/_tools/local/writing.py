"""The one way that file tools change a file: under a lock, and all at once."""

import fcntl
import hashlib
import os
import secrets
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from arc._core.errors import ToolError
from arc._tools.local.changes import note_write

_LOCK_WAIT = 30.0
_LOCKS = 64


class LastWrite(NamedTuple):
    at: int  # time.monotonic_ns()
    sha256: str


class Writer:
    """Shared by all the threads of one workspace."""

    def __init__(self) -> None:
        self._locks = [threading.Lock() for _ in range(_LOCKS)]
        self.last_writes: dict[Path, LastWrite] = {}

    def change(self, path: Path, produce: Callable[[], bytes]) -> LastWrite:
        """Save what `produce` returns. No other write comes between its call and the save."""
        with self._locks[hash(path) % _LOCKS]:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _locked_against_processes(path.parent):
                data = produce()
                _replace(path, data)
            write = LastWrite(time.monotonic_ns(), hashlib.sha256(data).hexdigest())
            self.last_writes[path] = write
            return write


@contextmanager
def _locked_against_processes(folder: Path) -> Iterator[None]:
    # The folder, because each save replaces the file and a lock file would be litter.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _LOCK_WAIT
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise ToolError("Another program keeps this file's folder locked. Try again later.")
            time.sleep(0.002)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some network file systems have no locks; the one in this process still holds.
        return not isinstance(error, BlockingIOError)
    return True


def _replace(path: Path, data: bytes) -> None:
    old = path.stat() if path.exists() else None
    if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(None, "it is read-only")
    partial = path.with_name(f".arc-{secrets.token_hex(8)}.tmp")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            os.fsync(descriptor)
            note_write(path, os.fstat(descriptor))
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
