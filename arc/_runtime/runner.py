"""The task runner: one attempt at a task, from its start or a resume until it ends or pauses."""

import asyncio
import contextlib
import math
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from arc._agent.journal import Conversation, Journal
from arc._core.collector import collecting_less_often
from arc._core.entries import EndEntry
from arc._core.errors import ArcError, ModelError, Suspended
from arc._core.events import Event
from arc._core.leases import acquiring, holding, session_lease, task_lease
from arc._core.records import Episode, Job, RunResult, Task, now
from arc._core.repository import Repository, flow_log, session_log, thread_log
from arc._core.store import ExpireLog, Lease
from arc._core.text import derived_id
from arc._core.trust import signed
from arc._runtime.approvals import grants
from arc._runtime.control import Control
from arc._runtime.direct import DirectRunner
from arc._runtime.executor import LocalExecutor, ThreadExecutor
from arc._runtime.figures import answer_figures
from arc._runtime.inbox import Inbox, User
from arc._runtime.ledger import UsageLedger
from arc._runtime.orchestrator import Orchestrator
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask, ToolSlot
from arc._runtime.runtime import Runtime, TaskRequest
from arc._runtime.tasks import UNFINISHED, new_or_stored_task, result_of
from arc._runtime.typed_answers import Fields

_WIDE = 32  # threads at once


class Director(Protocol):
    """What decides a task's steps: the orchestrator, a flow, or a `DirectRunner`."""

    output: Any

    async def begin(self, prompt: str, history: list[dict[str, Any]] | None) -> None:
        """Write the entries that open a new task."""

    async def run(self) -> None:
        """Run the task's graph until it has recorded the task's ending."""


class Workers(Protocol):
    """Other processes that can run a task's threads. They share its bill and its limit on tools."""

    async def ledger(self, journal: Journal, task_id: str, lease: Lease) -> UsageLedger: ...

    def tool_slot(self, task: Task, limit: int) -> ToolSlot: ...

    def executor(
        self, running: RunningTask, lease: Lease
    ) -> AbstractAsyncContextManager[ThreadExecutor]: ...

    async def recall(self, repository: Repository, task_id: str) -> None:
        """Wait until no worker runs a thread from an earlier attempt."""


# Given the task's running state, its threads, its session and, for a flow, the flow's log.
MakeDirector = Callable[[RunningTask, ThreadPool, Conversation, Conversation], Director]


@dataclass
class TaskRunner:
    """Runs one attempt. Meanwhile `Run` steers it, through `Control.live`."""

    runtime: Runtime
    control: Control
    publish: Callable[[Event], None]
    # These two load their packages on first use. There are no workers without a Redis store.
    open_flow: Callable[[Runtime, TaskRequest, Task], Awaitable[tuple[Task, MakeDirector]]]
    workers: Callable[[], Awaitable[Workers]] | None

    async def run(self, request: TaskRequest) -> RunResult:
        """Run a new task, continue an unfinished one, or return a finished one's result."""
        runtime, repository, output = self.runtime, self.runtime.repository, None
        rows: list[Episode] = []
        async with contextlib.AsyncExitStack() as stack:
            if runtime.settings.max_concurrency >= _WIDE:
                stack.enter_context(collecting_less_often())
            lease = await stack.enter_async_context(self._holding(request.task_id))
            if lease is None:
                raise ArcError(f"The task {request.task_id} is already running.")
            task, make_flow = await new_or_stored_task(runtime, request), None
            if task.flow or request.flow is not None:
                task, make_flow = await self.open_flow(runtime, request, task)
            self.control.accepted.set()
            if task.status in UNFINISHED:
                session = session_lease(task.session_id)  # a session runs one task at a time
                await stack.enter_async_context(
                    acquiring(repository.store, repository.scope, session)
                )
                await self._open(task, lease, request.caller, stack)
                director = self._director(request, make_flow)
                if task.attempt == 0:
                    await self._abandon_earlier_task()
                    await director.begin(request.prompt or "", request.history)
                with _outside_any_graph(task):
                    await self._run_and_save(director)
                task, output = self._running.task, director.output
                rows = [episode for episode in self._pool.episodes if episode.is_row]
        result = await result_of(repository, task, rows)
        result.output = _typed_output(
            result.output if output is None else output, request.output_type
        )
        for row in result.rows if task.mode == "map" else ():
            row.output = _typed_output(row.output, request.output_type)
        return result

    def _director(self, request: TaskRequest, make_flow: MakeDirector | None) -> Director:
        parts = self._running, self._pool, self._session
        if make_flow:
            return make_flow(*parts, self._main)
        if self._running.task.mode:
            return DirectRunner(*parts, request)
        return Orchestrator(*parts, request.output_type)

    # Steering, for `Run` and for a replay.

    @property
    def is_waiting(self) -> bool:
        return self._running.inbox.waiting > 0

    def send(self, text: str) -> None:
        main, session = self._main, self._session
        if main.transcript.turn.ending:
            raise ArcError("The task has ended. Start another in its session.")
        if self._running.task.mode:
            raise ArcError("This task has no orchestrator to take a message.")
        main.post(text)
        turn = session.transcript.turn
        if session is not main and turn.opening and not turn.ending:  # an orchestrator stage
            session.post(text)

    def set_budget(self, usd: float) -> None:
        running, runtime = self._running, self.runtime
        if usd < math.inf:
            runtime.models.check_prices(running.task.tier, runtime.settings.thread_model)
        running.ledger.limit_to(usd)
        task = running.task._with_budget(usd)
        running.task = signed(task) if runtime.is_own(running.task) else task
        self._save_task()

    def cancel(self) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def cancel_thread(self, episode_id: str) -> None:
        await self._pool.cancel(episode_id)

    async def wait_for_thread(self, episode_id: str) -> None:
        await self._pool.wait_for(episode_id)

    async def take_steering(self) -> None:
        for steering in await self._running.inbox.take_steering():
            if steering.cancel_id:
                self._pool.mark_cancelled(steering.cancel_id)
            takes_mail = not (self._main.transcript.turn.ending or self._running.task.mode)
            if steering.message and takes_mail:
                self.send(steering.message)

    # One attempt.

    async def _open(
        self, task: Task, lease: Lease, caller: Any, stack: contextlib.AsyncExitStack | None
    ) -> None:
        """Load all that the task has stored. Without `stack`, no thread goes to a worker."""
        runtime, control, repository = self.runtime, self.control, self.runtime.repository
        journal, limit = Journal(repository, lease), runtime.settings.max_concurrent_tools
        workers = None
        if stack and runtime.settings.workers and self.workers:
            workers, task = await self.workers(), task.model_copy(update={"on_workers": True})
            ledger = await workers.ledger(journal, task.id, lease)
            tool_slot = workers.tool_slot(task, limit) if limit else None
        else:
            if task.on_workers and self.workers:  # one may still be finishing a step
                await (await self.workers()).recall(repository, task.id)
            ledger = UsageLedger(journal, task.id, await repository.usage(task.id))
            tool_slot = _local_slots(limit) if limit else None
        ledger.limit_to(task._limit_usd)
        user = User.of(runtime.settings, control.waits_for_answers)
        inbox = Inbox(runtime, task.id, journal, user, control.check, self.publish)
        running = self._running = RunningTask(
            runtime,
            task,
            journal,
            ledger,
            inbox,
            self.publish,
            control.check,
            caller=task.caller if caller is None else caller,
            tool_slot=tool_slot,
            stop_status=control.stop_status,
        )
        # The task ends when `_main` does: the flow's log if there is one, or else the session's.
        self._session = self._main = await journal.conversation(session_log(task.session_id))
        if task.flow:
            self._main = await journal.conversation(flow_log(task.id))
        executor: ThreadExecutor = LocalExecutor(running)
        if stack and workers:
            executor = await stack.enter_async_context(workers.executor(running, lease))
        self._pool = ThreadPool(running, executor, self._session.transcript, control)
        self._deadline: asyncio.Timeout | None = None
        if task.attempt:
            await asyncio.gather(self._pool.load(), inbox.refresh())
            for question in list(inbox.questions.values()):
                if grants(question) and not runtime.is_own(question):
                    inbox.withdraw(question)  # another user approved this, so ask again

    async def _run_and_save(self, director: Director) -> None:
        """Run the director, and save the task as ended or as paused."""
        self._save_start()
        try:
            await self._save_ending(await self._direct(director))
        except Suspended as suspension:
            self._save_task(status="paused", reason=suspension.reason, error=str(suspension))
        except BaseException:
            if self._running.task.status == "running":
                self._save_task(status="paused", reason="interrupted")
            raise
        finally:
            await self._running.journal.flush()

    async def _direct(self, director: Director) -> EndEntry:
        """Run the director under the deadline. No thread is left running afterwards."""
        control, turn, seconds = (
            self.control,
            self._main.transcript.turn,
            self.runtime.settings.deadline,
        )
        if budget_usd := control.budget_usd:
            control.budget_usd = None  # one that is refused must not block the next resume
            self.set_budget(budget_usd)
            control.budget_usd = budget_usd
        control.halt, control.live = None, self
        try:
            await self.take_steering()
            async with asyncio.timeout(seconds) as self._deadline:
                # A turn that ended just before a crash must not restart its threads.
                if not (control.cancel_requested or turn.ending):
                    self._pool.continue_background_threads()
                    try:
                        await director.run()
                    except Suspended as suspension:  # the threads stop at their next step
                        control.halt = suspension
                        await self._pool.settle()
                        raise
        except ModelError as error:
            self._main.fail(str(error))
        except TimeoutError:
            if not control.cancel_requested:
                raise Suspended("deadline", f"The deadline of {seconds:g} s passed.") from None
        finally:
            control.live, control.halt = None, Suspended("interrupted", "The task has stopped.")
            control.is_ending = turn.ending is not None
            await self._pool.interrupt()
        if not turn.ending:
            self._main.end(EndEntry(status="cancelled", error="The task was cancelled."))
        assert turn.ending
        return turn.ending

    async def _abandon_earlier_task(self) -> None:
        """End the session's last task if it was left paused, since a session only moves forward."""
        turn_id = self._session.transcript.turn.id
        earlier = await self.runtime.repository.tasks.get(turn_id) if turn_id else None
        if earlier is None or earlier.status not in UNFINISHED:
            return
        async with self._holding(earlier.id) as lease:
            if lease is None:
                raise ArcError(f"The session's task {earlier.id} is being continued: try again.")
            old = replace(self, control=Control(), publish=lambda _: None)
            await old._open(earlier, lease, None, None)
            old._save_start()
            why = f"The session went on with {self._running.task.id}."
            ending = old._main.transcript.turn.ending
            await old._save_ending(ending or EndEntry(status="cancelled", error=why))
            await old._running.journal.flush()

    def _holding(self, task_id: str) -> AbstractAsyncContextManager[Lease | None]:
        repository = self.runtime.repository
        return holding(repository.store, repository.scope, task_lease(task_id))

    def _save_start(self) -> None:
        """Save the task with its consolidation job, so that even a killed one gets consolidated."""
        running = self._running
        self._save_task(status="running", attempt=running.task.attempt + 1, error=None, reason=None)
        task = running.task
        job = Job(id=derived_id("job", task.id, str(task.attempt)), task_id=task.id)
        running.journal.stage(self.runtime.repository.jobs.put(job))

    async def _save_ending(self, ending: EndEntry) -> None:
        """End the threads that are left, empty the inbox, and save the outcome."""
        running, runtime = self._running, self.runtime
        self.control.is_ending = True
        await self._pool.cancel_unfinished("The task ended before this thread did.")
        await running.inbox.clear_steering()
        running.inbox.withdraw_unanswered(None)
        output = from_json(ending.document) if ending.document else ending.output
        outcome = {"text": ending.text, "output": output, "error": ending.error}
        outcome = runtime.masker.mask_json(outcome)
        figures = await answer_figures(running, outcome["text"])
        self._save_task(status=ending.status, reason=None, figures=figures, **outcome)
        if ttl := runtime.settings.trace_ttl:
            expiry = now().timestamp() + ttl
            running.journal.stage(*(ExpireLog(thread_log(e), expiry) for e in self._pool.ended))
        await asyncio.to_thread(runtime.overflow.discard, f"{running.task.scope}/{running.task.id}")

    def _save_task(self, **changes: Any) -> None:
        running = self._running
        seen = (log.transcript.turn.evidence.warnings for log in (self._session, self._main))
        if warnings := self.runtime.masker.mask_json([w for each in seen for w in each]):
            changes["warnings"] = list(dict.fromkeys(running.task.warnings + warnings))
        running.task = running.task.model_copy(update={**changes, "updated_at": now()})
        running.journal.stage(self.runtime.repository.tasks.put(running.task))


def _outside_any_graph(task: Task) -> contextlib.AbstractContextManager[None]:
    """A task with no graph of its own is spared loading LangGraph, unless its caller has."""
    if task.mode and "langchain_core" not in sys.modules:
        return contextlib.nullcontext()
    from arc._runtime.graph import detached

    return detached()


def _local_slots(limit: int) -> ToolSlot:
    slots = asyncio.Semaphore(limit)
    return lambda: slots


def _typed_output(output: Any, output_type: type[BaseModel] | None) -> Any:
    if output_type is None or output is None or isinstance(output, output_type):
        return output
    if issubclass(output_type, Fields):  # the caller has no such class, so gets plain JSON
        return output
    with contextlib.suppress(ValidationError):  # a tool may finish with anything
        return output_type.model_validate(output, strict=False)
    return output
