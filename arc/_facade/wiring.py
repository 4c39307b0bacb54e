"""From settings to concrete parts."""

import asyncio
import functools

from arc._core.errors import ConfigError
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._facade.undo import expire_copies, undo_folder
from arc._loop.late_bill import billing_consolidation
from arc._models.gateway import Gateway
from arc._orchestration.services import Services
from arc._orchestration.toolset import Toolset
from arc._skills.library import SkillLibrary
from arc._tools.local.provider import LocalTools
from arc._tools.local.undo_copies import UndoCopies
from arc._tools.local.workspace import Workspace
from arc._tools.local.writing import Writer
from arc._tools.overflow import Overflow
from arc._tools.secrets import Masker
from arc._tools.web.provider import WebTools
from arc.consolidation import ByModel, ScopeMemory, by_template
from arc.consolidation._policies.names import chosen_policy
from arc.sandbox._bridge.provider import Bridge
from arc.sandbox._choice import SandboxChoice
from arc.stores import SQLiteStore, open_index, open_store


class Parts:
    """Making them checks the settings, but opens no file and no connection."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = Gateway(settings)
        self.masker = Masker.for_settings(settings)
        self.store = open_store(settings.store, settings.workspace, settings.sync_writes)
        self.index = open_index(self.store, settings.index, settings.embedder)
        store_folder = self.store.folder if isinstance(self.store, SQLiteStore) else None
        self._workspace = Workspace(settings.workspace, settings.output_dir, store_folder)
        self._overflow = Overflow()
        self.undo_copies = UndoCopies(undo_folder(self.store, self._workspace), self._workspace)
        self.writer = Writer(self.undo_copies)
        local = LocalTools(self._workspace, settings, self.masker, self._overflow, self.writer)
        self.sandbox = SandboxChoice(settings)
        bridge = Bridge(self.sandbox, local, self._workspace, settings, self.masker)
        web = WebTools(settings, self.models, self.masker)
        self._toolset = Toolset(settings, bridge, web.tools)
        self._skills = SkillLibrary(settings)
        self._policy = chosen_policy(settings.policy, self._has_credentials)
        self._memories: dict[str, ScopeMemory] = {}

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
                models=self.models,
                billing=functools.partial(billing_consolidation, repository),
                max_memories=self.settings.max_memories,
                workspace=self.settings.workspace,
                undo_folder=self.undo_copies.folder_of(scope),
            )
            self._memories.setdefault(scope, memory)
        return self._memories[scope]

    async def services(self, scope: str) -> Services:
        """Raises ConfigError if a sandbox or an index that was asked for cannot start."""
        await self.index.check()
        backend = None if self.settings.tool_provider else await self.sandbox.backend()
        return Services(
            settings=self.settings,
            repository=self.repository(scope),
            models=self.models,
            memory=self.memory(scope).recall,
            compress=ByModel(self.models) if self.settings.compressor == "llm" else by_template,
            toolset=self._toolset,
            skills=self._skills,
            sandbox=backend.name if backend else None,
            workspace=self._workspace,
            masker=self.masker,
            overflow=self._overflow,
        )

    async def close(self) -> None:
        try:
            await asyncio.gather(*(each.consolidator.close() for each in self._memories.values()))
            for scope in list(self._memories):
                await expire_copies(
                    self.repository(scope), self.undo_copies, self.settings.trace_ttl
                )
        finally:
            await self.models.close()
            await self.index.close()
            await self.store.close()

    def _has_credentials(self) -> bool:
        try:
            self.models.check_credentials()
        except ConfigError:
            return False
        return True
