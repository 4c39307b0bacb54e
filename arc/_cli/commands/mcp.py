"""Serving Arc to other agents."""

from arc._cli.execution import command
from arc._cli.task_flags import TaskFlags


@command
async def mcp(flags: TaskFlags) -> None:
    """Serve run, recall and remember to an MCP client, over stdio."""
    import contextlib
    import sys

    from arc._mcp.extra import require_sdk

    require_sdk()
    from arc._cli.mcp_server import server_for

    with contextlib.redirect_stdout(sys.stderr):  # a module of tools may print as it loads
        arc = flags.open_arc(ask_user="later")
    await server_for(arc, flags).run_stdio_async()
