"""Threads use the tools of an MCP server. The model is scripted, so it needs no key.

python examples/mcp_tools.py    (needs the mcp extra; with --serve it is the server)
"""

import sys
import tempfile
from pathlib import Path


def serve() -> None:
    from mcp.server import MCPServer

    server = MCPServer("stock")

    @server.tool()
    def count(part: str) -> int:
        """How many of a part are in stock."""
        return {"bolt": 120, "nut": 85}.get(part, 0)

    server.run("stdio")


def main() -> None:
    from arc import Arc
    from arc.testing import ScriptedServer, call

    script = {
        "How many": [call("Thread", action="Count bolts"), "The episode has the count."],
        "Count bolts": [
            call("mcp__stock__count", part="bolt"),
            lambda request: f"{request.results[0]} bolts",
        ],
    }
    stock = {"command": sys.executable, "args": [str(Path(__file__).resolve()), "--serve"]}
    with ScriptedServer(script) as model, tempfile.TemporaryDirectory() as folder:
        arc = Arc(
            api_key="scripted",
            base_url=model.url,
            workspace=folder,
            instructions=False,
            index="text",
            policy="rules",
            mcp_servers={"stock": stock},
            permissions=[{"decision": "allow", "tool": "mcp__stock__count"}],
        )
        result = arc.run_sync("How many bolts have we got?")
        print("the scripted thread reported:", result.episodes[0].summary)


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else main()
