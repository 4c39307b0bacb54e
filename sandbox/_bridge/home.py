"""Where a sandbox's file lands on the host, without taking anyone else's version away."""

import hashlib
import os
import stat
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from arc._core.errors import ToolError
from arc._core.evidence import Evidence
from arc._core.records import Artifact
from arc._tools.context import ThreadContext
from arc._tools.local.conflicts import ThreadView, version_of
from arc._tools.local.decoding import open_regular
from arc._tools.local.workspace import Workspace, sha256_of
from arc._tools.local.writing import Draft, Writer, is_writable
from arc.sandbox._bridge.paths import OUTPUTS

_STEM_BYTES = 200  # leaves room for a tag in the 255 bytes that a name may have


class Home:
    """The host's side of one thread. Its methods touch the disk: call them from a worker thread."""

    def __init__(
        self, workspace: Workspace, writer: Writer, view: ThreadView, thread: ThreadContext
    ) -> None:
        self._workspace = workspace
        self._writer = writer
        self._view = view
        self._thread = thread
        self._tag = hashlib.sha256(str(thread.episode_id).encode()).hexdigest()[:6]
        # By content, so that a file stops being the thread's once anyone else has changed it.
        self._replaceable = {path: {sha256} for path, sha256 in thread._inherited.items()}
        for episode in thread.context_episodes:
            for artifact in episode.artifacts:
                self._replaceable.setdefault(artifact.path, set()).add(artifact.sha256)
        for name in thread._evidence.modified:
            if (own := thread._evidence.artifacts.get(name)) and own.path == name:
                self._replaceable[name] = {own.sha256}

    def place_of(self, output: str) -> Path:
        """The host's path for one under the sandbox's outputs/, if sync may write there."""
        folder = self._workspace.output_dir
        path = folder / output.removeprefix(OUTPUTS)
        if ".." in path.parts or folder not in path.parents:
            raise ToolError("it is outside outputs/")
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise ToolError("its folder is a link on the host")
        try:
            self._workspace.resolve(self._tagged(path) if path.is_symlink() else path, write=True)
        except ToolError:
            raise ToolError("its name is protected") from None
        return path

    def recognise(self, path: Path, size: int, sha256: str, evidence: Evidence) -> bool:
        """List the host's file as the artifact, if it has this content already."""
        try:
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size != size:
                return False
            if sha256_of(path) != sha256:
                return False
        except OSError:
            return False
        self._list(path, size, sha256, evidence)
        return True

    def deliver(self, wanted: Path, draft: Draft, evidence: Evidence) -> Path:
        """Save an artifact at `wanted`, or beside it if that holds someone else's version."""
        for path in self._names(wanted):
            if self._offer(path, draft, evidence):
                # Also under the name that was meant, which is the one that `expect_files` knows.
                saved = evidence.artifacts[self._workspace.relative(path)]
                evidence.artifacts[self._workspace.relative(wanted)] = saved
                return path
        raise AssertionError("there is always another name")

    def copy(self, path: Path, draft: Draft, evidence: Evidence) -> None:
        """Save a file by the rules of the Write tool."""
        name = self._workspace.relative(path)

        def is_safe() -> bool:
            if not path.exists():
                return True
            with open_regular(path, name) as file:
                version = version_of(file)
            known = self._thread._evidence
            return version == draft.sha256 or not self._view.is_behind(path, name, version, known)

        if not (write := self._writer.install(path, draft, is_safe, self._thread)):
            raise ToolError(
                f"Conflict: {name} has changes that you have not read, so nothing was written. "
                "Read it first, or copy to another name."
            )
        self._view.caught_up(path, write.at)
        self._claim(path, draft.size, draft.sha256, evidence)

    def adopt(self, evidence: Evidence) -> None:
        """Count the artifacts that a file tool has just written as the thread's own."""
        for name in evidence.modified:
            path = self._workspace.resolve(name)
            if path.is_relative_to(self._workspace.output_dir) or name in self._replaceable:
                sha256 = evidence.hashes[name]
                self._replaceable[name] = {sha256}
                size = path.stat().st_size
                evidence.artifacts[name] = Artifact(path=name, size=size, sha256=sha256)

    def _offer(self, path: Path, draft: Draft, evidence: Evidence) -> bool:
        name, found = self._workspace.relative(path), None

        def is_free() -> bool:
            nonlocal found
            try:
                if not stat.S_ISREG(path.lstat().st_mode):
                    return False
                found = sha256_of(path)
            except FileNotFoundError:
                return True
            except PermissionError:
                return False
            is_own = found in self._replaceable.get(name, ())
            return is_own and found != draft.sha256 and is_writable(path)

        if write := self._writer.install(path, draft, is_free, self._thread):
            self._view.caught_up(path, write.at)
            self._claim(path, draft.size, draft.sha256, evidence)
        elif found == draft.sha256:
            self._list(path, draft.size, draft.sha256, evidence)
        return write is not None or found == draft.sha256

    def _claim(self, path: Path, size: int, sha256: str, evidence: Evidence) -> None:
        name = self._workspace.relative(path)
        self._replaceable[name] = {sha256}
        evidence.changed(name, sha256)
        self._list(path, size, sha256, evidence)

    def _list(self, path: Path, size: int, sha256: str, evidence: Evidence) -> None:
        """Without a claim, a later version does not replace the file's first maker's."""
        name = self._workspace.relative(path)
        evidence.artifacts[name] = Artifact(path=name, size=size, sha256=sha256)

    def _names(self, wanted: Path) -> Iterator[Path]:
        yield wanted
        yield from map(partial(self._tagged, wanted), count(1))

    def _tagged(self, path: Path, attempt: int = 1) -> Path:
        """Tagged by thread, so that the name is found again and no command would choose it."""
        stem, tag = path.stem, self._tag if attempt == 1 else f"{self._tag}-{attempt}"
        if len(whole := os.fsencode(stem)) > _STEM_BYTES:
            start = whole[: _STEM_BYTES - 8].decode(errors="ignore")
            stem = start + hashlib.sha256(whole).hexdigest()[:8]
        return path.with_name(f"{stem}-{tag}{path.suffix}")
