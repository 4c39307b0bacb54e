import json

import pytest

from arc.testing import call


@pytest.fixture
def episode(cli, server):
    writes = [call("Write", path=name, content="x") for name in "ab"]
    server.script = {"Go": [call("Thread", action="work"), "Done."], "work": [writes, "ok"]}
    return json.loads(cli("run", "Go", "--json").stdout)["episodes"][0]["id"]


def test_a_conflict_is_reported_and_fails_the_command(cli, episode, workspace):
    (workspace / "a").write_text("mine")
    result = cli("undo", episode)
    assert result.exit_code == 1
    assert result.stdout.startswith("Removed b\nConflict, so a stays")
    assert json.loads(cli("undo", episode, "--json").stdout)["already_undone"] == ["b"]
    assert cli("undo", "ep_unknown").exit_code == 2


def test_a_terminal_sees_the_plan_and_may_decline(spawn, terminal, episode, workspace):
    process = spawn("undo", episode, stdin=terminal.device)
    terminal.expect("| Remove b")
    terminal.expect("> ")
    terminal.type("n\n")
    assert "Nothing was undone" in process.communicate()[1]
    assert (workspace / "a").exists()
