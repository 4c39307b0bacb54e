"""Commands that read the store."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import command
from arc._cli.output import emit_json, note
from arc._core.errors import NotFoundError

if TYPE_CHECKING:
    from arc import Arc


@command
async def tasks(
    limit: Annotated[int, Option(metavar="N", min=1, max=10**9, help="How many to list.")] = 20,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """List tasks, newest first."""
    from arc._cli import views

    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        found = await arc.tasks(limit=limit + 1)
        if as_json:
            emit_json(found[:limit])
        elif found:
            views.print_lines(views.task_list(found[:limit]))
        else:
            note(f'No tasks in scope {arc.settings.scope!r}. Start one with: arc run "..."')
        if len(found) > limit:
            note("There are older tasks. Raise --limit to list them.")


@command
async def show(
    record_id: Annotated[str, Argument(metavar="ID", help="The id of a task or an episode.")],
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Show a task with its bill, or an episode with its trace."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        # Users can choose ids, so a prefix does not tell the kind.
        for show_kind in (_show_task, _show_episode):
            with suppress(NotFoundError):
                return await show_kind(arc, record_id, as_json)
        raise NotFoundError(
            f"No task or episode has the id {record_id!r} in scope {arc.settings.scope!r}. "
            "`arc tasks` lists the tasks; check --workspace, --store and --scope too."
        )


@command
async def export(
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    all_scopes: Annotated[bool, Option("--all-scopes", help="Export the whole store.")] = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> None:
    """Print all of a scope's records as one JSON object."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        emit_json(await arc.export(scope, all_scopes=all_scopes))


async def _show_task(arc: "Arc", task_id: str, as_json: bool) -> None:
    from arc._cli import views

    task = await arc.task(task_id)
    result = None if task.status == "running" else await arc.result(task_id)
    episodes = result.episodes if result else await arc.episodes(task_id)
    stages = await arc.stages(task_id)
    if as_json:
        parts = {"task_id": task.id, "episodes": episodes, "stages": stages}
        emit_json({**dict(task), **parts, **dict(result or {})})
    else:
        views.print_lines(views.task_page(task, episodes, result, stages))


async def _show_episode(arc: "Arc", episode_id: str, as_json: bool) -> None:
    from arc._cli import views

    episode, trace = await arc.episode(episode_id), await arc.trace(episode_id)
    if as_json:
        emit_json({**episode.model_dump(), "trace": trace})
    else:
        views.print_lines(views.episode_page(episode, trace))
