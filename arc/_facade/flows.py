"""What a flow may name, given the settings. Imported only when a flow is used."""

from arc._core.models import Models
from arc._core.settings import Settings
from arc._flows.checks import Available
from arc._orchestration.toolset import BUILTIN_FOR_THREADS, Toolset
from arc._skills.library import SkillLibrary
from arc._tools.local.files import FileTools
from arc._tools.local.search import SearchTools
from arc._tools.local.shell import Shell
from arc._tools.tool import Tool

_LOCAL = (
    *(FileTools.read, FileTools.write, FileTools.edit),
    *(SearchTools.glob, SearchTools.grep, Shell.bash),
)


def available(
    settings: Settings, models: Models, skills: SkillLibrary, toolset: Toolset
) -> Available:
    local = {tool.name: tool for tool in _LOCAL}
    tools: dict[str, Tool | None] = {
        name: local.get(name) for name in sorted(BUILTIN_FOR_THREADS) if toolset.offers(name)
    }
    tools |= {tool.name: tool for tool in toolset.custom_for_threads}
    others = {tool.name: tool for tool in toolset.for_orchestrator([])}
    return Available(
        models.resolve, skills.named, None if settings.tool_provider else tools, others
    )
