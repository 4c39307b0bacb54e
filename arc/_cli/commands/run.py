"""Commands that run a task."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit, emit_json, note
from arc._core.errors import ArcError, ConfigError

if TYPE_CHECKING:
    from arc import Arc, RunResult

_MAX_PROMPT_BYTES = 8_000_000


@command
async def run(
    prompt: Annotated[str, Argument(metavar="PROMPT", help="What to do, or - to read stdin.")],
    workspace: options.Workspace = None,
    store: options.Store = None,
    session: options.Session = None,
    task: options.TaskId = None,
    scope: options.Scope = None,
    model: options.Model = None,
    thread_model: options.ThreadModel = None,
    concurrency: options.Concurrency = None,
    sandbox: options.Sandbox = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
    events: options.Events = False,
) -> ExitCode:
    """Run a task and print its answer."""
    from asyncio import CancelledError

    from arc._cli.display import Display

    if as_json and events:
        raise ConfigError("Give --json or --events, not both.")
    if prompt == "-":
        prompt = _read_prompt()
    display = Display(on_event=emit_json if events else None)
    async with options.open_arc(
        workspace=workspace,
        store=store,
        scope=scope,
        model=model,
        thread_model=thread_model,
        max_concurrency=concurrency,
        sandbox=sandbox,
        permissions="allow" if yes else None,
        tell_user=display.say,
        ask_user=display.ask if sys.stdin and sys.stdin.isatty() else None,
    ) as arc:
        if arc.settings.sandbox == "auto" and not events:
            note(await arc.sandbox_status())
        try:
            result = await display.watch(arc.stream(prompt, session_id=session, task_id=task))
        except CancelledError:
            await _report_interruption(arc, display.progress.task_id, as_json, events)
            raise
        # Closing waits for consolidation; the answer should not.
        _report(result, as_json, events)
    return ExitCode.of(result.status)


def _read_prompt() -> str:
    data = sys.stdin.buffer.read(_MAX_PROMPT_BYTES + 1) if sys.stdin else b""
    if len(data) > _MAX_PROMPT_BYTES:
        raise ConfigError(
            f"The prompt on stdin is over {_MAX_PROMPT_BYTES:,} bytes. "
            "Put the data in a file in the workspace, and name that file in the prompt."
        )
    try:
        # Guessing the encoding garbles short texts, and a garbled prompt is still paid for.
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise ConfigError("The prompt on stdin is not UTF-8 text. Save it as UTF-8.") from None


def _report(result: "RunResult", as_json: bool, events: bool) -> None:
    if result.error:
        note(f"{'Paused' if result.status == 'paused' else 'Error'}: {result.error}")
    if as_json:
        emit_json(result)
    elif not events:
        for artifact in result.artifacts:
            note(f"Artifact: {artifact.path}")
        if result.text:
            emit(result.text)


async def _report_interruption(arc: "Arc", task_id: str, as_json: bool, events: bool) -> None:
    from shlex import quote

    from arc._core.events import Done

    if not task_id:
        return
    note(f"Interrupted. The work so far is stored: arc show {quote(task_id)}")
    if as_json or events:
        with suppress(ArcError):
            result = await arc.result(task_id)
            emit_json(result if as_json else Done(task_id=task_id, result=result))
