"""The `Arc` class."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from pydantic import BaseModel

from arc._core.concurrency import run_blocking
from arc._core.errors import ArcError, ConfigError, NotFoundError
from arc._core.events import Event
from arc._core.models import Models
from arc._core.records import Episode, EpisodeTrace, Feedback, Job, Question, RunResult, Task, Visit
from arc._core.repository import Repository
from arc._core.settings import load_settings
from arc._facade.arguments import (
    MapRunOptions,
    ResumeOptions,
    RunOptions,
    checked_id,
    checked_request,
)
from arc._facade.doctor import Check, examine
from arc._facade.export import export_scope, export_store
from arc._facade.importing import ImportReport, import_scope, import_store, is_whole_store
from arc._facade.run import Run
from arc._facade.undo import Undo, UndoReport
from arc._facade.wiring import Components
from arc._runtime.inbox import give_answer
from arc._runtime.runtime import MapOptions
from arc._runtime.tasks import as_it_stands, result_of
from arc._tools.local.undo_copies import UndoCopies
from arc._tools.local.workspace import Workspace
from arc._tools.secrets import Masker
from arc.consolidation import Memory
from arc.consolidation._control.feedback import give_feedback

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

    from arc._flows.model import Flow
    from arc._rerun.report import RerunReport as RerunReport


class Arc:
    """Runs tasks in a workspace and remembers them. The keywords are the settings."""

    _runs_tasks = True

    def __init__(self, **settings: Any) -> None:
        self._components = Components(load_settings(settings, runs_tasks=self._runs_tasks))
        self.settings = self._components.settings
        self._repository = self._components.repository(self.settings.scope)
        self._under_way: set[Run] = set()

    @property
    def memory(self) -> Memory:
        """What the scope remembers."""
        return self._components.memory(self.settings.scope).memory

    def memory_of(self, scope: str) -> Memory:
        """`memory`, for another scope of the same store."""
        return self._components.memory(self._scope(scope)).memory

    async def run(self, prompt: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """Do a task. Its failure is in the result; wrong usage and an unusable store raise."""
        run = self._launch(prompt, options, steered=False)
        try:
            return await run.result()
        finally:
            await run._interrupt()

    def run_sync(self, prompt: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, then `close`, from sync code or a notebook."""

        async def run_and_close() -> RunResult:
            async with self:
                return await self.run(prompt, **options)

        return run_blocking(run_and_close())

    async def map(
        self,
        action: str,
        items: str | Iterable[Any] | None = None,
        *,
        output_type: type[BaseModel] | dict[str, Any],
        rows: str | PathLike[str] | None = None,
        out: str | PathLike[str] | None = None,
        limit: int | None = None,
        fresh: bool = False,
        **options: Unpack[MapRunOptions],
    ) -> RunResult:
        """Do one action for each file or dict of `items`, or each row of the table `rows`.

        The result's `rows` have the typed answers, with their sources. An item that has been
        answered before is not sent again, unless `fresh`.
        """
        mapping = MapOptions(items, rows, out, limit, fresh)
        return await self.run(action, map=mapping, output_type=cast(Any, output_type), **options)

    async def stream(
        self, prompt: str | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event]:
        """Do a task and yield its events. Closing the stream early pauses the task."""
        run = self._launch(prompt, options, steered=False)
        try:
            async for event in run.events():
                yield event
        finally:
            await run._interrupt()

    async def start(self, prompt: str | None = None, **options: Unpack[RunOptions]) -> Run:
        """Start a task, and return a handle to watch and steer it by."""
        run = self._launch(prompt, options, steered=True)
        await run._accepted()
        return run

    async def resume(self, task_id: str, **options: Unpack[ResumeOptions]) -> RunResult:
        """Carry on with a task that paused or whose process died. Nothing finished is repeated."""
        return await self.run(None, task_id=task_id, **options)

    def as_node(
        self,
        prompt: str = "messages",
        output: str | None = None,
        *,
        result: str | None = None,
        interrupts: bool = True,
        **options: Unpack[ResumeOptions],
    ) -> "Runnable[Any, dict[str, Any]]":
        """A LangGraph node. `prompt`, `output` and `result` name keys of the graph's state."""
        from arc._facade.node import Node

        output = output or ("messages" if prompt == "messages" else "answer")
        return Node(self, prompt, output, result, interrupts, options).runnable()

    async def serve(
        self,
        *,
        concurrency: int = 8,
        grace: float = 20,
        on_ready: Callable[[str], object] = lambda name: None,
    ) -> None:
        """Be a worker until cancelled. Running threads then have `grace` seconds to finish."""
        if not isinstance(concurrency, int) or concurrency < 1 or not grace >= 0:
            raise ConfigError(
                "A worker needs a concurrency of 1 or more, and a grace of 0 or more."
            )
        worker = await self._components.worker()
        await worker.serve(self._components.toolset.names_for_threads, concurrency, grace, on_ready)

    async def pending(
        self, task_id: str | None = None, *, scope: str | None = None
    ) -> list[Question]:
        """The questions and approvals that wait for an answer, oldest first."""
        return await self._components.repository(self._scope(scope)).open_questions(task_id)

    async def answer(
        self, request_id: str, answer: str | bool, *, scope: str | None = None
    ) -> Question:
        """Settle a question. A started run goes on by itself; a paused one needs `resume`."""
        return await give_answer(
            self._components.repository(self._scope(scope)), request_id, answer
        )

    async def tasks(self, limit: int = 20) -> list[Task]:
        """The latest tasks, newest first."""
        if not isinstance(limit, int) or limit < 1:
            raise ConfigError(f"limit must be a whole number of 1 or more, not {limit!r}.")
        recent = await self._repository.lenient.tasks.recent(limit)
        return [await as_it_stands(self._repository, task) for task in recent]

    async def task(self, task_id: str) -> Task:
        """A task as it stands: one whose process died is paused."""
        task = await self._repository.tasks.get(task_id)
        if task is None:
            raise self._not_found("task", task_id)
        return await as_it_stands(self._repository, task)

    async def result(self, task_id: str) -> RunResult:
        """A stopped task's result, with its bill as it now stands."""
        task = await self.task(task_id)
        if task.status == "running":
            raise ArcError(f"The task {task_id} is still running.")
        return await result_of(self._repository, task)

    async def episodes(self, task_id: str) -> list[Episode]:
        """A task's episodes so far, in dispatch order."""
        return await self._repository.lenient.episodes_of((await self.task(task_id)).id)

    async def stages(self, task_id: str) -> list[Visit]:
        """Each pass through a stage of the task's flow, in order."""
        task = await self.task(task_id)
        stopped = {"status": task.status}
        visits = await self._repository.lenient.visits(task.id)
        return [v.model_copy(update=stopped) if v.status == "running" else v for v in visits]

    async def check_flow(self, flow: "Flow | str | PathLike[str]") -> "Flow":
        """The flow, or a ConfigError that names all that is wrong with it. Needs no key."""
        return await self._components.check_flow(flow)

    async def episode(self, episode_id: str) -> Episode:
        """An episode or, for a `for_each` batch that has ended, its digest."""
        episode = await self._repository.episodes.get(episode_id)
        if episode is None and (batch := await self._repository.batches.get(episode_id)):
            if batch.digest is None:
                raise ArcError(
                    f"The batch {episode_id} has not ended. See its task, {batch.task_id}."
                )
            return batch.digest
        if episode is None:
            raise self._not_found("episode", episode_id)
        return episode

    async def trace(self, episode_id: str) -> EpisodeTrace | None:
        """An episode's conversation with secrets masked, or None once it has expired."""
        trace = await self._repository.lenient.trace((await self.episode(episode_id)).id)
        if trace:
            trace.messages = self._components.masker.mask_json(trace.messages)
        return trace

    async def undo(self, episode_id: str, *, dry_run: bool = False) -> UndoReport:
        """Put back the files that an episode wrote, except those changed since. Safe to repeat."""
        if await self._repository.batches.get(episode_id):
            raise ConfigError(f"{episode_id} is a batch. Undo its items' episodes one by one.")
        task, components = await self._repository.tasks.get(episode_id), self._components
        episode = task if task and task.flow else await self.episode(episode_id)
        return await Undo(
            self._repository, components.undo_copies, components.writer, episode, dry_run
        ).run()

    async def rerun(
        self,
        task_id: str,
        write: bool = False,
        inputs: Mapping[Any, str | PathLike[str]] | None = None,
    ) -> "RerunReport":
        """Run a task's code again in a sandbox, with no model, and compare its artifacts.

        With `write`, refresh them, undoably. `inputs` has a new file for each old one's name.
        """
        paths = [*inputs, *inputs.values()] if isinstance(inputs, Mapping) else [inputs or ""]
        if not isinstance(inputs, Mapping | None) or not all(
            isinstance(path, str | PathLike) for path in paths
        ):
            raise ConfigError("inputs must be a dict of paths, as in {'jan.csv': 'feb.csv'}.")
        task = await self.task(task_id)
        if task.status in ("running", "paused"):
            raise ArcError(f"The task {task_id} is {task.status}. It can be rerun once it ends.")
        return await (await self._components.rerun_of(task)).run(write, inputs or {})

    async def feedback(
        self, task_id: str, *, good: bool, reason: str = "", scope: str | None = None
    ) -> Feedback:
        """Record that a task was right or wrong. The reason becomes a lesson for later tasks."""
        components = self._components
        repository = components.repository(self._scope(scope))
        return await give_feedback(repository, task_id, good, reason, components.masker.mask)

    async def export(self, scope: str | None = None, *, all_scopes: bool = False) -> dict[str, Any]:
        """All that a scope, or the store, holds, with secrets masked, ready for `json.dump`."""
        components = self._components
        if not all_scopes:
            return await export_scope(components.repository(self._scope(scope)), components.masker)
        if scope is not None:
            raise ConfigError("Export either one scope or all scopes, not both.")
        return await export_store(components.store, components.masker)

    async def import_(self, data: Mapping[str, Any], scope: str | None = None) -> ImportReport:
        """Add what `export` gave, each scope whole or not at all. Safe to repeat."""
        components = self._components
        if not is_whole_store(data):
            return await import_scope(
                components.repository(self._scope(scope)), data, components.masker
            )
        if scope is not None:
            raise ConfigError(
                "Nothing was imported: an export of all scopes keeps their names. Give no scope."
            )
        return await import_store(components.store, data, components.masker)

    async def sandbox_status(self) -> str:
        """One line that says which sandbox threads get, and why."""
        return await self._components.sandbox.status()

    async def doctor(self, *, remove_leaks: bool = False) -> list[Check]:
        """Check the key, the models, the store, the search index and the sandboxes."""
        return await examine(self._components, remove_leaks)

    async def close(self) -> None:
        """Pause what still runs, finish consolidation, and release files and connections."""
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(r._interrupt() for r in list(self._under_way) if r._loop is loop))
        await self._components.close()

    async def __aenter__(self) -> Self:
        await self._components.index.check()
        self._components.memory(self.settings.scope).consolidator.wake(only_reading=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _scope(self, scope: str | None) -> str:
        return checked_id("scope", scope) or self.settings.scope

    def _launch(self, prompt: str | None, options: RunOptions, *, steered: bool) -> Run:
        """Check the arguments, and start the task in the background."""
        cassette, scope = self._components.cassette, self._scope(options.get("scope"))
        check = partial(cassette.request, checked_request) if cassette else checked_request
        request = check(prompt, options)
        if not self.settings.replay:
            self._components.models.check_credentials()
        attempt = partial(self._components.attempt, request, scope)
        repository = self._components.repository(scope)
        return Run(request.task_id, attempt, repository, self._under_way, steered=steered)

    def _not_found(self, kind: str, record_id: str) -> NotFoundError:
        return NotFoundError(f"There is no {kind} {record_id!r} in scope {self.settings.scope!r}.")


class StoreOnlyArc(Arc):
    """For commands that run no task. It loads none of the code that the settings name."""

    _runs_tasks = False


@dataclass(frozen=True)
class Inspection:
    """What the viewer reads of one scope that `Arc` does not offer to users.

    `repository` leaves out what is damaged, and `damage` names it.
    """

    arc: Arc
    repository: Repository
    models: Models
    masker: Masker
    undo_copies: UndoCopies
    jobs: Callable[[], Awaitable[list[Job]]]
    damage: set[str]

    @classmethod
    def of(cls, arc: Arc) -> Self:
        components, scope = arc._components, arc.settings.scope
        jobs = components.memory(scope).consolidator.jobs
        lenient, damage = arc._repository.lenient, arc._repository.damage
        return cls(
            arc, lenient, components.models, components.masker, components.undo_copies, jobs, damage
        )

    @property
    def workspace(self) -> Workspace:
        return self.undo_copies.workspace
