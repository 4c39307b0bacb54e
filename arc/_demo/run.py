"""The demo's two sessions."""

import asyncio
import os
import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from arc._core.errors import ArcError
from arc._core.events import Event
from arc._core.records import RunResult
from arc._demo.profiler.markdown import counted
from arc._demo.script import PROFILE_PROMPT, REPORT, DemoModel, recall_prompt
from arc._demo.workspace import RunFolder, prepare
from arc._facade.arc import Arc
from arc.testing import ScriptedServer

Watch = Callable[[AsyncGenerator[Event, None]], Awaitable[RunResult]]
_CONCURRENCY = 4  # each profiler holds its table in memory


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
    workspace = await asyncio.to_thread(prepare, files, folder)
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
        question = recall_prompt(_first_profiled(workspace, first))
        say(first.text)
        say("The episodes are now consolidated into a memo and long-term memory.")
        say(f"Session 2 starts with no history and asks: {question}")
        async with _open(workspace, server) as arc:
            second = _completed(await watch(arc.stream(question, session_id="recall")))
    say(second.text)
    say(f"See both tasks and their memory with: {_view_command(workspace.root)}")
    return DemoResult(report=workspace.root / REPORT, first=first, second=second)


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
    profiled = list(zip(workspace.tables, result.episodes, strict=False))
    for table, episode in profiled:
        if [call.exit_code for call in episode.tool_calls] == [0]:
            return table
    raise ArcError("\n".join([*workspace.skipped, *(episode.summary for _, episode in profiled)]))


@contextmanager
def _without_user_settings() -> Iterator[None]:
    """Hide the variables that would redirect the demo. Keywords cannot outvote a mistyped one."""
    hidden = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith(("ARC_", "ANTHROPIC_", "PYTHONSAFEPATH"))
        or name.lower().endswith("_proxy")
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
