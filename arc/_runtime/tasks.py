"""A task's record: making or finding it for an attempt, and reading its result back."""

import asyncio
from collections.abc import Iterable

from pydantic_core import to_jsonable_python

from arc._core.errors import ArcError, ConfigError, NotFoundError, StoreError
from arc._core.evidence import UNAPPLIED
from arc._core.leases import is_held, task_lease
from arc._core.records import Episode, RunResult, Task
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._core.text import derived_id, new_id
from arc._core.time_zone import TimeZone
from arc._core.trust import signed
from arc._runtime.batches.results import episodes_behind, estimate_of, rows_of
from arc._runtime.messages import left_behind_warnings
from arc._runtime.resuming import budget_of, settings_to_keep
from arc._runtime.runtime import Runtime, TaskRequest

UNFINISHED = ("running", "paused")


async def new_or_stored_task(runtime: Runtime, request: TaskRequest) -> Task:
    """The task that a request means. Raises ConfigError if it contradicts the stored one."""
    scope = runtime.repository.scope
    prompt_hash = request.prompt and derived_id("prompt", request.prompt)
    metadata = runtime.masker.mask_json(request.metadata)
    task = await runtime.repository.tasks.get(request.task_id)
    if task is None:
        if request.prompt is None and request.flow is None:
            raise NotFoundError(f"There is no task {request.task_id!r} in scope {scope!r}.")
        task = Task(
            id=request.task_id,
            scope=scope,
            session_id=request.session_id or new_id("session"),
            prompt=runtime.masker.mask(request.prompt or ""),
            metadata=metadata or {},
            prompt_hash=prompt_hash or "",
            time_zone=TimeZone.local(),
            mode="map" if request.map else "direct" if request.direct else None,
            typed=request.output_type is not None,
            caller=runtime.masker.mask_json(to_jsonable_python(request.caller, fallback=_unkept)),
            attempt=0,
        )
    if prompt_hash not in (None, task.prompt_hash) or request.session_id not in (
        None,
        task.session_id,
    ):
        raise ConfigError(f"The task {task.id} has another prompt or session: use a new id.")
    if metadata not in (None, task.metadata):
        raise ConfigError(f"The task {task.id} has other metadata: use a new id.")
    return _as_it_will_run(runtime, request, task) if task.status in UNFINISHED else task


def _as_it_will_run(runtime: Runtime, request: TaskRequest, task: Task) -> Task:
    """The task with the model, budget and settings of this attempt."""
    settings, is_own = runtime.settings, task.attempt == 0 or runtime.is_own(task)
    choice = runtime.models.resolve(request.model or _model_of(task, settings))
    task = budget_of(task, request.budget_usd, settings, is_own)
    if task.budget_usd:
        runtime.models.check_prices(choice.tier, settings.thread_model)
    kept = settings_to_keep(settings, runtime.sandbox, runtime.workspace.store_folder)
    changes = {"model": choice.model, "tier": choice.tier, "settings": kept}
    task = task.model_copy(update={**changes, "workspace": str(settings.workspace)})
    # Signing would vouch for a caller that someone else stored.
    return signed(task) if is_own or task.caller is None else task


def _model_of(task: Task, settings: Settings) -> str:
    """The orchestrator's or, for a task that has none, that of its threads."""
    is_named = "model" in settings._keywords
    if task.mode is None:
        return settings.model if is_named or not task.tier else task.tier
    if task.mode == "map":
        return task.tier or "fast"
    has_no_other = is_named and "thread_model" not in settings._keywords
    return task.tier or (settings.model if has_no_other else settings.thread_model)


def _unkept(_: object) -> None:
    """Leave out a caller's live objects, such as a connection."""


async def as_it_stands(repository: Repository, task: Task) -> Task:
    """The task, shown as paused if it is stored as running but its process has died."""
    lease = task_lease(task.id)
    if task.status != "running" or await is_held(repository.store, repository.scope, lease):
        return task
    return _stopped(await repository.tasks.get(task.id) or task)  # it may have just ended


def _stopped(task: Task) -> Task:
    interrupted = {"status": "paused", "reason": "interrupted"}
    return task.model_copy(update=interrupted) if task.status == "running" else task


async def interrupted_result(
    repository: Repository, task_id: str, fault: StoreError | None
) -> RunResult:
    """The result of a task that was stopped from outside, or by a fault of its store."""
    task = await repository.tasks.get(task_id)
    if task is None:
        raise fault or ArcError(f"The task {task_id} was interrupted before it began.")
    if fault and task.status in UNFINISHED:
        error = f"{fault} The task {task_id} can be resumed from its last stored step."
        task = task.model_copy(update={"status": "paused", "reason": "store", "error": error})
    return await result_of(repository, _stopped(task))


async def result_of(repository: Repository, task: Task, known: Iterable[Episode] = ()) -> RunResult:
    """The result of a task that is not running, from its stored records."""
    assert task.status != "running"
    repository = repository.lenient
    episodes = await repository.episodes_of(task.id, known)
    by_ending = sorted(episodes, key=lambda episode: episode.created_at)
    # Listed in dispatch order, whichever thread was quicker; each as it was last written.
    artifacts = {a.path: a for episode in (*episodes, *by_ending) for a in episode.artifacts}
    latest = {p: e.file_hashes.get(p) for e in by_ending for p in e.files_modified}
    artifacts = {path: each for path, each in artifacts.items() if latest.get(path) != ""}
    left_behind: dict[str, str] = {}
    replaced: dict[str, str] = {}
    for episode in by_ending:
        for path in episode.files_modified:  # a later thread has made up for it
            if left_behind.get(path) == UNAPPLIED:
                del left_behind[path]
        left_behind |= episode.left_behind
        replaced = episode.replaced | replaced
    if task.flow:
        visits = await repository.visits(task.id)
        by_tools = {a.path for visit in visits if visit.kind == "tool" for a in visit.artifacts}
        artifacts |= {a.path: a for visit in visits for a in visit.artifacts if a.path in by_tools}
    rows, estimate = [], None
    # Running a batch again gives all its rows anew.
    batches = await repository.batches.where("task_id", task.id)
    for batch in {(b.action, b.glob or tuple(b.items)): b for b in batches if b.is_typed}.values():
        behind = await episodes_behind(batch, repository, episodes)
        rows += await asyncio.to_thread(rows_of, batch, behind)
        estimate = estimate_of(batch, behind)
        if batch.digest:
            artifacts |= {a.path: a for a in batch.digest.artifacts if a.path == batch.out}
            replaced |= batch.digest.replaced
    return RunResult(
        task_id=task.id,
        session_id=task.session_id,
        status=task.status,
        text=task.text,
        output=task.output,
        figures=task.figures,
        rows=rows,
        estimate=estimate,
        episodes=episodes,
        artifacts=list(artifacts.values()),
        replaced=replaced,
        usage=await repository.usage(task.id),
        metadata=task.metadata,
        error=task.error,
        reason=task.reason,
        warnings=[*task.warnings, *left_behind_warnings(left_behind)],
    )
