"""An orchestrator, concurrent threads on tiered models, and memory that shows its sources.

The names below are the public surface. Each loads on first use, so `import arc` is instant.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arc._agent.hook_events import (
        AfterResponse,
        AfterTool,
        BeforeRequest,
        BeforeTool,
        BeforeTurn,
        BeforeTurnEnd,
        ToolDecision,
        TransformContext,
    )
    from arc._core.errors import ArcError, ConfigError, NotFoundError, StoreError, ToolError
    from arc._core.events import Event
    from arc._core.records import (
        Artifact,
        CostEstimate,
        Episode,
        EpisodeTrace,
        Feedback,
        Figure,
        Hit,
        LongTermMemory,
        MapRow,
        Question,
        RunResult,
        SessionMemo,
        Task,
        ValueSource,
    )
    from arc._core.settings import Rule
    from arc._core.usage import Price, Usage
    from arc._facade.arc import Arc
    from arc._facade.run import Run
    from arc._flows.model import Flow
    from arc._tools.context import ThreadContext, ToolContext, ToolProvider
    from arc._tools.groups import ToolGroup
    from arc._tools.tool import Finish, tool

__all__ = [
    "AfterResponse",
    "AfterTool",
    "Arc",
    "ArcError",
    "Artifact",
    "BeforeRequest",
    "BeforeTool",
    "BeforeTurn",
    "BeforeTurnEnd",
    "ConfigError",
    "CostEstimate",
    "Episode",
    "EpisodeTrace",
    "Event",
    "Feedback",
    "Figure",
    "Finish",
    "Flow",
    "Hit",
    "LongTermMemory",
    "MapRow",
    "NotFoundError",
    "Price",
    "Question",
    "Rule",
    "Run",
    "RunResult",
    "SessionMemo",
    "StoreError",
    "Task",
    "ThreadContext",
    "ToolContext",
    "ToolDecision",
    "ToolError",
    "ToolGroup",
    "ToolProvider",
    "TransformContext",
    "Usage",
    "ValueSource",
    "tool",
]

# Lightest first: a name comes from the first of these that has it.
_HOMES = (
    "_core.errors",
    "_core.usage",
    "_core.records",
    "_core.events",
    "_core.settings",
    "_tools.context",
    "_tools.tool",
    "_tools.groups",
    "_agent.hook_events",
    "_facade.arc",
    "_flows.model",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        from arc._core.collector import import_heavy

        for home in _HOMES:
            if found := getattr(import_heavy(f"arc.{home}"), name, None):
                return globals().setdefault(name, found)
    raise AttributeError(f"module 'arc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
