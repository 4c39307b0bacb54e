"""Which tools the orchestrator and each thread are offered."""

import fnmatch
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Protocol

from arc._core.errors import ConfigError
from arc._core.permissions import Rule
from arc._core.settings import Settings
from arc._core.text import did_you_mean
from arc._tools.context import ThreadContext, ToolProvider
from arc._tools.groups import checked_groups
from arc._tools.importing import imported
from arc._tools.tool import Tool, as_tool, call_either

_FOR_BOTH = ("AskUser", "TellUser")
_FOR_THE_ORCHESTRATOR = ("Thread", "Wait", "Inspect", "Recall", "Remember", *_FOR_BOTH)
_FOR_THREADS = (
    *("Read", "Write", "Edit", "Glob", "Grep", "Bash", "WebFetch", "WebSearch", *_FOR_BOTH),
    *("ReadSandbox", "WriteSandbox", "CopyToSandbox", "CopyToLocal"),
)
BUILTIN_FOR_THREADS = frozenset(_FOR_THREADS)


class ToolServers(Protocol):
    """MCP servers, whose tools are known only once they are connected."""

    @property
    def names(self) -> list[str]: ...

    async def connect(self) -> None: ...

    def tools(self) -> list[Tool]: ...


class Toolset:
    """Checks the settings when it is made, so that a bad tool fails before any request."""

    def __init__(
        self,
        settings: Settings,
        builtin_provider: ToolProvider,
        web: Sequence[Tool],
        hooks: Sequence[str] = (),
        servers: ToolServers | None = None,
    ) -> None:
        known = dict.fromkeys(_FOR_THE_ORCHESTRATOR + _FOR_THREADS)
        chosen = known if settings.builtin_tools is None else settings.builtin_tools
        for name in chosen:
            if name not in known:
                hint = did_you_mean(name, known)
                raise ConfigError(f"builtin_tools names {name!r}, not one of {list(known)}.{hint}")
        provider = imported(settings.tool_provider, "tool_provider", settings.workspace)
        if isinstance(provider, type):
            raise ConfigError(f"tool_provider must be an instance of {provider.__name__}.")
        if not isinstance(provider, ToolProvider | None):
            raise ConfigError("tool_provider needs a method `tools(thread)` that returns tools.")
        self._chosen = {"Thread", *chosen}
        self._builtin_provider = builtin_provider
        self._web = web
        self._hooks = hooks
        self._custom_provider = provider
        self._thread_tools = _custom_tools(settings, "thread_tools")
        self._orchestrator_tools = _custom_tools(settings, "orchestrator_tools")
        self.groups = checked_groups(settings.tool_groups, settings.workspace)
        for_threads = self._thread_tools + [tool for each in self.groups for tool in each.tools]
        for builtin, custom in (
            (_FOR_THE_ORCHESTRATOR, self._orchestrator_tools),
            (_FOR_BOTH if self._custom_provider else _FOR_THREADS, for_threads),
        ):
            _refuse_twins([*self._chosen.intersection(builtin), *(tool.name for tool in custom)])

        self._settings, self._servers = settings, servers
        self._own_names = [*known, *(tool.name for tool in for_threads + self._orchestrator_tools)]
        if not (self._custom_provider or servers):
            _refuse_idle_rules(settings, self._own_names)

    async def connect(self) -> None:
        if self._servers:
            await self._servers.connect()
            served = [tool.name for tool in self.served]
            _refuse_twins([*set(self._own_names), *served])
            if not self._custom_provider:
                _refuse_idle_rules(self._settings, self._own_names + served)

    @property
    def served(self) -> list[Tool]:
        return self._servers.tools() if self._servers else []

    @property
    def names_for_threads(self) -> list[str]:
        """A provider makes its tools for each thread, so its class stands for them."""
        provider = self._custom_provider
        names = self._chosen.intersection(_FOR_BOTH if provider else _FOR_THREADS)
        names.update([f"the tool_provider {type(provider).__name__}"] if provider else [])
        names.update(f"the MCP server {n}" for n in (self._servers.names if self._servers else ()))
        names.update(f"the tool group {group.name}" for group in self.groups)
        names.update(f"a {name} hook" for name in self._hooks)  # no worker may skip a guard
        return sorted(names.union(tool.name for tool in self._thread_tools))

    @property
    def custom_for_threads(self) -> list[Tool]:
        grouped = [tool for group in self.groups for tool in group.tools]
        return self._thread_tools + self.served + grouped

    def offers(self, name: str) -> bool:
        return name in self._chosen

    def for_orchestrator(self, builtin: Sequence[Tool]) -> list[Tool]:
        return self._narrowed(builtin) + self._orchestrator_tools

    async def for_thread(
        self, thread: ThreadContext, builtin: Sequence[Tool], groups: Container[str] = ()
    ) -> list[Tool]:
        provider = self._custom_provider or self._builtin_provider
        provided = [as_tool(tool) for tool in await call_either(provider.tools, thread)]
        if not self._custom_provider:
            provided = self._narrowed([*provided, *self._web])
        tools = provided + self._narrowed(builtin) + self._thread_tools + self.served
        tools += [tool for each in self.groups if each.name in groups for tool in each.tools]
        _refuse_twins(tool.name for tool in tools)
        return tools

    def _narrowed(self, tools: Sequence[Tool]) -> list[Tool]:
        return [tool for tool in tools if tool.name in self._chosen]


def _custom_tools(settings: Settings, name: str) -> list[Tool]:
    return [as_tool(imported(tool, name, settings.workspace)) for tool in getattr(settings, name)]


def _refuse_idle_rules(settings: Settings, names: Sequence[str]) -> None:
    """A misspelt rule would silently fail to deny."""
    for rule in settings.permissions:
        if isinstance(rule, Rule) and not fnmatch.filter(map(str.lower, names), rule.tool.lower()):
            hint = did_you_mean(rule.tool, names)
            raise ConfigError(f"A permission rule is for {rule.tool!r}, which is no tool.{hint}")


def _refuse_twins(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(
                f"Two tools are named {name!r}. Rename one, or leave a built-in one out of "
                "builtin_tools."
            )
