"""The SDK is an extra."""

from importlib.util import find_spec

from arc._core.errors import ConfigError


def require_sdk() -> None:
    if find_spec("mcp") is None:
        raise ConfigError("MCP needs the mcp extra. Run: pip install 'arc-threads[mcp]'")
