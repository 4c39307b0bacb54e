"""Runs the demo: makes a workspace with copies of the tables, then holds two sessions in it."""

import asyncio
import os
import shlex
import shutil
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from arc._core.errors import ArcError, ConfigError
from arc._core.events import Event
from arc._core.records import RunResult
from arc._demo.profiler import code, counted
from arc._demo.script import PROFILE_PROMPT, REPORT, DemoModel, recall_prompt
from arc._facade.arc import Arc
from arc.testing import ScriptedServer

MAX_FILES = 100
MAX_BYTES = 20_000_000  # of one file
_HERE = Path(__file__).parent
_MAX_NAME_BYTES = 200

Watch = Callable[[AsyncGenerator[Event, None]], Awaitable[RunResult]]
_CONCURRENCY = 4  # each profiler holds its table in memory


@dataclass(frozen=True)
class RunFolder:
    """The workspace of one run, and the tables that were copied into it."""

    root: Path
    tables: list[str]  # names in data/
    skipped: list[str]  # a sentence for each file that could not be copied


def _prepare_folder(files: Sequence[Path], folder: Path) -> RunFolder:
    """Make a new run's folder, and copy the tables and the profiler into it."""
    sources = _find_tables(files or [_HERE / "samples"])
    try:
        root = _new_run_folder(folder.expanduser().resolve())
        (root / "data").mkdir()
        (root / "outputs").mkdir()
        shutil.copyfile(_HERE / "profiler.py", root / "profiler.py")
    except OSError as error:
        raise ConfigError(
            f"Cannot write the demo to {folder}: {error.strerror}. Choose another folder."
        ) from None
    workspace = RunFolder(root, [], [])
    for source, name in zip(sources, _distinct_names(sources), strict=True):
        if problem := _copy(source, root / "data" / name):
            workspace.skipped.append(f"{code(name, 255)} could not be read: {problem}")
        else:
            workspace.tables.append(name)
    return workspace


def _find_tables(paths: Sequence[Path]) -> list[Path]:
    tables: dict[Path, Path] = {}
    for path in paths:
        try:
            for table in _tables_at(path.expanduser().absolute()):
                tables.setdefault(table.resolve(), table)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(tables) > MAX_FILES:
        raise ConfigError(f"The demo takes up to {MAX_FILES} files, not {len(tables):,}.")
    return list(tables.values())


def _tables_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(
            f"There is no file or folder {path}. Give CSV files, or none for samples."
        )
    inside = (file for file in path.iterdir() if not file.name.startswith(".") and file.is_file())
    if found := sorted(file for file in inside if file.suffix.lower() == ".csv"):
        return found
    raise ConfigError(f"{path} holds no .csv files. Name the files, or another folder.")


def _new_run_folder(folder: Path) -> Path:
    """A folder that did not exist before, so that nothing is overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        try:
            (root := folder / f"run-{number}").mkdir()
        except FileExistsError:
            number += 1
        else:
            return root


def _distinct_names(sources: list[Path]) -> list[str]:
    """Files that share a name get their folder's name in front, and then a number."""
    uses = Counter(source.name.casefold() for source in sources)
    names: dict[str, str] = {}
    for source in sources:
        shared = uses[source.name.casefold()] > 1
        name = " ".join((f"{source.parent.name}-{source.name}" if shared else source.name).split())
        name = "".join(char if char.isprintable() else "_" for char in name) or "table"
        name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
        options = (f"{number}-{name}" if number > 1 else name for number in count(1))
        free = next(option for option in options if option.casefold() not in names)
        names[free.casefold()] = free
    return list(names.values())


def _copy(source: Path, target: Path) -> str | None:
    """Copy a table, or say what prevents it."""
    try:
        if source.stat().st_size > MAX_BYTES:
            return f"it is over {MAX_BYTES // 10**6} MB. Profile a part of it."
        shutil.copyfile(source, target)
    except OSError as error:
        return f"{error.strerror}."
    return None


class DemoResult(BaseModel):
    """The report, the run that wrote it, and the run that recalled it."""

    report: Path
    first: RunResult
    second: RunResult
    scripted: Literal[True] = True


async def run_demo(
    files: Sequence[Path], folder: Path, watch: Watch, say: Callable[[str], None]
) -> DemoResult:
    """Profile `files` in a new workspace under `folder`, then recall a finding."""
    workspace = await asyncio.to_thread(_prepare_folder, files, folder)
    if not workspace.tables:
        raise ArcError("\n".join(workspace.skipped))
    say(
        "The model in this demo is scripted, so it needs no key or network, and its costs are "
        "arithmetic on scripted token counts. The threads, tools and memory are real."
    )
    model = DemoModel(workspace.tables, workspace.skipped)
    with _without_user_settings(), ScriptedServer(model, record=False) as server:
        say(f"Session 1: profile {counted(len(workspace.tables), 'table')} and write a report.")
        async with _open(workspace, server) as arc:
            say(f"Sandbox: {await arc.sandbox_status()}")
            first = _completed(await watch(arc.stream(PROFILE_PROMPT, session_id="profile")))
            rerun = await _rerun(arc, first)
        question = recall_prompt(_first_profiled(workspace, first))
        say(first.text)
        say(_traced_figure(first))
        say(rerun)
        say("The episodes are now consolidated into a memo and long-term memory.")
        say(f"Session 2 starts with no history and asks: {question}")
        async with _open(workspace, server) as arc:
            second = _completed(await watch(arc.stream(question, session_id="recall")))
    say(second.text)
    say(f"See both tasks and their memory with: {_view_command(workspace.root)}")
    return DemoResult(report=workspace.root / REPORT, first=first, second=second)


def _traced_figure(result: RunResult) -> str:
    """The longest figure in a thread's report that Arc has traced, and its source."""
    observed = [f for e in result.episodes for f in e.figures if f.status == "observed" and f.line]
    if not (figure := max(observed, key=lambda each: len(each.text), default=None)):
        return "The threads reported no figure to trace."
    return (
        f"Each figure is traced, with no model. {figure.text} was observed in line {figure.line} "
        f"of a {figure.tool} call of {figure.episode_id}: {figure.excerpt}"
    )


async def _rerun(arc: Arc, result: RunResult) -> str:
    if not any(episode.sandbox for episode in result.episodes):
        return "With a sandbox, `arc rerun` would now run this code again with no model."
    report = await arc.rerun(result.task_id)
    same = sum(each.outcome == "same" for each in report.artifacts)
    return (
        f"`arc rerun {result.task_id}` ran {counted(report.steps_run, 'step')} again with no "
        f"model: {same} of {counted(len(report.artifacts), 'file')} came out the same."
    )


def _open(workspace: RunFolder, server: ScriptedServer) -> Arc:
    return Arc(
        workspace=workspace.root,
        api_key="scripted-key",
        base_url=server.url,
        permissions="allow",
        policy="rules",
        index="text",
        instructions=False,
        mcp_servers=None,
        max_concurrency=_CONCURRENCY,
    )


def _view_command(root: Path) -> str:
    words = ["arc", "view", "--workspace", str(root)]
    # The demo ignores these variables, but the viewer would follow them.
    for name, used in (("store", ".arc"), ("scope", "default")):
        words += [f"--{name}", used] if f"ARC_{name.upper()}" in os.environ else []
    return shlex.join(words)


def _completed(result: RunResult) -> RunResult:
    if result.status != "completed":
        raise ArcError(f"The demo stopped: {result.error or result.status}")
    return result


def _first_profiled(workspace: RunFolder, result: RunResult) -> str:
    """The first table whose profiler succeeded. Raises ArcError if none did."""
    profiled = list(zip(workspace.tables, result.episodes, strict=False))
    for table, episode in profiled:
        if [call.exit_code for call in episode.tool_calls] == [0]:
            return table
    raise ArcError("\n".join([*workspace.skipped, *(episode.summary for _, episode in profiled)]))


@contextmanager
def _without_user_settings() -> Iterator[None]:
    """Hide the environment variables that would redirect the demo.

    Keyword settings are not enough, since a mistyped `ARC_*` variable is an error anyway.
    """
    hidden = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith(("ARC_", "ANTHROPIC_")) or name.lower().endswith("_proxy")
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
