"""What the second release wrote must always open. Never change `release_2/` to make these pass."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from .test_format_1 import as_far_as

FIXTURE = Path(__file__).parent / "release_2"
MAKER = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("make_release_2.py"))))


def stored(name):
    return json.loads((FIXTURE / name).read_text("utf-8"))


@pytest.fixture(params=["folder", "imported"])
async def store(request, workspace, make_arc):
    shutil.copytree(FIXTURE / "workspace", workspace, dirs_exist_ok=True)
    if request.param == "folder":
        shutil.copytree(FIXTURE / "store", workspace / ".arc")
    else:
        assert (await make_arc().import_(stored("export.json"))).skipped == {}


async def test_rows_figures_and_memories_read_as_they_did(store, make_arc):
    expected = stored("readings.json")
    assert as_far_as(expected, await MAKER.read_back(make_arc())) == expected
    results = {result["task_id"]: result for result in expected["results"]}
    assert [row["reused"] for row in results["map-again"]["rows"]] == [True, True]
    assert [each["status"] for each in results["report"]["figures"]] == ["observed", "unverified"]


async def test_every_trace_folds_and_feedback_still_holds(store, make_arc):
    arc = make_arc()
    for task in await arc.tasks():
        for episode in await arc.episodes(task.id):
            assert episode.id.startswith("rerun") or (await arc.trace(episode.id)).messages
    notes = await arc.memory.recall("Guess when the depot opens")
    assert "opens at 8" in notes and "opens at 7" not in notes


async def test_the_kept_code_runs_again(store, make_arc, workspace, require_bubblewrap):
    (workspace / "sales.csv").write_text("region,net\nnorth,1\nsouth,2\n")
    assert (await make_arc(sandbox="bubblewrap").rerun("again", write=True)).ok
    assert (workspace / "outputs/report.md").read_text() == "Sales came to 3."
