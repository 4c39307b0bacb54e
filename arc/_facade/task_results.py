"""A batch's rows, a task's code and the files behind them, as the viewer reads them."""

from collections.abc import Sequence

from arc._core.errors import ConfigError
from arc._core.records import Episode, MapRow, Task, ThreadBatch
from arc._core.repository import Repository
from arc._core.settings import load_settings
from arc._facade.arc import Arc
from arc._facade.export import with_prompt_secrets
from arc._runtime.batches.results import episodes_behind, rows_of
from arc._runtime.kept_code.steps import Placed, steps_of_task
from arc._tools.local.read_tool import ReadTool
from arc._tools.rules import decide
from arc._tools.secrets import Masker


async def rows_at(
    repository: Repository, batch: ThreadBatch, positions: Sequence[int]
) -> dict[int, tuple[MapRow, Episode | None]]:
    """The rows of those items that have ended, each with the episode that gave its output."""
    lists = {"items": batch.items, "episode_ids": batch.episode_ids, "places": batch.places}
    part = batch.model_copy(
        update={name: [every[at] for at in positions] for name, every in lists.items() if every}
    )
    episodes = await episodes_behind(part, repository)
    ended = [at for at in positions if batch.episode_ids[at] in episodes]
    rows = zip(ended, rows_of(part, episodes), strict=True)
    return {at: (row, episodes.get(row.episode_id)) for at, row in rows}


async def read_refusal(arc: Arc, task_id: str, path: str) -> str | None:
    """Why today's permission rules keep this task's caller from a file, if they do."""
    settings, task = arc.settings, await arc._repository.lenient.tasks.get(task_id)
    try:
        if not arc._runs_tasks:  # it was opened without the workspace's rules
            settings = load_settings({"workspace": settings.workspace}, runs_tasks=True)
        decision = await decide(settings, ReadTool.read, {"path": path}, task and task.caller)
    except ConfigError as error:
        return f"The permission rules could not be loaded. {error}"
    except Exception:  # a rule that raises denies
        decision = "deny"
    return "A permission rule forbids reading this file." if decision == "deny" else None


async def masked_steps(repository: Repository, task: Task, masker: Masker) -> list[Placed]:
    """All of a task's steps in order, without the secrets that stood in its prompt."""
    masker = await with_prompt_secrets(masker, repository, [task])
    return [
        (episode, step.model_copy(update={"input": masker.mask_json(step.input)}))
        for episode, step in await steps_of_task(repository, task)
    ]
