"""Whether a thread may replace a file without losing someone else's work."""

import hashlib
import io
import os
import time
from pathlib import Path

from arc._core.evidence import Evidence
from arc._tools.local.workspace import sha256_of
from arc._tools.local.writing import Writer

MAX_WHOLE_BYTES = 64_000_000  # the most that is hashed for a Read, or held in memory for an Edit
_UNHASHED = "unhashed:"


def version_of(file: io.BufferedReader) -> str:
    """The SHA-256, or for a file too large to hash on every page, its size and time."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_WHOLE_BYTES:
        return _stamp(status)
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(status: os.stat_result) -> str:
    return f"{_UNHASHED}{status.st_size}:{status.st_mtime_ns}"


class ThreadView:
    """How far one thread's knowledge of each file reaches."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._started, self._started_on_clock = time.monotonic_ns(), time.time_ns()
        self._known_at: dict[Path, int] = {}
        self._edited_unseen: set[Path] = set()

    def caught_up(self, path: Path, at: int) -> None:
        """The thread knows the file as it was `at` that monotonic time."""
        self._known_at[path] = at
        self._edited_unseen.discard(path)

    def edited_unseen(self, path: Path) -> None:
        """The thread's Edit landed on changes it has not read, so its new hash proves nothing."""
        self._edited_unseen.add(path)

    def is_behind(self, path: Path, name: str, version: str, evidence: Evidence) -> bool:
        """Whether the file, now at `version`, holds changes that the thread has not seen."""
        if path in self._edited_unseen:
            return True
        # Checked before the hashes, as a command's evidence can include a sibling's write.
        last = self._writer.last_writes.get(path)
        if last and last.sha256 == version and last.at > self._known_at.get(path, self._started):
            return True
        seen = evidence.hashes.get(name)
        if seen is None:
            return self._started_on_clock < path.stat().st_mtime_ns <= time.time_ns()
        if version.startswith(_UNHASHED) and not seen.startswith(_UNHASHED):
            return seen != sha256_of(path)
        return seen != version
