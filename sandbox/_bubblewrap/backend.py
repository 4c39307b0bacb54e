"""The bubblewrap backend."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from arc._core.errors import ConfigError
from arc._tools.documents.libreoffice import find_libreoffice
from arc._tools.local.shell import describe_python, probe_command
from arc._tools.local.workspace import Workspace
from arc.sandbox._bubblewrap import diagnosis
from arc.sandbox._bubblewrap.launcher import HOME, TMP_MB, Launcher
from arc.sandbox._bubblewrap.private import default_home, find_leaks, remove_leak, remove_leaks
from arc.sandbox._bubblewrap.python import find_python
from arc.sandbox._bubblewrap.sandbox import BubblewrapSandbox
from arc.sandbox._protocol import Leak, SandboxError, SandboxSpec, SpawningSandbox
from arc.sandbox._trial import TrialRun
from arc.sandbox._view import WorkspaceView

_TRIAL_SECONDS = 30


@dataclass(frozen=True)
class _Ready:
    """What a successful trial run found."""

    launcher: Launcher
    python: str  # as described to a model


class Bubblewrap:
    """Runs commands on this Linux machine, cut off from its files, variables and network.

    `python` is a virtual environment's folder or an interpreter; Arc's own by default.
    `memory_mb` caps each process and `file_mb` each file.
    """

    name = "bubblewrap"
    can_spawn = True

    def __init__(
        self,
        *,
        python: str | os.PathLike[str] | None = None,
        network: bool = False,
        memory_mb: int = 4_096,
        file_mb: int = 4_096,
        _overlay: bool = True,
        _home: Path | None = None,
    ) -> None:
        if memory_mb < 1 or file_mb < 1:
            raise ConfigError("A sandbox's memory_mb and file_mb must each be at least 1.")
        self._python = None if python is None else Path(python)
        self._network = network
        self._memory_mb = memory_mb
        self._file_mb = file_mb
        self._overlay = _overlay
        self._home = _home or default_home()
        self._trial = TrialRun(self._check)

    async def problem(self) -> str | None:
        return await self._trial.problem()

    async def describe(self) -> str:
        ready = await self._trial.result()
        launcher = ready.launcher
        network = "The network is on." if self._network else "There is no network."
        tmp = f" holds {TMP_MB:,} MB and" if launcher.has_size else ""
        return (
            f"Commands run in a Linux sandbox, starting in {launcher.project}. {ready.python}\n"
            f"{network} Limits: {self._memory_mb:,} MB of memory a process and "
            f"{self._file_mb:,} MB a file. /tmp{tmp} is emptied after each command; files in the "
            f"starting folder and in {HOME} last. The rest of the system is read-only."
        )

    async def start(self, spec: SandboxSpec) -> SpawningSandbox:
        launcher = (await self._trial.result()).launcher
        await self._remove_leaks()
        return (await self._start(launcher, spec, "true"))[0]

    async def leaks(self) -> list[Leak]:
        return await asyncio.to_thread(find_leaks, self._home)

    async def remove(self, leak: Leak) -> None:
        await asyncio.to_thread(remove_leak, self._home, leak)

    async def _remove_leaks(self) -> list[str]:
        """Remove the folders of killed runs. Returns why, for each that is still there."""
        return await asyncio.to_thread(remove_leaks, self._home)

    async def _check(self) -> _Ready:
        try:
            return await self._run_trial()
        except (OSError, subprocess.SubprocessError) as error:
            raise SandboxError(f"bubblewrap could not start: {error}.") from None

    async def _run_trial(self) -> _Ready:
        launcher = await asyncio.to_thread(self._launcher)
        probe = f"{shlex.join(probe_command('python'))} || echo failed with status $?"
        with tempfile.TemporaryDirectory(prefix="arc-trial-") as empty:
            view = WorkspaceView(Workspace(Path(empty), Path("outputs"), None))
            spec = SandboxSpec(view, "trial", "trial")
            sandbox, output = await self._start(replace(launcher, has_overlay=False), spec, probe)
            await sandbox.close()
        executable = str(launcher.python.executable)
        if "failed with status" in output:
            raise SandboxError(
                f"{executable} does not start in the sandbox ({output.strip()[-300:]}). "
                "Raise sandbox_memory_mb, or set sandbox_python to another environment."
            )
        return _Ready(launcher, describe_python(executable, output))

    def _launcher(self) -> Launcher:
        if sys.platform != "linux":
            raise SandboxError(diagnosis.NOT_LINUX)
        if not (bwrap := shutil.which("bwrap")):
            raise SandboxError(diagnosis.NOT_INSTALLED)
        options = subprocess.run([bwrap, "--help"], capture_output=True, timeout=_TRIAL_SECONDS)
        soffice = find_libreoffice()
        return Launcher(
            bwrap=str(Path(bwrap).absolute()),
            python=find_python(self._python),
            libreoffice=soffice and os.path.realpath(soffice),
            network=self._network,
            memory_mb=self._memory_mb,
            file_mb=self._file_mb,
            has_overlay=self._overlay,
            has_size=b"--size " in options.stdout,
        )

    async def _start(
        self, launcher: Launcher, spec: SandboxSpec, trial: str
    ) -> tuple[BubblewrapSandbox, str]:
        """A sandbox in which `trial` has run, and what that printed."""
        sandbox = BubblewrapSandbox(launcher, spec, self._home)
        try:
            await sandbox.open()
            result = await sandbox.run(trial, _TRIAL_SECONDS)
            if result.exit_code == 0:
                return sandbox, result.output
            raise SandboxError(await asyncio.to_thread(_explain, result.output, spec))
        except BaseException as error:
            await sandbox.close()
            # Only trying shows whether these file systems take an overlay.
            if not (launcher.has_overlay and isinstance(error, SandboxError)):
                raise
        return await self._start(replace(launcher, has_overlay=False), spec, trial)


def _explain(output: str, spec: SandboxSpec) -> str:
    for source in spec.mounts.values():
        if not source.exists():
            return f"The sandbox cannot show {source}, which does not exist."
    return diagnosis.explain(output)
