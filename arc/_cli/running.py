"""Running one task from the command line, and reporting how it stopped."""

from asyncio import CancelledError
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from arc import Arc, RunResult
from arc._cli.display import Display
from arc._cli.execution import ExitCode
from arc._cli.layout import print_lines
from arc._cli.map_arguments import MapArguments
from arc._cli.output import count, emit, emit_json, note
from arc._cli.rows import cells_to_check, row_table
from arc._cli.stdin import has_terminal
from arc._cli.task_flags import TaskFlags, how_to_continue
from arc._core.errors import ArcError, ConfigError, NotFoundError
from arc._core.events import Done
from arc._core.figures import figures_of, unverified_figures


@asynccontextmanager
async def interactive_arc(
    flags: TaskFlags, display: Display, quiet: bool = False, replay: Path | None = None
) -> AsyncIterator[Arc]:
    """Open an Arc that asks its questions on the terminal, if there is one."""
    ask_user = display.ask if has_terminal() else None
    async with flags.open_arc(tell_user=display.say, ask_user=ask_user, replay=replay) as arc:
        if arc.settings.sandbox == "auto" and not quiet:
            note(f"Sandbox: {await arc.sandbox_status()}")
        yield arc


async def run_task(
    flags: TaskFlags,
    prompt: str | None,
    *,
    task_id: str | None,
    session_id: str | None = None,
    as_json: bool,
    events: bool,
    replay: Path | None = None,
    mapping: MapArguments | None = None,
    **inputs: Any,
) -> ExitCode:
    """Run a task with a display, and print its result. With no prompt, continue `task_id`."""
    if as_json and events:
        raise ConfigError("Give --json or --events, not both.")
    display = Display(on_event=emit_json if events else None)
    resumes = prompt is None and not inputs and replay is None  # so it has a sandbox already
    async with interactive_arc(flags, display, quiet=events or resumes, replay=replay) as arc:
        try:
            inputs |= {"session_id": session_id, "task_id": task_id, "budget_usd": flags.budget}
            if mapping:
                inputs["map"] = mapping.options(arc.settings.workspace)
            mode = "map" if mapping else "direct" if inputs.get("direct") else None
            mode = await _stored_mode(arc, flags, task_id) or mode
            is_repeat = not resumes and await _has_ended(arc, task_id)
            result = await display.watch(arc.stream(prompt, **inputs), mode)
        except CancelledError:
            stopped = await report_interruption(arc, flags, display.progress.task_id or task_id)
            if stopped and (as_json or events):
                emit_json(stopped if as_json else Done(task_id=stopped.task_id, result=stopped))
            raise
        if is_repeat:
            note(
                f"Nothing was run: the task {task_id} had already ended, and this is its stored "
                "result. To do the work again, give --task another name, or leave it out."
            )
        # Closing waits for consolidation; the answer should not.
        if as_json:
            emit_json(result)
        elif not events:
            if mode == "map":
                _print_rows(result)
            print_answer(result)
        if as_json:
            _name_unverified(result)
        await explain_stop(arc, flags, result)
    has_failed_row = mode == "map" and any(row.status != "completed" for row in result.rows)
    is_partial = result.status == "completed" and has_failed_row
    return ExitCode.FAILED if is_partial else ExitCode.of(result.status)


async def _stored_mode(arc: Arc, flags: TaskFlags, task_id: str | None) -> str | None:
    """The mode of the task that is being continued, if there is one."""
    with suppress(NotFoundError):
        if task_id and (task := await arc.task(task_id)).mode:
            if flags.model not in (None, task.tier, task.model):
                note(f"This task keeps the model that it began with, {task.model}.")
            return task.mode
    return None


async def _has_ended(arc: Arc, task_id: str | None) -> bool:
    with suppress(NotFoundError):
        return bool(task_id and (await arc.task(task_id)).status not in ("running", "paused"))
    return False


def _print_rows(result: RunResult) -> None:
    """Print what a map's digest lacks: the cells to check and, unless a file has them, the rows."""
    if result.status == "paused":
        note(f"{count(len(result.rows), 'item')} ended, and will not be sent again.")
        return
    of_threads = {artifact.path for episode in result.episodes for artifact in episode.artifacts}
    is_written = any(artifact.path not in of_threads for artifact in result.artifacts)
    is_empty = all(row.output is None for row in result.rows)
    lines = [] if is_written or is_empty else list(row_table(result.rows))
    lines += cells_to_check(result.rows)
    if lines:
        print_lines([*(lines[1:] if lines[0] == "" else lines), ""])


def print_answer(result: RunResult) -> None:
    for artifact in result.artifacts:
        kept = result.replaced.get(artifact.path)
        note(
            f"Artifact: {artifact.path}" + (f" (the one it replaced is at {kept})" if kept else "")
        )
    if result.text:
        emit(result.text)
    _name_unverified(result)


def _name_unverified(result: RunResult) -> None:
    if named := unverified_figures(figures_of(result.figures, result.episodes, result.artifacts)):
        note(f"Unverified figures, not traced to any tool output: {'; '.join(named)}")


async def explain_stop(arc: Arc, flags: TaskFlags, result: RunResult) -> None:
    """Print a result's warnings and error, and how to continue it if it has paused."""
    for warning in result.warnings:
        note(f"Warning: {warning}")
    is_paused = result.status == "paused"
    if result.error:
        note(f"{'Paused' if is_paused else 'Error'}: {result.error}")
    if is_paused:
        note(await how_to_continue(arc, flags, result.task_id))


async def report_interruption(arc: Arc, flags: TaskFlags, task_id: str | None) -> RunResult | None:
    """Report a Ctrl-C. Returns the result so far, or None if the task had not begun."""
    with suppress(ArcError):
        if task_id and (result := await arc.result(task_id)):
            note("Interrupted. The work so far is stored.")
            await explain_stop(arc, flags, result)
            return result
    note("Interrupted.")
    return None
