"""The SDK is an extra."""

from importlib.util import find_spec

from arc._core.errors import ConfigError
from arc._core.text import how_to_install


def require_sdk() -> None:
    if find_spec("mcp") is None:
        raise ConfigError(f"MCP needs the mcp extra. {how_to_install('mcp')}")
