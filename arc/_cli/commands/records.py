"""Commands that read the store."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from arc._cli import options
from arc._cli.execution import command
from arc._cli.output import emit_json, note
from arc._cli.task_flags import Place
from arc._core.errors import NotFoundError

if TYPE_CHECKING:
    from arc import Arc


@command
async def tasks(place: Place, limit: options.Limit = 20, as_json: options.Json = False) -> None:
    """List tasks, newest first."""
    from arc._cli import pages

    async with place.open_arc() as arc:
        found = await arc.tasks(limit=limit + 1)
        if as_json:
            emit_json(found[:limit])
        elif found:
            pages.print_lines(pages.task_list(found[:limit]))
        else:
            note(f'No tasks in scope {arc.settings.scope!r}. Start one with: arc run "..."')
        if len(found) > limit:
            note("There are older tasks. Raise --limit to list them.")


@command
async def show(
    place: Place,
    record_id: Annotated[str, Argument(metavar="ID", help="The id of a task or an episode.")],
    as_json: options.Json = False,
) -> None:
    """Show a task with its bill, or an episode with its trace."""
    async with place.open_arc() as arc:
        # Users can choose ids, so a prefix does not tell the kind.
        for show_kind in (_show_task, _show_episode):
            with suppress(NotFoundError):
                return await show_kind(arc, record_id, as_json)
        raise NotFoundError(
            f"No task or episode has the id {record_id!r} in scope {arc.settings.scope!r}. "
            "`arc tasks` lists the tasks; check --workspace, --store and --scope too."
        )


async def _show_task(arc: "Arc", task_id: str, as_json: bool) -> None:
    from arc._cli import pages

    task = await arc.task(task_id)
    result = None if task.status == "running" else await arc.result(task_id)
    episodes = result.episodes if result else await arc.episodes(task_id)
    stages = await arc.stages(task_id)
    if as_json:
        parts = {"task_id": task.id, "episodes": episodes, "stages": stages}
        emit_json({**dict(task), **parts, **dict(result or {})})
    else:
        pages.print_lines(pages.task_page(task, episodes, result, stages))


async def _show_episode(arc: "Arc", episode_id: str, as_json: bool) -> None:
    from arc._cli import pages

    episode, trace = await arc.episode(episode_id), await arc.trace(episode_id)
    if as_json:
        emit_json({**episode.model_dump(), "trace": trace})
    else:
        pages.print_lines(pages.episode_page(episode, trace))
