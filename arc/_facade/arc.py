"""The `Arc` class."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Mapping
from importlib import import_module
from typing import Any, Self, Unpack

from arc._core.errors import ArcError, NotFoundError
from arc._core.events import Done, Event
from arc._core.records import Episode, EpisodeTrace, RunResult, Task
from arc._core.settings import load_settings
from arc._facade.arguments import RunOptions, checked_id, checked_request
from arc._facade.blocking import run_blocking
from arc._facade.doctor import Check, examine
from arc._facade.export import export_scope
from arc._facade.importing import ImportReport, import_scope
from arc._facade.wiring import Parts
from arc._orchestration.request import TaskRequest
from arc._orchestration.results import as_it_stands, result_of
from arc.consolidation import Memory


class Arc:
    """Runs tasks in a workspace and remembers them. The keywords are the settings."""

    def __init__(self, **settings: Any) -> None:
        self.settings = load_settings(settings)
        self._parts = Parts(self.settings)
        self._repository = self._parts.repository(self.settings.scope)
        self._running: set[asyncio.Task[RunResult]] = set()

    @property
    def memory(self) -> Memory:
        return self._parts.memory(self.settings.scope).memory

    def memory_of(self, scope: str) -> Memory:
        """`memory`, for another scope of the same store."""
        return self._parts.memory(checked_id("scope", scope) or self.settings.scope).memory

    async def run(self, prompt: str, **options: Unpack[RunOptions]) -> RunResult:
        """Do a task. Its failure is in the result; only wrong usage and store faults raise."""
        async with contextlib.aclosing(self.stream(prompt, **options)) as events:
            async for event in events:
                if isinstance(event, Done):
                    return event.result
        raise AssertionError("every stream ends with Done")

    def run_sync(self, prompt: str, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, then `close`, from sync code or a notebook."""

        async def run_and_close() -> RunResult:
            async with self:
                return await self.run(prompt, **options)

        return run_blocking(run_and_close())

    async def stream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        """Do a task and yield its events. Closing the stream early pauses the task."""
        request = checked_request(prompt, options)
        scope = checked_id("scope", options.get("scope")) or self.settings.scope
        self._parts.models.check_credentials()
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        task = asyncio.create_task(self._run_task(request, scope, events.put_nowait))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield Done(task_id=request.task_id, result=task.result())
        finally:
            await _stop(task)

    async def tasks(self, limit: int = 20) -> list[Task]:
        """The latest tasks, newest first."""
        recent = await self._repository.tasks.recent(limit)
        return [await as_it_stands(self._repository, task) for task in recent]

    async def task(self, task_id: str) -> Task:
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
        return await self._repository.episodes_of((await self.task(task_id)).id)

    async def episode(self, episode_id: str) -> Episode:
        episode = await self._repository.episodes.get(episode_id)
        if episode is None:
            raise self._not_found("episode", episode_id)
        return episode

    async def trace(self, episode_id: str) -> EpisodeTrace | None:
        """An episode's conversation with secrets masked, or None once it has expired."""
        trace = await self._repository.trace((await self.episode(episode_id)).id)
        if trace:
            trace.messages = self._parts.masker.mask_json(trace.messages)
        return trace

    async def export(self, scope: str | None = None) -> dict[str, Any]:
        """All that a scope holds, with secrets masked, ready for `json.dump`."""
        repository = self._parts.repository(checked_id("scope", scope) or self.settings.scope)
        return await export_scope(repository, self._parts.masker)

    async def import_(self, data: Mapping[str, Any], scope: str | None = None) -> ImportReport:
        """Add what `export` gave to a scope, whole or not at all. Safe to repeat."""
        repository = self._parts.repository(checked_id("scope", scope) or self.settings.scope)
        return await import_scope(repository, data, self._parts.masker)

    async def sandbox_status(self) -> str:
        """One line that says which sandbox threads get, and why."""
        return await self._parts.sandbox.status()

    async def doctor(self, *, remove_leaks: bool = False) -> list[Check]:
        """Check the key, the models, the store, the search index and the sandboxes."""
        return await examine(self._parts, remove_leaks)

    async def close(self) -> None:
        """Pause what still runs, finish consolidation, and release files and connections."""
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(_stop(t) for t in list(self._running) if t.get_loop() is loop))
        await self._parts.close()

    async def __aenter__(self) -> Self:
        await self._parts.index.check()
        self._parts.memory(self.settings.scope).consolidator.wake(only_reading=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run_task(
        self, request: TaskRequest, scope: str, publish: Callable[[Event], None]
    ) -> RunResult:
        services = await self._parts.services(scope)
        consolidator = self._parts.memory(scope).consolidator
        consolidator.wake()  # for what an earlier process left pending
        # LangGraph takes a second to import, which commands that only read should not pay.
        runner = await asyncio.to_thread(import_module, "arc._orchestration.task")
        try:
            result: RunResult = await runner.run_task(services, request, publish)
        finally:
            consolidator.wake()
        return result

    def _not_found(self, kind: str, record_id: str) -> NotFoundError:
        return NotFoundError(f"There is no {kind} {record_id!r} in scope {self.settings.scope!r}.")


async def _stop(task: asyncio.Task[RunResult]) -> None:
    """Cancel a task and wait while it saves its work."""
    if not task.done():
        if not task.cancelling():
            task.cancel()
        await asyncio.wait([task])
