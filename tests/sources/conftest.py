import pytest

from arc._core.entries import ToolResultEntry
from arc._core.models import text_block
from arc._core.settings import Settings
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.local.provider import LocalTools
from arc._tools.local.workspace import Workspace
from arc._tools.overflow import Overflow
from arc._tools.secrets import Masker


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, tmp_path / "outputs", tmp_path / ".arc")


@pytest.fixture
def call(workspace):
    """Calls a real file tool, and gives the call and its result as a transcript holds them."""
    provider = LocalTools(workspace, Settings(), Masker(["hunter2-0123456789"]), Overflow())
    tools = {tool.name: tool for tool in (*provider.files(), *provider.search)}
    thread = ThreadContext("task", "session", "default", workspace.root)

    async def call(name, **arguments):
        context = ToolContext(thread, "call")
        shown = await tools[name].invoke(tools[name].validate(arguments), context)
        thread._evidence.absorb(context.evidence)
        content = shown if isinstance(shown, str) else [text_block(shown.text), *shown.media]
        result = ToolResultEntry(id="call", content=content, evidence=context.evidence)
        return {"name": name, "input": arguments}, result

    return call
