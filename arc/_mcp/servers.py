"""An Arc's MCP servers: one connection to each, shared by all its threads."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from arc._core.collector import import_heavy
from arc._core.errors import ConfigError
from arc._mcp.config import Server
from arc._mcp.extra import require_sdk
from arc._tools.documents.allowance import ImageAllowance
from arc._tools.tool import Tool

if TYPE_CHECKING:
    from arc._mcp.connection import Connection
    from arc._mcp.tools import ServerTool


class Servers:
    def __init__(self, servers: Sequence[Server], mask: Callable[[str], str]) -> None:
        require_sdk()
        self._servers = {server.name: server for server in servers}
        self._mask = mask
        self._tools: dict[str, list[ServerTool]] = {}
        # A connection belongs to one event loop, and each `run_sync` has its own.
        self._connections: dict[asyncio.AbstractEventLoop, dict[str, Connection]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._servers)

    def tools(self) -> list[Tool]:
        """For one thread. Empty until `connect`."""
        images = ImageAllowance()
        listed = (tool for name in self._servers for tool in self._tools.get(name, ()))
        return [replace(tool, images=images) for tool in listed]

    async def connect(self) -> None:
        """Raises ConfigError if a server cannot start."""
        outcomes = await asyncio.gather(*map(self.tools_of, self._servers), return_exceptions=True)
        failures = [each for each in outcomes if isinstance(each, BaseException)]
        for failure in failures:
            if not isinstance(failure, ConfigError):
                raise failure
        if failures:
            raise ConfigError("\n".join(map(str, failures)))

    async def tools_of(self, name: str) -> Sequence[Tool]:
        if name not in self._connections.get(asyncio.get_running_loop(), {}):
            await asyncio.to_thread(import_heavy, "arc._mcp.tools")  # the SDK takes a second
        from arc._mcp.tools import server_tools

        connection = self._connection(name)
        listed = await connection.listed()
        if connection.offered is not listed:
            tools = await asyncio.to_thread(server_tools, self._servers[name], listed, self._call)
            self._tools[name], connection.offered = tools, listed
        return self._tools[name]

    async def close(self) -> None:
        connections = self._connections.pop(asyncio.get_running_loop(), {})
        await asyncio.gather(*(connection.close() for connection in connections.values()))

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> Any:
        return await self._connection(server).call(tool, arguments)

    def _connection(self, name: str) -> "Connection":
        from arc._mcp.connection import Connection

        for loop in list(self._connections):
            if loop.is_closed():
                self._connections.pop(loop, None)
        connections = self._connections.setdefault(asyncio.get_running_loop(), {})
        if name not in connections:
            connections[name] = Connection(self._servers[name], self._mask)
        return connections[name]
