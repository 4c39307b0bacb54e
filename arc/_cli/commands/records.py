"""Commands on stored tasks and episodes: tasks, show, undo, view, export and import."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import counts, emit, emit_json, emit_result, note
from arc._cli.task_flags import StoreFlags
from arc._core.errors import ConfigError, NotFoundError
from arc._core.private_files import make_private

if TYPE_CHECKING:
    from arc import Arc
    from arc._facade.arc import Inspection
    from arc._facade.undo import UndoReport


@command
async def tasks(
    flags: StoreFlags, limit: options.Limit = 20, as_json: options.Json = False
) -> None:
    """List tasks, newest first."""
    from arc._cli import layout, pages

    async with flags.open_arc() as arc:
        found = await arc.tasks(limit=limit + 1)
        if as_json:
            emit_json(found[:limit])
        elif found:
            layout.print_lines(pages.task_list(found[:limit]))
        else:
            note(f'No tasks in scope {arc.settings.scope!r}. Start one with: arc run "..."')
        if len(found) > limit:
            note("There are older tasks. Raise --limit to list them.")


@command
async def show(
    flags: StoreFlags,
    record_id: Annotated[str, Argument(metavar="ID", help="The id of a task or an episode.")],
    as_json: options.Json = False,
    notebook: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Write the task as a new Jupyter notebook."),
    ] = None,
) -> None:
    """Show a task with its bill, or an episode with its trace."""
    if notebook and as_json:
        raise ConfigError("--notebook writes a file, so leave out --json.")
    async with flags.open_arc() as arc:
        if notebook:
            return await _save_notebook(arc, record_id, notebook)
        # Users can choose ids, so a prefix does not tell the kind.
        for show_kind in (_show_task, _show_episode):
            with suppress(NotFoundError):
                return await show_kind(arc, record_id, as_json)
        raise NotFoundError(
            f"No task or episode has the id {record_id!r} in scope {arc.settings.scope!r}. "
            "`arc tasks` lists the tasks; check --workspace, --store and --scope too."
        )


async def _save_notebook(arc: "Arc", task_id: str, file: Path) -> None:
    import asyncio

    from arc._core.private_files import private_opener
    from arc._facade.notebooks import notebook_json

    def save(text: str) -> None:
        with open(file, "x", encoding="utf-8", opener=private_opener) as opened:
            opened.write(text)

    try:
        text = await notebook_json(arc, task_id)
    except NotFoundError:
        with suppress(NotFoundError):
            owner = (await arc.episode(task_id)).task_id
            raise ConfigError(f"{task_id} is an episode. Give its task: {owner}") from None
        raise
    try:
        await asyncio.to_thread(save, text)
    except FileExistsError:
        raise ConfigError(f"{file} exists. Name another file, or remove it first.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
    emit(str(file))
    note("Run it in the workspace. Read it first: its code then runs with no sandbox.")


async def _show_task(arc: "Arc", task_id: str, as_json: bool) -> None:
    from arc._cli import layout, pages

    task = await arc.task(task_id)
    result = None if task.status == "running" else await arc.result(task_id)
    episodes = result.episodes if result else await arc.episodes(task_id)
    stages = await arc.stages(task_id)
    if as_json:
        parts = {"task_id": task.id, "episodes": episodes, "stages": stages}
        emit_json({**dict(task), **parts, **dict(result or {})})
    else:
        layout.print_lines(pages.task_page(task, episodes, result, stages))


async def _show_episode(arc: "Arc", episode_id: str, as_json: bool) -> None:
    from arc._cli import layout, pages

    episode, trace = await arc.episode(episode_id), await arc.trace(episode_id)
    if as_json:
        emit_json({**episode.model_dump(), "trace": trace})
    else:
        origin = None
        with suppress(NotFoundError):
            origin = await arc.episode(episode.reused_from) if episode.reused_from else None
        layout.print_lines(pages.episode_page(episode, trace, origin))


@command
async def undo(
    flags: StoreFlags,
    episode_id: Annotated[str, Argument(metavar="EPISODE_ID", help="As listed by `arc show`.")],
    yes: options.SkipConfirmation = False,
    as_json: options.Json = False,
) -> ExitCode:
    """Put back the files that an episode wrote.

    Those that have changed since stay as they are.
    """
    from arc._cli.stdin import confirm, has_terminal

    async with flags.open_arc() as arc:
        await _refuse_a_task(arc, flags, episode_id)
        if has_terminal() and not yes:
            plan = await arc.undo(episode_id, dry_run=True)
            question = "\n".join([f"Undo {episode_id}?", *_undo_lines(plan)])
            if (plan.restored or plan.removed) and not await confirm(question):
                note("Nothing was undone.")
                return ExitCode.FAILED
        report = await arc.undo(episode_id)
        emit_result(
            report, as_json, "\n".join(_undo_lines(report)) or "The episode changed no files."
        )
    return ExitCode.FAILED if report.refused else ExitCode.COMPLETED


async def _refuse_a_task(arc: "Arc", flags: StoreFlags, given: str) -> None:
    """Raise unless the id is an episode's or a flow's, with a hint if it is another task's."""
    try:
        await arc.episode(given)
    except NotFoundError:
        with suppress(NotFoundError):
            task = await arc.task(given)
            if task.flow:  # its id stands for its tool stages
                return
            listing = flags.command_line("show", task.id)
            raise ConfigError(f"{given} is a task. Undo one of its episodes: {listing}") from None
        raise


def _undo_lines(report: "UndoReport") -> Iterator[str]:
    restore, remove = ("Restore", "Remove") if report.dry_run else ("Restored", "Removed")
    yield from (f"{restore} {path}" for path in report.restored)
    yield from (f"{remove} {path}" for path in report.removed)
    yield from (f"Already undone: {path}" for path in report.already_undone)
    yield from (
        f"Conflict, so {each.path} stays as it is: {each.reason}" for each in report.refused
    )
    for path in report.cannot_undo:
        yield f"Cannot undo what a local command or a custom tool did to {path}"
    for name in report.custom_tools:
        yield f"Cannot undo whatever the custom tool {name} did"


@command
async def view(
    flags: StoreFlags,
    task_id: Annotated[
        str | None, Argument(metavar="TASK_ID", help="The task to show. Default: the latest.")
    ] = None,
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65_535, help="Serve on this port. Default: a free one."),
    ] = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Write the task as one read-only page."),
    ] = None,
) -> None:
    """Look at tasks, episodes and memory in a browser."""
    from arc._facade.arc import Inspection

    if html and port is not None:
        raise ConfigError("--html writes a file and serves nothing, so leave out --port.")
    async with flags.open_arc() as arc:
        source = Inspection.of(arc)
        await (
            _save_page(source, task_id, html) if html else _serve_viewer(source, task_id, port or 0)
        )


async def _save_page(source: "Inspection", task_id: str | None, file: Path) -> None:
    import asyncio

    from arc._core.private_files import private_opener
    from arc._viewer.snapshot import snapshot

    def save(page: str) -> None:
        with open(file, "w", encoding="utf-8", opener=private_opener) as opened:
            opened.write(page)

    page, shortened = await snapshot(source, task_id)
    try:
        await asyncio.to_thread(save, page)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
    emit(str(file))
    note(
        "Read it before you send it: it holds the task's traces, diffs and previews. A secret that "
        "only the run's own program knew may not be masked, unless you give it in ARC_SECRETS."
    )
    if shortened:
        note(f"To keep it small, {shortened:,} episodes have only their summary and evidence.")


async def _serve_viewer(source: "Inspection", task_id: str | None, port: int) -> None:
    import asyncio
    from urllib.parse import quote

    from arc._viewer.server import serving

    # Also finds out now, and not in the page, that the store cannot be used.
    if not await (source.arc.task(task_id) if task_id else source.arc.tasks(1)):
        note("No task is here yet. If one should be, check --workspace, --store and --scope.")
    async with serving(source, port) as address:
        emit(f"{address}#task/{quote(task_id, safe='')}" if task_id else address)
        note(f"Open this address to see scope {source.repository.scope!r}. Ctrl-C stops.")
        await asyncio.Event().wait()


@command
async def export(
    flags: StoreFlags,
    all_scopes: Annotated[bool, Option("--all-scopes", help="Export the whole store.")] = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> None:
    """Print all of a scope's records as one JSON object."""
    async with flags.open_arc() as arc:
        exported = await arc.export(flags.scope, all_scopes=all_scopes)
        _make_output_private()
        emit_json(exported)


@command
async def import_(
    flags: StoreFlags,
    file: Annotated[Path, Argument(metavar="FILE", help="What `arc export` printed; - for stdin.")],
    as_json: options.Json = False,
) -> None:
    """Add an export's records to a scope."""

    data = _read_json(file)
    async with flags.idle_arc() as arc:
        report = await arc.import_(data, flags.scope)
        summary = f"Imported: {counts(report.imported)}\nSkipped: {counts(report.skipped)}"
        emit_result(report, as_json, summary)


def _make_output_private() -> None:
    """Make a redirected stdout private. The shell usually creates it for everyone to read."""
    try:
        make_private(sys.stdout.fileno())
    except io.UnsupportedOperation:  # an in-memory stream
        pass
    except OSError as error:
        note(f"The export's file could not be made private ({error.strerror}). Use chmod 600.")


def _read_json(file: Path) -> Any:
    import json

    try:
        return json.loads(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"Nothing was imported: {file} is not the JSON that `arc export` prints ({error})."
        ) from None
