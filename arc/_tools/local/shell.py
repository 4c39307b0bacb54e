"""Bash and Python on this machine, and how a thread's first message describes them."""

import asyncio
import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated

from pydantic import Field

from arc._core.errors import ToolError
from arc._core.settings import Settings, provider_keys
from arc._core.time_zone import TimeZone
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.documents.libreoffice import find_libreoffice, remove_profile
from arc._tools.episode_scripts import MOUNT, with_scripts
from arc._tools.local.changes import watch_changes
from arc._tools.local.command_reads import files_named_in, record_reads
from arc._tools.local.process import ProcessResult, run_process, why_not_started
from arc._tools.local.workspace import Workspace
from arc._tools.python.host import HostProcess
from arc._tools.python.notebook import Notebook, check_code
from arc._tools.secrets import MIN_FOUND_LENGTH, Masker, contains_mask
from arc._tools.tool import ToolResponse, tool

_PROVIDER_KEYS = frozenset(
    {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"}
    | {"ANTHROPIC_FOUNDRY_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "OPENAI_API_KEY", "E2B_API_KEY"}
    | {"ARC_API_KEY", "ARC_SECRETS", "OPENAI_ADMIN_KEY", "OPENAI_CUSTOM_HEADERS"}
)
Timeout = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_LIBRARIES = (
    *("pandas", "polars", "numpy", "scipy", "sklearn", "statsmodels", "duckdb", "pyarrow"),
    *("matplotlib", "seaborn", "plotly", "PIL", "openpyxl", "xlrd", "xlsxwriter", "docx", "pptx"),
    *("pypdf", "pdfplumber", "fitz", "reportlab", "bs4", "lxml", "yaml", "requests"),
    *("tabulate", "jinja2"),
)
_PROGRAMS = ("soffice", "pandoc", "pdftotext", "tesseract", "sqlite3", "jq", "ffmpeg", "Rscript")
_PROBE = (
    "import sys; sys.path = [p for p in sys.path if p]\n"  # a folder of data is not a library
    "from importlib.util import find_spec\n"
    "from shutil import which\n"
    f"programs = filter(which, {_PROGRAMS})\n"
    "print(sys.version.split()[0], *programs, *filter(find_spec, sys.argv[1:]))"
)
_DESCRIBED = re.compile(r"`python` is (.+), version (\d+\.\d+)\S*\.\n(?s:(.*))")
_WITH_LIBREOFFICE = (
    "LibreOffice is installed: `soffice --headless --convert-to pdf --outdir FOLDER FILE`."
)
_WITHOUT_LIBREOFFICE = (
    "LibreOffice is not installed, so commands cannot convert Office files to PDF or "
    "recalculate a workbook."
)


def check_command(command: str) -> None:
    """Raise ToolError if the command holds a mask in place of a secret."""
    if contains_mask(command):
        raise ToolError(
            "The command contains a mask, which is not the secret itself and would damage "
            "any file it reached. Have the command read the value from its file or variable."
        )


def command_result(output: str, exit_code: int | None, timeout: float) -> ToolResponse:
    """How every Bash tool words a result. `exit_code` is None after a timeout."""
    status = (
        f"[The command timed out after {timeout:g} s and was killed.]"
        if exit_code is None
        else f"[exit code {exit_code}]"
    )
    return ToolResponse(output, is_error=exit_code != 0, footer=status)


@dataclass(frozen=True)
class PythonFacts:
    """What the probe found."""

    python: str  # its folder and minor version, which `python` and `python3` share
    libraries: list[str]
    programs: list[str]


class Shell:
    """Runs commands in the workspace on this machine, without Arc's own credentials."""

    def __init__(self, workspace: Workspace, settings: Settings, masker: Masker) -> None:
        self._workspace = workspace
        self._timeout = settings.command_timeout
        self._environment = _environment(settings, masker)
        self._time_zone = TimeZone.local()
        self._bash = shutil.which("bash") or "/bin/sh"
        self._python = shutil.which("python", path=self._environment["PATH"])
        self._prelude = ""
        if not self._python:
            # Arc's interpreter goes by another name. On one line, so line numbers stay true.
            self._python = sys.executable
            self._prelude = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; '
        self._description: asyncio.Task[str] | None = None

    @tool(name="Bash", needs_approval=True)
    async def bash(
        self,
        context: ToolContext,
        command: str,
        timeout: Timeout | None = None,
    ) -> ToolResponse:
        """Run a bash command in the workspace; returns its output and exit code.

        Each call is a new shell with no input: `cd` and variables do not carry over, and
        background processes are killed when it ends. `timeout` is in seconds. Long output is
        cut, so print only what you need.
        """
        check_command(command)
        timeout = timeout or self._timeout
        async with self.observing(command, context):
            argv = [self._bash, "-c", self._prelude + command]
            outcome = await self._run(argv, timeout, context.thread)
            context.evidence.exit_code = outcome.exit_code
        return command_result(outcome.output, outcome.exit_code, timeout)

    @asynccontextmanager
    async def observing(self, code: str, context: ToolContext) -> AsyncIterator[None]:
        """Record what code reads and changes. Reads come first, since it can change those files."""
        if scripts := context.thread._mounts.get(MOUNT):
            code = await asyncio.to_thread(with_scripts, code, scripts)
        named, now = files_named_in(code, self._workspace), time.time_ns()
        await asyncio.to_thread(
            record_reads, self._workspace, named, now, context.evidence, inferred=True
        )
        async with watch_changes(self._workspace, context, f"{code}\n{context.thread.action}"):
            yield

    async def spawn(self, thread: ThreadContext, arguments: Sequence[str]) -> HostProcess:
        """Start the Python that commands get, as a command would be started."""
        resources = ExitStack()
        env = self._variables(thread, resources.enter_context(_own_libreoffice_profile()))
        try:
            argv = [str(self._python), *arguments]
            return HostProcess(argv, self._workspace.root, env, resources)
        except OSError as error:
            raise ToolError(f"Python could not start: {error}.") from None

    async def describe_environment(self) -> str:
        """What a model needs to know to write a command that works the first time."""
        known = self._description
        if known is None or known.cancelled():
            known = self._description = asyncio.create_task(self._describe())
        return known.result() if known.done() else await asyncio.shield(known)

    async def facts(self) -> PythonFacts | None:
        """The probe's findings, with no new process if commands get Arc's own Python."""
        own = await asyncio.to_thread(self._own_facts)
        return own or facts_in(await self.describe_environment())

    def _own_facts(self) -> PythonFacts | None:
        python, own = Path(str(self._python)), Path(sys.executable)
        if python.parent != own.parent or python.resolve() != own.resolve():
            return None
        path = sys.path[0 if sys.flags.safe_path else 1 :]  # less the folder of Arc's script
        found = [name for name in _PROGRAMS if shutil.which(name, path=self._environment["PATH"])]
        found += (name for name in _LIBRARIES if PathFinder.find_spec(name, path))
        output = " ".join([platform.python_version(), *found])
        return facts_in(describe_python(str(self._python), output))

    async def ask_python(self, arguments: Sequence[str]) -> str:
        """What `python` prints for Arc's own question. Added packages are not on its path."""
        return (await self._run([str(self._python), *arguments], timeout=60)).output

    async def _describe(self) -> str:
        system = f"Commands run on {platform.system().replace('Darwin', 'macOS')}."
        python, found = str(self._python), None
        with suppress(ToolError):
            probe = await self._run(probe_command(python), timeout=10)
            found = probe.output if probe.exit_code == 0 else None
        return f"{system} {describe_python(python, found)}"

    async def _run(
        self, argv: list[str], timeout: float, thread: ThreadContext | None = None
    ) -> ProcessResult:
        try:
            with _own_libreoffice_profile() as profile:
                env = self._variables(thread, profile)
                return await run_process(argv, cwd=self._workspace.root, env=env, timeout=timeout)
        except (ValueError, OSError) as error:
            raise ToolError(why_not_started(error)) from None

    def _variables(self, thread: ThreadContext | None, profile: str) -> dict[str, str]:
        env = {"UserInstallation": profile, **self._environment}
        if thread and thread._time_zone != self._time_zone:  # ours may have rules but no name
            env["TZ"] = thread._time_zone.variable
        if thread and thread._packages:
            folders = (str(thread._packages), env.get("PYTHONPATH"))
            env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return env


@dataclass
class PythonTool:
    """One thread's Python on this machine."""

    shell: Shell
    notebook: Notebook
    timeout: float

    @tool(name="Python", needs_approval=True)
    async def python(
        self, context: ToolContext, code: str, timeout: Timeout | None = None
    ) -> ToolResponse:
        """Run Python as a notebook cell: variables last for this thread. Shows prints, the last expression and figures. timeout is in seconds."""  # noqa: E501
        check_code(code)
        spawn = partial(self.shell.spawn, context.thread)
        context.evidence.has_state = True
        async with self.shell.observing(code, context):
            cell = await self.notebook.run(spawn, code, timeout or self.timeout)
            context.evidence.exit_code = cell.exit_code
        return cell.response


@contextmanager
def _own_libreoffice_profile() -> Iterator[str]:
    """The address of a profile for one command, which LibreOffice creates if it is run.

    Of two that share a profile, such as two threads' or a thread's and the user's, one may exit
    without converting anything.
    """
    profile = Path(tempfile.gettempdir()).resolve() / f"arc-libreoffice-{uuid.uuid4().hex}"
    try:
        yield profile.as_uri()
    finally:
        if profile.exists():
            remove_profile(profile)


def _environment(settings: Settings, masker: Masker) -> dict[str, str]:
    """The user's variables, less Arc's own credentials under whatever name."""
    keys = [*provider_keys(settings), *map(os.environ.get, _PROVIDER_KEYS)]
    named = {getattr(entry, "api_key_env", None) for entry in settings.providers.values()}
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _PROVIDER_KEYS
        and name not in named
        and not (len(value) >= MIN_FOUND_LENGTH and value in keys)
        and not (name.startswith(("ARC_", "ANTHROPIC_")) and masker.mask(value) != value)
    }
    path, own = environment.get("PATH", os.defpath), str(Path(sys.executable).parent)
    if sys.prefix != sys.base_prefix:
        path = own + os.pathsep + path
    elif not shutil.which("python", path=path):
        path += os.pathsep + own
    if (soffice := find_libreoffice()) and not shutil.which("soffice", path=path):
        path += os.pathsep + str(Path(soffice).parent)
    # Unbuffered, so that output keeps its order and survives a timeout. No plot opens a window.
    return {**environment, "PATH": path, "PYTHONUNBUFFERED": "1", "MPLBACKEND": "Agg"}


def probe_command(python: str) -> list[str]:
    """A command that prints this Python's version, and the common programs and libraries there."""
    return [python, "-c", _PROBE, *_LIBRARIES]


def describe_python(python: str, output: str | None) -> str:
    """Describe a Python and the programs to a model. `output` is None if the probe failed."""
    if not output or not output.strip():
        return f"`python` ({python}) does not start."
    version, *found = output.strip().splitlines()[-1].split()
    libreoffice = _WITH_LIBREOFFICE if "soffice" in found else _WITHOUT_LIBREOFFICE
    libraries = ", ".join(name for name in found if name in _LIBRARIES)
    others = ", ".join(name for name in found if name in _PROGRAMS and name != "soffice")
    return (
        f"`python` is {python}, version {version}.\n"
        f"Its data and document libraries: {libraries or 'none of the common ones'}.\n"
        + (f"Other programs: {others}. " if others else "")
        + libreoffice
    )


def facts_in(description: str) -> PythonFacts | None:
    """Read back what `describe_python` wrote, since text is all that a backend gives."""
    if not (found := _DESCRIBED.search(description)):
        return None
    python, version, rest = found.groups()
    lists = re.findall(r"(?:document libraries|Other programs): ([\w, ]+)\.", rest)
    names = ["soffice"] * (_WITH_LIBREOFFICE in rest) + ", ".join(lists).split(", ")
    return PythonFacts(
        f"{Path(python).parent} {version}",
        [name for name in names if name in _LIBRARIES],
        [name for name in names if name in _PROGRAMS],
    )
