"""Starts sandboxes on Docker or Podman, gets their image, and finds those left behind."""

import asyncio
import contextlib
import json
import math
import os
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from arc._core.errors import ConfigError
from arc._core.leases import has_died, this_process
from arc._tools.cancellation import uninterrupted
from arc._tools.local.shell import describe_python, probe_command
from arc._tools.local.workspace import Workspace
from arc.sandbox._container.agent import MAX_FILE_MB
from arc.sandbox._container.engine import ENGINES, Engine, running_engines
from arc.sandbox._container.image import DEFAULT_BASE, DEFAULT_IMAGE, check_name, recipe
from arc.sandbox._container.transport import HOME, ContainerTransport
from arc.sandbox._protocol import Leak, SandboxError, SandboxSpec, SpawningSandbox
from arc.sandbox._remote.sandbox import RemoteSandbox
from arc.sandbox._trial import TrialRun
from arc.sandbox._view import WorkspaceView

_TRIAL_SECONDS = 60
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


@dataclass(frozen=True)
class _Ready:
    engine: Engine
    python: str  # as described to a model


class Container:
    """Runs commands in a container, which sees a copy of the workspace and nothing of the host.

    `image` defaults to the one that `arc sandbox build` makes, and `engine` to the first of Docker
    and Podman that has it. `memory_mb`, `cpus` and `processes` cap each container as a whole.
    At most `max_upload_mb` of the workspace is shown.
    """

    name = "container"
    can_spawn = True

    def __init__(
        self,
        *,
        image: str | None = None,
        engine: Literal["docker", "podman"] | None = None,
        network: bool = False,
        memory_mb: int = 4_096,
        cpus: float = 2,
        processes: int = 512,
        max_upload_mb: float = 2_000,
    ) -> None:
        if engine not in (None, *ENGINES):
            raise ConfigError(f"engine must be {' or '.join(ENGINES)}, not {engine!r}.")
        for option, value, least in (
            ("memory_mb", memory_mb, 32),
            ("cpus", cpus, 0.01),
            ("processes", processes, 16),
            ("max_upload_mb", max_upload_mb, 0),
        ):
            if not least <= value < math.inf:
                raise ConfigError(f"{option} must be finite and {least} or more, not {value}.")
        self._image = check_name(image or DEFAULT_IMAGE)
        self._engines = (engine,) if engine else ENGINES
        self._network = network
        self._memory_mb = int(memory_mb)
        self._cpus = min(cpus, os.cpu_count() or 1)  # Docker refuses more than there are
        self._processes = int(processes)
        self._max_upload_mb = max_upload_mb
        self._trial = TrialRun(self._check)

    async def problem(self) -> str | None:
        return await self._trial.problem()

    async def describe(self) -> str:
        python = (await self._trial.result()).python
        network = "The network is on." if self._network else "There is no network."
        return (
            f"Commands run in a Linux container, starting in {ContainerTransport.platform.project}"
            f", which shows up to {self._max_upload_mb:,g} MB of the workspace. {python}\n"
            f"{network} Limits: {self._memory_mb:,} MB of memory, {self._cpus:g} CPUs, "
            f"{self._processes:,} processes and {MAX_FILE_MB:,} MB a file. You are not root. "
            "Background jobs end with their command."
        )

    async def start(self, spec: SandboxSpec) -> SpawningSandbox:
        return await self._start((await self._trial.result()).engine, spec)

    async def leaks(self) -> list[Leak]:
        """Only an owner on this machine can be known to be gone."""
        engine, doing = (await self._trial.result()).engine, "list containers"
        listed = await engine.output(doing, "ps", "--all", "--quiet", "--filter", "label=arc.owner")
        if not (ids := listed.split()):
            return []
        # It fails if one has ended meanwhile, and still prints the others.
        found = json.loads((await engine.call("container", "inspect", *ids)).stdout or "[]")
        labels = {each["Id"][:12]: each["Config"]["Labels"] for each in found}
        return [
            Leak(container, f"{engine.name} container of task {its.get('arc.task')}")
            for container, its in labels.items()
            if has_died(its["arc.owner"])
        ]

    async def remove(self, leak: Leak) -> None:
        await (await self._trial.result()).engine.remove(leak.id)

    async def build(self, base: str | None = None) -> str:
        """Build the default image on `base`, or pull the one that `image` names. Returns its name.

        The engine's progress goes to standard error.
        """
        is_default = self._image == DEFAULT_IMAGE
        if base and not is_default:
            raise ConfigError(
                f"A base is for the default image, but container_image names {self._image}. "
                "Leave out one of them."
            )
        dockerfile = recipe(base or DEFAULT_BASE)
        engine = (await running_engines(self._engines))[0]
        with tempfile.TemporaryDirectory(prefix="arc-image-") as context:
            await asyncio.to_thread(Path(context, "Dockerfile").write_text, dockerfile)
            words = (
                ["build", "--tag", self._image, context] if is_default else ["pull", self._image]
            )
            client = await asyncio.create_subprocess_exec(
                engine.program, *words, stdout=sys.__stderr__
            )
            try:
                code = await client.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    client.terminate()
                await uninterrupted(client.wait())
        if code:
            raise SandboxError(f"{engine.name} could not {words[0]} {self._image}: see its output.")
        self._trial.reset()
        await self._trial.result()
        return self._image

    async def _check(self) -> _Ready:
        return await self._try_out(await self._engine_with_image())

    async def _engine_with_image(self) -> Engine:
        engines = await running_engines(self._engines)
        for engine in engines:
            if await engine.has_image(self._image):
                return engine
        raise SandboxError(
            f"{engines[0].name} does not have the image {self._image}. Run `arc sandbox build`."
        )

    async def _try_out(self, engine: Engine) -> _Ready:
        probe = f"command -v python && {shlex.join(probe_command('python'))}"
        with tempfile.TemporaryDirectory(prefix="arc-trial-") as empty:
            view = WorkspaceView(Workspace(Path(empty), Path("outputs"), None))
            sandbox = await self._start(engine, SandboxSpec(view, "trial", "trial"))
            try:
                result = await sandbox.run(probe, _TRIAL_SECONDS)
            finally:
                await sandbox.close()
        if result.exit_code != 0:
            raise SandboxError(
                f"Commands do not run in {self._image} ({result.output.strip()[-300:]}). An image "
                "needs Python 3.9 or later, bash, GNU coreutils, find, tar and setsid."
            )
        return _Ready(engine, describe_python(result.output.splitlines()[0], result.output))

    async def _start(self, engine: Engine, spec: SandboxSpec) -> RemoteSandbox:
        transport = ContainerTransport(engine)
        try:
            await transport.open(self._options(spec), self._image)
            sandbox = RemoteSandbox(transport, spec, round(self._max_upload_mb * 1e6))
            await sandbox.prepare()
        except BaseException:
            with contextlib.suppress(SandboxError):  # the first error says more
                await transport.close()
            raise
        return sandbox

    def _options(self, spec: SandboxSpec) -> list[str]:
        """The options of `run`, which Docker and Podman spell alike."""
        memory = f"{self._memory_mb}m"
        words = ["--cap-drop", "ALL", "--security-opt", "no-new-privileges", "--pull", "never"]
        words += ["--memory", memory, "--memory-swap", memory, "--cpus", f"{self._cpus:g}"]
        words += ["--pids-limit", str(self._processes), "--shm-size", "1g", "--stop-timeout", "0"]
        words += ["--log-driver", "none"]  # or every file that comes home would be logged
        words += ["--hostname", "sandbox", "--workdir", "/", "--no-healthcheck"]
        labels = {"owner": this_process(), "task": spec.task_id, "episode": spec.episode_id}
        words += [f"--label=arc.{name}={value}" for name, value in labels.items()]
        variables = {
            "HOME": HOME,
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "MPLBACKEND": "Agg",
            **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), math.ceil(self._cpus)),
        }
        if not self._network:
            words += ["--network", "none"]
            # Both engines pass on the user's proxy addresses, which can hold a password.
            variables |= dict.fromkeys((*_PROXIES, *map(str.upper, _PROXIES)), "")
        return words + [f"--env={name}={value}" for name, value in variables.items()]
