"""What `arc run` and `arc show` say about figures."""

import json

import pytest

from arc.testing import Reply, call

ANSWER = "The total is 4,711, not 8,123."


@pytest.fixture(autouse=True)
def _script(server, workspace):
    (workspace / "total.txt").write_text("Sales\ntotal 4711 \x1b[31m\n")
    steps = [
        call("Read", path="total.txt"),
        call("Write", path="outputs/r.md", content="4,711, up 6.25%"),
        ANSWER,
    ]
    server.script = lambda request: Reply(steps[request.step])


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_run_names_unverified_figures_on_stderr(cli, flags):
    run = cli("run", "Add up", "--direct", "--yes", *flags)
    assert "not traced to any tool output: 8,123; 6.25% (in outputs/r.md)\n" in run.stderr
    assert "Unverified" not in run.stdout


def test_show_gives_each_source(cli):
    result = json.loads(cli("run", "Add up", "--direct", "--yes", "--json").stdout)
    [episode] = result["episodes"]
    source = f"{episode['id']}, Read {episode['tool_calls'][0]['id']}, total.txt, line 2"
    for name in (result["task_id"], episode["id"]):
        page = " ".join(cli("show", name).stdout.split())
        assert f"4,711 observed {source} total 4711" in page
        assert "6.25% in outputs/r.md unverified" in page
        assert "not that the analysis was right" in page
        assert "\x1b[31m" not in page
