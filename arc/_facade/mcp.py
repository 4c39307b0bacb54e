"""The MCP servers that the settings name. They come first, as the masker must know their keys."""

from pathlib import Path
from typing import TYPE_CHECKING

from arc._core.settings import Settings
from arc._tools.secrets import Masker

if TYPE_CHECKING:
    from arc._mcp.servers import Servers


def masker_and_servers(settings: Settings) -> "tuple[Masker, Servers | None, list[Path]]":
    """Also gives the files that start the servers, which a thread may not write."""
    if not settings.mcp_servers:
        return Masker.for_settings(settings), None, []
    from arc._mcp.config import configured_servers, files_that_start
    from arc._mcp.servers import Servers

    servers = configured_servers(settings)
    masker = Masker.for_settings(settings, [pair for each in servers for pair in each.variables()])
    files = files_that_start(servers, settings)
    return masker, Servers(servers, masker.mask) if servers else None, files
