"""From settings to concrete parts, and handing those to the task runner."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from arc._agent.hooks import HookRegistry
from arc._core.collector import import_heavy
from arc._core.errors import ConfigError
from arc._core.events import Event
from arc._core.memory import Notes
from arc._core.models import Models
from arc._core.records import RunResult, Task
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._core.trust import is_own
from arc._facade.copies import FileCopies
from arc._facade.extras import Tracing, WorkerAccess, masker_and_servers
from arc._facade.undo import expire_copies, undo_folder
from arc._models.gateway import Gateway
from arc._models.history import checked_history
from arc._runtime.control import Control
from arc._runtime.ledger import billing_consolidation
from arc._runtime.resuming import resumed_settings
from arc._runtime.runtime import Runtime, TaskRequest
from arc._runtime.toolset import Toolset
from arc._skills.library import SkillLibrary
from arc._tools.local.provider import LocalTools
from arc._tools.local.undo_copies import UndoCopies
from arc._tools.local.workspace import Workspace
from arc._tools.local.writing import FileWriter
from arc._tools.overflow import Overflow
from arc._tools.web.provider import WebTools
from arc.consolidation._compress import ByModel, by_template
from arc.consolidation._memory import ScopeMemory
from arc.consolidation._policies.names import chosen_policy
from arc.sandbox._bridge.provider import Bridge
from arc.sandbox._choice import SandboxChoice
from arc.stores import SQLiteStore
from arc.stores._open import open_index, open_store

if TYPE_CHECKING:
    from arc._flows.model import Flow
    from arc._replay.cassette import Cassette
    from arc._rerun.rerun import Rerun
    from arc._workers.worker import Worker

_OF_A_SANDBOX = ("sandbox", "sandbox_network", "sandbox_memory_mb", "container_image")


class Components:
    """All that one `Arc` owns. Making it checks the settings, but opens no connection."""

    def __init__(self, settings: Settings) -> None:
        self.masker, self.mcp, self._mcp_files = masker_and_servers(settings)
        self.models = Gateway(settings)  # first, as a recording may name providers unknown here
        self.cassette: Cassette | None = None
        if settings.record or settings.replay:
            from arc._replay.opening import open_cassette

            settings, self.cassette = open_cassette(settings, self.masker)
            self.cassette.models = self.models
        self.settings = settings
        self.tracing = Tracing(settings)
        self.store = open_store(settings.store, settings.workspace, settings.sync_writes)
        self.index = open_index(self.store, settings.index, settings.embedder)
        self._store_folder = self.store.folder if isinstance(self.store, SQLiteStore) else None
        self._overflow = Overflow()
        whole = self._workspace_of(None)  # records name files as they are on disk
        self.undo_copies = UndoCopies(undo_folder(self.store, whole), whole)
        self._workspace = self._workspace_of(settings.scope)
        self.writer = FileWriter(self.undo_copies)
        self.sandbox = SandboxChoice(settings)
        self._hooks = HookRegistry(settings, checked_history)
        self.toolset = self._make_toolset()
        self._skills = SkillLibrary(settings)
        self._policy = chosen_policy(settings.policy, self._has_credentials)
        self._memories: dict[str, ScopeMemory] = {}
        self.workers = WorkerAccess(settings, self.store, self.models)

    @property
    def _task_models(self) -> Models:
        return self.cassette or self.models

    def repository(self, scope: str) -> Repository:
        return Repository(self.store, scope)

    def memory(self, scope: str) -> ScopeMemory:
        if scope not in self._memories:
            repository = self.repository(scope)
            memory = ScopeMemory(
                repository,
                self.index,
                self.masker.mask,
                policy=self._policy,
                models=None if self.settings.replay else self.models,
                billing=partial(billing_consolidation, repository),
                with_code=partial(self._with_code, scope),
                recall_tokens=self.settings.recall_tokens,
                max_memories=self.settings.max_memories,
                workspace=self.settings.workspace,
                undo_folder=self.undo_copies.folder_of(scope),
                copies=FileCopies(
                    repository,
                    self._workspace_of(scope),
                    self.undo_copies.workspace,
                    self.settings.encodings,
                    self._overflow,
                    self.sandbox,
                ),
            )
            self._memories.setdefault(scope, memory)
        return self._memories[scope]

    async def _with_code(self, scope: str, notes: Notes) -> Notes:
        """The notes with the lines on earlier code that a task's would have."""
        from arc._runtime.kept_code.earlier_code import EarlierCode

        parts = self.repository(scope), self._workspace_of(scope), self.masker, self._skills
        return await EarlierCode(*parts, self.toolset.builtin_names).marked(notes)

    async def attempt(
        self, request: TaskRequest, scope: str, control: Control, publish: Callable[[Event], None]
    ) -> RunResult:
        """Run one attempt at a task, under tracing and a recording if the settings ask for them."""
        # Commands that only read never need the runner. It loads while the sandbox is being tried.
        loop = asyncio.get_running_loop()
        importing = loop.run_in_executor(None, _import_runner, request)
        if request.prompt and not self.settings.replay:
            importing.add_done_callback(lambda _: self.models.preload(request.model))
        runtime, tracer = (
            await self._runtime_for(scope, request.task_id),
            await self.tracing.tracer(),
        )
        await importing
        from arc._runtime.runner import TaskRunner

        workers = self.workers.pool if self.workers.are_possible else None
        runner = TaskRunner(runtime, control, publish, _open_flow, workers)
        consolidate: Callable[[], None] = self.memory(scope).consolidator.wake
        if self.settings.workers:
            pool = await self.workers.pool()
            consolidate = partial(
                pool.consolidate, runtime.repository, request.task_id, consolidate
            )
        else:
            consolidate()  # for what an earlier process left pending

        def run(publish: Callable[[Event], None]) -> Awaitable[RunResult]:
            watched = replace(runner, publish=publish)
            return self.cassette.run(watched, request) if self.cassette else watched.run(request)

        try:
            if tracer:
                prompt = partial(self.masker.mask, request.prompt or "")
                return await tracer.around(run, publish, request.task_id, prompt)
            return await run(publish)
        finally:
            consolidate()

    async def check_flow(self, flow: Any) -> "Flow":
        await self.toolset.connect()
        opening = await asyncio.to_thread(import_module, "arc._flows.opening")
        available = opening.available(self.settings, self.models, self._skills, self.toolset)
        checked: Flow = await asyncio.to_thread(opening.checked_flow, flow, available)
        return checked

    async def rerun_of(self, task: Task) -> "Rerun":
        """A rerun keeps the task's sandbox, limits and restrictions, as a resume does."""
        from arc._rerun.rerun import Rerun

        store = self._workspace.store_folder
        own = is_own(task, self.settings.workspace, store)
        on_host = {"sandbox": "auto"} if task.settings.get("sandbox") == "none" else {}
        kept = task.model_copy(update={"settings": task.settings | on_host})
        try:
            settings = await asyncio.to_thread(resumed_settings, self.settings, kept, store, own)
        except ConfigError as error:
            raise ConfigError(str(error).replace("Resume it", "Rerun it")) from None
        parts = self._variant(task.scope, settings)
        return Rerun(
            task=task,
            is_own=own,
            settings=settings,
            repository=self.repository(task.scope),
            workspace=parts._workspace,
            sandbox=parts.sandbox,
            skills=self._skills,
            masker=self.masker,
            copies=self.undo_copies,
            writer=self.writer,
        )

    async def _runtime_for(self, scope: str, task_id: str) -> Runtime:
        """The runtime of a new task, or of a stored one with the settings that it keeps."""
        settings, task = self.settings, await self.repository(scope).tasks.get(task_id)
        if task and task.status in ("running", "paused"):
            store = self._workspace.store_folder
            own = is_own(task, settings.workspace, store)
            settings = await asyncio.to_thread(resumed_settings, settings, task, store, own)
        return await self._variant(scope, settings)._runtime(scope)

    def _variant(
        self, scope: str, settings: Settings, models: Gateway | None = None
    ) -> "Components":
        """These components, with the workspace and tools of another scope or other settings."""
        if scope == self.settings.scope and settings is self.settings:
            return self
        self.memory(scope)
        components = copy.copy(self)
        components.settings, components.models = settings, models or self.models
        if any(getattr(settings, name) != getattr(self.settings, name) for name in _OF_A_SANDBOX):
            components.sandbox = SandboxChoice(settings)
        components._workspace = components._workspace_of(scope)
        components.toolset = components._make_toolset()
        return components

    def _workspace_of(self, scope: str | None) -> Workspace:
        root, output_dir = self.settings.workspace, self.settings.output_dir
        return Workspace(root, output_dir, self._store_folder, self._mcp_files, scope)

    async def _runtime(self, scope: str) -> Runtime:
        """The parts for one task. Raises ConfigError if a sandbox or an index cannot start."""
        self._workspace.check_output_dir()
        await self.index.check()
        await self.toolset.connect()
        backend = None if self.settings.tool_provider else await self.sandbox.backend()
        return Runtime(
            settings=self.settings,
            repository=self.repository(scope),
            models=self._task_models,
            memory=self.memory(scope).recall,
            compress=ByModel(self._task_models)
            if self.settings.compressor == "llm"
            else by_template,
            toolset=self.toolset,
            hooks=self._hooks,
            skills=self._skills,
            sandbox=backend.name if backend else None,
            describe_commands=partial(
                self._bridge.overview, scope, can_install=self.toolset.offers("Install")
            ),
            workspace=self._workspace,
            masker=self.masker,
            overflow=self._overflow,
        )

    async def worker(self) -> "Worker":
        if self.cassette:
            raise ConfigError("A worker cannot record or replay: leave that setting out.")
        self.workers.join()
        self.models.check_credentials()
        await self.store.identity()  # its errors say best what is wrong with the server
        await self._runtime(self.settings.scope)
        return await self.workers.worker(
            self._runtime_with, lambda scope: self.memory(scope).consolidator.wake()
        )

    async def _runtime_with(self, scope: str, settings: Settings) -> Runtime:
        """The runtime of another process's task, with its limits and models."""
        components = self._variant(scope, settings, self.models.with_settings(settings))
        return await components._runtime(scope)

    def _make_toolset(self) -> Toolset:
        settings = self.settings
        local = LocalTools(self._workspace, settings, self.masker, self._overflow, self.writer)
        self._bridge = Bridge(self.sandbox, local, self._workspace, settings, self.masker)
        web = WebTools(settings, self._task_models, self.masker)
        return Toolset(settings, self._bridge, web.tools, list(self._hooks.named), self.mcp)

    async def close(self) -> None:
        try:
            await self.workers.finish_background_tasks()
            await asyncio.gather(*(each.consolidator.close() for each in self._memories.values()))
            for scope in list(self._memories):
                await expire_copies(
                    self.repository(scope), self.undo_copies, self.settings.trace_ttl
                )
        finally:
            if self.mcp:
                await self.mcp.close()
            await self.models.close()
            await self.tracing.close()
            await self.workers.close()
            await self.index.close()
            await self.store.close()

    def _has_credentials(self) -> bool:
        try:
            self.models.check_credentials()
        except ConfigError:
            return False
        return True


def _import_runner(request: TaskRequest) -> None:
    import_heavy("arc._runtime.runner")
    if not (request.direct or request.map):
        import_heavy("arc._runtime.graph")


async def _open_flow(runtime: Runtime, request: TaskRequest, task: Task) -> tuple[Task, Any]:
    opening = await asyncio.to_thread(import_module, "arc._flows.opening")
    opened: tuple[Task, Any] = await opening.open_flow(runtime, request, task)
    return opened
