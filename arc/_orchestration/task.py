"""A task's life: take ownership, run the orchestrator, and save how it stopped."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from arc._core.errors import ArcError, ConfigError, ModelError, Suspended
from arc._core.events import Event
from arc._core.leases import holding, session_lease, task_lease
from arc._core.records import Job, RunResult, Task, now
from arc._core.repository import Repository, session_log, thread_log
from arc._core.store import ExpireLog, Lease
from arc._core.text import derived_id, new_id
from arc._loop.bill import Bill
from arc._loop.journal import Conversation, Journal
from arc._orchestration.dispatch import Dispatcher
from arc._orchestration.orchestrator import Orchestrator
from arc._orchestration.request import TaskRequest
from arc._orchestration.results import result_of
from arc._orchestration.running import RunningTask
from arc._orchestration.services import Services
from arc._tools.tool import Finish

_SESSION_POLL_SECONDS = 0.05


async def run_task(
    services: Services, request: TaskRequest, publish: Callable[[Event], None]
) -> RunResult:
    """Run a new task, continue an unfinished one, or return a finished one's result."""
    repository = services.repository
    finish = None
    async with holding(repository.store, repository.scope, task_lease(request.task_id)) as lease:
        if lease is None:
            raise ArcError(f"The task {request.task_id} is already running.")
        task = await _new_or_stored(services, request)
        if task.status in ("running", "paused"):
            async with _turn_in_session(repository, task.session_id):
                running = await _open(services, task, lease, request.caller, publish)
                finish = await _run(running, request)
                task = running.task
    result = await result_of(repository, task)
    result.output = _typed_output(finish.result if finish else result.output, request.output_type)
    return result


async def _new_or_stored(services: Services, request: TaskRequest) -> Task:
    prompt_hash = derived_id("prompt", request.prompt)
    task = await services.repository.tasks.get(request.task_id)
    if task is None:
        return Task(
            id=request.task_id,
            scope=services.repository.scope,
            session_id=request.session_id or new_id("session"),
            prompt=services.masker.mask(request.prompt),
            prompt_hash=prompt_hash,
            attempt=0,
        )
    if task.prompt_hash != prompt_hash or request.session_id not in (None, task.session_id):
        raise ConfigError(
            f"The task {task.id} exists with another prompt or session: use a new id."
        )
    return task


@contextlib.asynccontextmanager
async def _turn_in_session(repository: Repository, session_id: str) -> AsyncIterator[None]:
    while True:
        async with holding(repository.store, repository.scope, session_lease(session_id)) as lease:
            if lease:
                yield
                return
        await asyncio.sleep(_SESSION_POLL_SECONDS)


async def _open(
    services: Services,
    task: Task,
    lease: Lease,
    caller: Any,
    publish: Callable[[Event], None],
    session: Conversation | None = None,
) -> RunningTask:
    journal = Journal(services.repository, lease)
    session = session or await journal.conversation(session_log(task.session_id))
    bill = Bill(journal, task.id, await services.repository.usage(task.id))
    return RunningTask(services, task, caller, journal, session, bill, publish)


async def _run(running: RunningTask, request: TaskRequest) -> Finish | None:
    """Returns the output for the live caller, since the stored copy is masked."""
    dispatcher = await _dispatcher(running)
    orchestrator = Orchestrator(running, dispatcher, request.output_type)
    if running.task.attempt == 0:
        await _abandon_earlier_turn(running)
        await orchestrator.begin(request.prompt, request.history)
    _begin_attempt(running)
    finish = None
    try:
        try:
            finish = await orchestrator.run()
        except ModelError as error:
            running.session.end("failed", error=str(error))
        await _save_ending(running, dispatcher, running.session.transcript.turn.ending or {})
    except Suspended as suspension:
        _update(running, status="paused", reason=suspension.reason, error=str(suspension))
    except BaseException:
        if running.task.status == "running":
            _update(running, status="paused", reason="interrupted")
        raise
    finally:
        await running.journal.flush()
    ending = running.session.transcript.turn.ending or {}
    return Finish(from_json(ending["document"])) if "document" in ending else finish


async def _dispatcher(running: RunningTask) -> Dispatcher:
    assignments = await running.services.repository.assignments.where("task_id", running.task.id)
    return Dispatcher(running, sorted(assignments, key=lambda assignment: assignment.index))


def _begin_attempt(running: RunningTask) -> None:
    """The job is saved first, so that even a killed task's episodes get consolidated."""
    task, services = running.task, running.services
    model = services.models.resolve(services.settings.model).model
    _update(
        running, status="running", attempt=task.attempt + 1, model=model, error=None, reason=None
    )
    job = Job(id=derived_id("job", task.id, str(running.task.attempt)), task_id=task.id)
    running.journal.stage(services.repository.jobs.put(job))


async def _save_ending(
    running: RunningTask, dispatcher: Dispatcher, ending: dict[str, Any]
) -> None:
    services = running.services
    episode_ids = await dispatcher.cancel_unfinished("The task ended before this thread did.")
    output = from_json(ending["document"]) if "document" in ending else ending.get("output")
    outcome = {"text": ending.get("text", ""), "output": output, "error": ending.get("error")}
    _update(running, status=ending["status"], reason=None, **services.masker.mask_json(outcome))
    if ttl := services.settings.trace_ttl:
        expiry = now().timestamp() + ttl
        running.journal.stage(*(ExpireLog(thread_log(each), expiry) for each in episode_ids))
    await asyncio.to_thread(services.overflow.discard, running.context(running.session).task_key)


async def _abandon_earlier_turn(running: RunningTask) -> None:
    """A session moves on with its newest task, so one that was left paused cannot continue."""
    repository, turn = running.services.repository, running.session.transcript.turn
    earlier = await repository.tasks.get(turn.id) if turn.id else None
    if earlier is None or earlier.status not in ("running", "paused"):
        return
    async with holding(repository.store, repository.scope, task_lease(earlier.id)) as lease:
        if lease is None:
            raise ArcError(f"The session's task {earlier.id} is being continued: try again.")
        old = await _open(running.services, earlier, lease, None, lambda _: None, running.session)
        _begin_attempt(old)
        ending = {"status": "cancelled", "error": f"The session went on with {running.task.id}."}
        await _save_ending(old, await _dispatcher(old), turn.ending or ending)
        await old.journal.flush()


def _update(running: RunningTask, **changes: Any) -> None:
    running.task = running.task.model_copy(update={**changes, "updated_at": now()})
    running.journal.stage(running.services.repository.tasks.put(running.task))


def _typed_output(output: Any, output_type: type[BaseModel] | None) -> Any:
    if output_type is None or output is None or isinstance(output, output_type):
        return output
    with contextlib.suppress(ValidationError):  # a tool may finish with anything
        return output_type.model_validate(output, strict=False)
    return output
