"""One thread's sandbox: started at first need, replaced when lost, and always ended."""

import asyncio
import re
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from arc._core.errors import ThreadFailure, ToolError
from arc._core.evidence import Evidence
from arc._tools.cancellation import uninterrupted
from arc._tools.episode_scripts import MOUNT, with_scripts
from arc._tools.local.command_reads import files_named_in, record_reads
from arc._tools.local.names import printable
from arc._tools.python.notebook import Cell, Notebook
from arc.sandbox._bridge.destination import ArtifactDestination
from arc.sandbox._bridge.paths import OUTPUTS, at_home, in_project, shown_at
from arc.sandbox._bridge.pending import Pending
from arc.sandbox._bridge.sync import MAX_BYTES, ArtifactSync
from arc.sandbox._bridge.transfer import download
from arc.sandbox._bubblewrap.private import PrivateFolder, default_home
from arc.sandbox._protocol import (
    CommandResult,
    Sandbox,
    SandboxBackend,
    SandboxError,
    SandboxLostError,
    SandboxSpec,
    SpawningSandbox,
)

T = TypeVar("T")
Outcome = TypeVar("Outcome", CommandResult, Cell)
MAX_FAILURES = 3  # sandboxes that were lost or did not start
_GONE = "Variables and other files are gone."
_REPLACED = (
    "The sandbox was lost. A new one takes over, with the workspace, the synced outputs and "
    f"what you put in with WriteSandbox or CopyToSandbox. {_GONE}"
)
_RESUMED = f"This thread was resumed in a new sandbox, with the workspace and outputs. {_GONE}"
_PWD_SECONDS = 30
_CHECKED_FOR_CLASHES = 20  # of the files that a command read
_FROM_THE_ROOT = re.compile(r"(?<![\w.])/(?:project/|(outputs/))")
_UNSYNCED = "Files that the last command wrote to outputs/ may not have synced"


class Session:
    """A thread's calls come one at a time, but for reads, so nothing here needs a lock."""

    def __init__(
        self,
        backend: SandboxBackend,
        spec: SandboxSpec,
        sync: ArtifactSync,
        home: ArtifactDestination,
        *,
        resumed: bool,
    ) -> None:
        self.notes = [_RESUMED] if resumed else []  # for the model, with its next result
        self.can_spawn: bool = getattr(backend, "can_spawn", False)
        self._backend = backend
        self._spec = spec
        self._sync = sync
        self._home = home
        self.pending = sync.pending
        self.is_unused = resumed  # it was resumed, and has run nothing since
        self.before_end: Callable[[], None] | None = None  # blocks; holds until the next command
        self._workspace = sync.pending.workspace
        self._project_folder: list[str] = []  # asked for at first need
        self._sandbox: Sandbox | None = None
        self._new_notebook = partial(Notebook, leaves_folder=backend.name == "bubblewrap")
        self._notebook = self._new_notebook()
        self._failures = 0
        self._is_synced = True
        self._inputs: dict[str, Path] = {}
        self._copies: list[Path] = []
        self._spool: PrivateFolder | None = None

    async def run(self, command: str, timeout: float, evidence: Evidence) -> CommandResult:
        return await self._run_once(command, lambda box: box.run(command, timeout), evidence)

    async def run_cell(self, code: str, timeout: float, evidence: Evidence) -> Cell:
        async def run(sandbox: Sandbox) -> Cell:
            evidence.has_state = True
            return await self._notebook.run(cast(SpawningSandbox, sandbox).spawn, code, timeout)

        return await self._run_once(code, run, evidence)

    async def _run_once(
        self, code: str, run: Callable[[Sandbox], Awaitable[Outcome]], evidence: Evidence
    ) -> Outcome:
        """Run a command or a cell, record what it read, and sync what it wrote."""
        sandbox = await self._open(evidence)
        self._is_synced, began = False, time.time_ns()
        try:
            result = await run(sandbox)
        except SandboxLostError as error:
            await self._lose(error, evidence)
            raise ToolError(
                "The command did not finish and was not repeated. Run it again if that is safe."
            ) from None
        evidence.exit_code = result.exit_code
        self.tell(result.notes, evidence)
        await asyncio.to_thread(self._record_reads, code, result.read, began, evidence)
        await self._sync_now(evidence)
        return result

    async def inside(self, path: str, evidence: Evidence, *, may_start: bool = True) -> str | None:
        """A path, in any spelling, relative to the project folder. None if it leads out."""
        is_unknown = path.startswith("/") and not in_project(path, self._workspace)
        if is_unknown and not self._project_folder and (may_start or self._sandbox):
            found = await self.repeatable(lambda box: box.run("pwd", _PWD_SECONDS), evidence)
            self.tell(found.notes, evidence)
            self._project_folder = found.output.splitlines()[-1:] if found.exit_code == 0 else []
        return in_project(path, self._workspace, self._project_folder)

    async def copy_of(self, pending: Pending) -> Path:
        """The sandbox's version of a file, on the host."""
        if pending.copy is None:
            if self._sandbox is None:
                raise ToolError(_REPLACED)
            copy = await self.keep(b"")
            try:
                with copy.open("wb") as file:
                    await download(self._sandbox, pending.change.path, file.write, MAX_BYTES)
            except SandboxError as error:
                raise ToolError(
                    f"{printable(pending.change.path)} cannot be fetched: {error}"
                ) from None
            pending.copy = copy
            self._copies.append(copy)
        return pending.copy

    def settle(self, applied: Sequence[Pending]) -> None:
        """The host now has these changes, and the next command will see the host's files."""
        for each in applied:
            self.pending.files.pop(each.change.path, None)
            self._inputs.pop(each.change.path, None)
            self.pending.is_outdated = True

    async def catch_up(self, evidence: Evidence) -> None:
        """Before a file is fetched, have the sandbox give up versions that the host overtook."""
        if self.pending.files:
            self.notes += await asyncio.to_thread(self.pending.drop_overtaken, evidence)
        if self.pending.is_outdated and self._sandbox:
            found = await self.repeatable(lambda box: box.run("true", _PWD_SECONDS), evidence)
            self.tell(found.notes, evidence)
        self.pending.is_outdated = False

    def _record_reads(
        self, code: str, observed: Sequence[str] | None, began_ns: int, evidence: Evidence
    ) -> None:
        """Before the sync, which may replace an output that was read. Blocks."""
        workspace, view = self._workspace, self._spec.view
        if observed is None:
            code = with_scripts(code, self._spec.mounts.get(MOUNT))
            named = files_named_in(_FROM_THE_ROOT.sub(r"\1", code), workspace)
            paths = [path for path in named if view.host_path(shown_at(path, workspace))]
        else:
            paths = [path for path in map(view.host_path, observed) if path]
        # What it read of its own version says nothing about the host's.
        own = {each.place for each in self.pending.files.values() if each.is_current}
        paths = [path for path in paths if path not in own]
        record_reads(workspace, paths, began_ns, evidence, inferred=observed is None)
        self.notes += filter(None, map(self.clash_note, paths[:_CHECKED_FOR_CLASHES]))

    def clash_note(self, path: Path) -> str | None:
        """Point from a file to a newer version that had to be saved beside it. Blocks."""
        if newer := self._home.newer_version_of(path):
            old, new = self._workspace.shown(path), self._workspace.shown(newer)
            return f"A later version of {old} was saved as {new}, since the name was taken."
        return None

    async def put(self, path: str, source: Path, evidence: Evidence) -> None:
        await self.repeatable(lambda sandbox: sandbox.write(path, source), evidence)
        if path.startswith(OUTPUTS):
            self._is_synced = False
            await self._sync_now(evidence, only_outputs=True)
            if self._sandbox is None:  # lost in between
                await self.put(path, source, evidence)
        else:
            self._inputs[path] = source
            await self._note_put(path, source, evidence)

    async def repeatable(self, work: Callable[[Sandbox], Awaitable[T]], evidence: Evidence) -> T:
        """Do something that is safe to do again in a new sandbox."""
        while True:
            sandbox = await self._open(evidence)
            try:
                return await work(sandbox)
            except SandboxLostError as error:
                await self._lose(error, evidence)

    async def keep(self, data: bytes) -> Path:
        """A private file on the host that lasts as long as the thread."""

        def save() -> Path:
            self._spool = self._spool or PrivateFolder(default_home(), "a sandbox's inputs")
            with tempfile.NamedTemporaryFile(dir=self._spool.path, delete=False) as file:
                file.write(data)
            return Path(file.name)

        return await uninterrupted(asyncio.to_thread(save))

    def tell(self, notes: Sequence[str], evidence: Evidence) -> None:
        """For both the model and the episode."""
        self.notes += notes
        evidence.warnings += notes

    async def end(self) -> Evidence:
        evidence = Evidence()
        try:
            if self._sandbox:
                await self._sync.run(self._sandbox, evidence, [], only_outputs=self._is_synced)
        except (SandboxError, OSError) as error:
            if not self._is_synced:
                evidence.warnings.append(f"{_UNSYNCED}: {error}")
        finally:
            await uninterrupted(self._release(evidence))
        return evidence

    async def _release(self, evidence: Evidence) -> None:
        if self.before_end:
            with suppress(OSError):  # the changes are then reported as left behind
                await asyncio.to_thread(self.before_end)
        try:
            await self._close()
        except (SandboxError, OSError) as error:
            evidence.warnings.append(f"The sandbox may not have ended: {error}")
        finally:
            if self._spool:
                with suppress(SandboxError):  # it is removed later, as a leak
                    await asyncio.to_thread(self._spool.remove)

    async def _sync_now(self, evidence: Evidence, *, only_outputs: bool = False) -> None:
        assert self._sandbox is not None
        self.is_unused, self.before_end = False, None
        while self._copies and not only_outputs:  # a command may have changed what they show
            self._copies.pop().unlink(missing_ok=True)
        for each in () if only_outputs else self.pending.files.values():
            each.copy = None
        try:
            await self._sync.run(self._sandbox, evidence, self.notes, only_outputs=only_outputs)
            self._is_synced = True
        except (SandboxError, OSError) as error:
            self.tell([f"{_UNSYNCED}: {error}"], evidence)
            if isinstance(error, SandboxLostError):
                await self._lose(error, evidence)

    async def _open(self, evidence: Evidence) -> Sandbox:
        while self._sandbox is None:
            try:
                self._sandbox = await self._backend.start(self._spec)
            except (SandboxError, OSError) as error:
                self._count_failure(error)
                raise ToolError(f"The sandbox could not start: {error}") from None
            try:
                await self._restore(self._sandbox, evidence)
            except SandboxLostError as error:
                await self._lose(error, evidence)
        return self._sandbox

    async def _restore(self, sandbox: Sandbox, evidence: Evidence) -> None:
        """Only inputs: a new sandbox shows the workspace and the synced outputs by itself."""
        for path, source in list(self._inputs.items()):
            try:
                await sandbox.write(path, source)
                await self._note_put(path, source, evidence)
            except SandboxLostError:
                raise
            except (SandboxError, OSError) as error:
                self.tell([f"{printable(path)} could not be restored: {error}"], evidence)

    async def _note_put(self, path: str, source: Path, evidence: Evidence) -> None:
        def note() -> None:
            if source == at_home(path, self._workspace):  # the user's own version is back
                self.pending.files.pop(path, None)
                self._inputs.pop(path, None)
                evidence.left_behind[self._workspace.relative(source)] = ""
            else:
                self._sync.put_there(path, source.stat().st_size, evidence)

        await asyncio.to_thread(note)

    async def _lose(self, error: SandboxLostError, evidence: Evidence) -> None:
        with suppress(SandboxError, OSError):
            await uninterrupted(self._close())
        self._sync.forget_sandbox()
        self._is_synced = True
        evidence.warnings.append(f"The sandbox was lost, with all that had not synced: {error}")
        self._count_failure(error)
        if _REPLACED not in self.notes:
            self.notes.append(_REPLACED)

    def _count_failure(self, error: Exception) -> None:
        self._failures += 1
        if self._failures >= MAX_FAILURES:
            raise ThreadFailure(
                f"The {self._backend.name} sandbox was lost or did not start {self._failures} "
                f"times, so the thread stopped. What had synced is kept. Last cause: {error}"
            )

    async def _close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        notebook, self._notebook = self._notebook, self._new_notebook()
        if sandbox:
            try:
                with suppress(SandboxError, OSError):  # it ends with the sandbox anyway
                    await notebook.close()
            finally:
                await sandbox.close()
