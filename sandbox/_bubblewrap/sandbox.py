"""One thread's sandbox. Only its files last: each command gets new namespaces."""

import asyncio
import errno
import signal
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from arc._tools.local.names import printable
from arc._tools.local.process import run_process, why_not_started
from arc.sandbox._bubblewrap.binds import BindLayer
from arc.sandbox._bubblewrap.launcher import Launcher
from arc.sandbox._bubblewrap.layer import Layer, Mounts
from arc.sandbox._bubblewrap.overlay import OverlayLayer
from arc.sandbox._bubblewrap.private import PrivateFolder, remove_tree
from arc.sandbox._protocol import (
    MAX_OUTPUT,
    Change,
    CommandResult,
    SandboxError,
    SandboxLostError,
    SandboxSpec,
    confined,
)
from arc.sandbox._view import OUTPUTS

_CHUNK = 1 << 20

T = TypeVar("T")


class BubblewrapSandbox:
    def __init__(self, launcher: Launcher, spec: SandboxSpec, home: Path) -> None:
        self._launcher = launcher
        self._spec = spec
        self._home = home
        self._kind = OverlayLayer if launcher.has_overlay else BindLayer
        self._private: PrivateFolder | None = None
        self._closed = False
        self._command: asyncio.Task[CommandResult] | None = None
        self._turn = asyncio.Lock()  # the host must not touch the files while a command does
        self._disk = threading.Lock()  # a cancelled call's thread carries on

    async def open(self) -> None:
        await self._on_disk(self._create)

    async def run(self, command: str, timeout: float) -> CommandResult:
        async with self._turn:
            self._command = asyncio.create_task(self._run(command, timeout))
            try:
                return await self._command
            except asyncio.CancelledError:
                caller = asyncio.current_task()
                if self._closed and caller and not caller.cancelling():
                    raise SandboxLostError("The sandbox was closed during the command.") from None
                raise

    async def read(self, path: str) -> AsyncGenerator[bytes]:
        def open_file() -> BinaryIO:
            layer, inner = self._locate(path)
            try:
                return layer.open(inner)
            except OSError:
                raise FileNotFoundError(errno.ENOENT, "No such regular file", path) from None

        async with self._turn:
            file = await self._on_disk(open_file)
        with file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK):
                yield chunk

    async def write(self, path: str, source: Path) -> None:
        def copy() -> None:
            layer, inner = self._locate(path)
            try:
                layer.write(inner, source.resolve())
            except (NotADirectoryError, IsADirectoryError):
                raise SandboxError(
                    f"{printable(path)} cannot be written in the sandbox: it is a folder, or a "
                    "link or a file stands where one of its folders should be."
                ) from None

        async with self._turn:
            await self._on_disk(copy)

    async def changes(self) -> list[Change]:
        async with self._turn:
            found = await self._on_disk(
                lambda: [*self._project.changes(), *self._outputs.changes()]
            )
        return sorted(found, key=lambda change: change.path)

    async def settle(self, changes: Sequence[Change]) -> None:
        def settle_each() -> None:
            for change in changes:
                layer, inner = self._locate(change.path)
                layer.settle(inner, change)

        async with self._turn:
            await self._on_disk(settle_each)

    async def close(self) -> None:
        self._closed = True
        if self._command and self._command.cancel():
            await asyncio.wait([self._command])
        await asyncio.shield(asyncio.to_thread(self._remove))

    async def _run(self, command: str, timeout: float) -> CommandResult:
        try:
            mounts = await self._on_disk(self._prepare)
            argv = self._launcher.command(self._fixed, mounts, command)
            # No variables for bwrap itself, since commands can read those of its first process.
            outcome = await run_process(
                argv, cwd=Path("/"), env={}, timeout=timeout, max_output=MAX_OUTPUT
            )
        except (ValueError, OSError) as error:
            raise SandboxError(why_not_started(error)) from None
        finally:
            if not self._closed:
                await self._on_disk(self._record)
        notes = [note for mount in mounts for note in mount.notes]
        if outcome.exit_code == 128 + signal.SIGXFSZ:
            notes.append(f"A file reached the sandbox's limit of {self._launcher.file_mb:,} MB.")
        return CommandResult(outcome.output, outcome.exit_code, tuple(notes))

    async def _on_disk(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            with self._disk:
                if self._closed or (self._private and not self._private.path.is_dir()):
                    raise SandboxLostError("The sandbox was closed, or its folder was removed.")
                try:
                    return work()
                except FileNotFoundError:
                    raise
                except OSError as error:
                    raise SandboxError(
                        f"The sandbox could not use its files in {self._home}: {error}."
                    ) from None

        return await asyncio.to_thread(guarded)

    def _create(self) -> None:
        spec, view = self._spec, self._spec.view
        owner = f"task {spec.task_id}, episode {spec.episode_id}"
        self._private = PrivateFolder(self._home, owner)
        folder = self._folder = self._private.path
        self._fixed = self._launcher.furnish(folder, spec)
        self._project: Layer = self._kind(view, view.root, "", folder / "project")
        self._outputs: Layer = self._kind(view, view.output_dir, f"{OUTPUTS}/", folder / OUTPUTS)
        (folder / "project" / "own" / OUTPUTS).mkdir()

    def _prepare(self) -> list[Mounts]:
        if not self._launcher.has_size and any((self._folder / "tmp").iterdir()):
            remove_tree(self._folder / "tmp")
            (self._folder / "tmp").mkdir()
        project = self._launcher.project
        return [
            self._project.prepare([project]),
            self._outputs.prepare([f"{project}/{OUTPUTS}", f"/{OUTPUTS}"]),
        ]

    def _record(self) -> None:
        self._project.record()
        self._outputs.record()

    def _remove(self) -> None:
        with self._disk:
            if self._private:
                self._private.remove()

    def _locate(self, path: str) -> tuple[Layer, str]:
        path = confined(path)
        top, _, rest = path.partition("/")
        return (self._outputs, rest) if top == OUTPUTS and rest else (self._project, path)
