import os

import pytest

from arc import Arc
from arc.testing import ScriptedServer


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ARC_", "ANTHROPIC_")) and not name.startswith("ARC_TEST_"):
            monkeypatch.delenv(name)
    # A test that wants a sandbox, vectors or the model policy asks for them.
    for name, value in {"SANDBOX": "none", "INDEX": "text", "POLICY": "rules"}.items():
        monkeypatch.setenv(f"ARC_{name}", value)


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
async def make_arc(server, workspace):
    """Makes Arcs that talk to the scripted server, and checks that it rejected nothing."""
    made = []

    def make(script=None, **settings):
        if script is not None:
            server.script = script
        defaults = {"workspace": workspace, "permissions": "allow", "api_key": "scripted-key"}
        made.append(Arc(**{**defaults, "base_url": server.url, **settings}))
        return made[-1]

    yield make
    for arc in made:
        await arc.close()
    assert server.rejected == []
