"""Telling whether the files behind a note are still as they were."""

import functools
import hashlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from arc._core.text import one_line
from arc.consolidation._control.eraser import MARKER

_FILES_CHECKED = 50
_FILES_NAMED = 3
_MAX_HASHED_BYTES = 64_000_000


def staleness(root: Path, hashes: Mapping[str, str], noted_at: datetime) -> str:
    """A warning for a note, or nothing. This reads files, so call it off the event loop."""
    changes = [
        f"{one_line(path, 80)} {change}"
        for path, version in list(hashes.items())[:_FILES_CHECKED]
        if version and MARKER not in path and (change := _change(root, path, version, noted_at))
    ]
    if len(changes) > _FILES_NAMED:
        changes[_FILES_NAMED:] = [f"{len(changes) - _FILES_NAMED} more files differ"]
    return f"since then {', '.join(changes)}" if changes else ""


def _change(root: Path, name: str, version: str, noted_at: datetime) -> str:
    path = root / name
    try:
        if not path.is_file():
            return "is gone"
        status = path.stat()
        if version.startswith("unhashed:"):
            is_same = version == f"unhashed:{status.st_size}:{status.st_mtime_ns}"
        elif status.st_size > _MAX_HASHED_BYTES:
            is_same = status.st_mtime <= noted_at.timestamp()
        else:
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            is_same = version == _sha256(path, stamp)
    except OSError:
        return "has become unreadable"
    return "" if is_same else "has changed"


@functools.lru_cache(maxsize=4_096)
def _sha256(path: Path, _stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
