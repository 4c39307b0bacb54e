"""Checking and opening flows against what the settings offer. `arc._flows` loads on first use."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from arc._core.models import Models
from arc._core.records import Task
from arc._core.settings import Settings
from arc._orchestration.request import TaskRequest
from arc._orchestration.services import Services
from arc._orchestration.toolset import BUILTIN_FOR_THREADS, Toolset
from arc._skills.library import SkillLibrary
from arc._tools.local.files import FileTools
from arc._tools.local.search import SearchTools
from arc._tools.local.shell import Shell
from arc._tools.tool import Tool

if TYPE_CHECKING:
    from arc._flows.checks import Available
    from arc._flows.model import Flow

_LOCAL = (
    *(FileTools.read, FileTools.write, FileTools.edit),
    *(SearchTools.glob, SearchTools.grep, Shell.bash),
)


@dataclass(frozen=True)
class Flows:
    settings: Settings
    models: Models
    skills: SkillLibrary
    toolset: Toolset

    async def checked(self, flow: Any) -> "Flow":
        await self.toolset.connect()
        available = await asyncio.to_thread(self._available)
        from arc._flows.opening import checked_flow

        return await asyncio.to_thread(checked_flow, flow, available)

    async def open(self, services: Services, request: TaskRequest, task: Task) -> tuple[Task, Any]:
        available = await asyncio.to_thread(self._available)
        from arc._flows.opening import open_flow

        return await open_flow(available, services, request, task)

    def _available(self) -> "Available":
        from arc._flows.checks import Available

        toolset, local = self.toolset, {tool.name: tool for tool in _LOCAL}
        tools: dict[str, Tool | None] = {
            name: local.get(name) for name in sorted(BUILTIN_FOR_THREADS) if toolset.offers(name)
        }
        tools |= {tool.name: tool for tool in toolset.custom_for_threads}
        others = {tool.name: tool for tool in toolset.for_orchestrator([])}
        known = None if self.settings.tool_provider else tools
        return Available(self.models.resolve, self.skills.named, known, others)
