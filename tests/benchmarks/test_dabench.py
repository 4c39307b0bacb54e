import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from arc.testing import ScriptedServer

ROOT = Path(__file__).parents[2]


def benchmark(data, *flags, **env):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
    command = [sys.executable, ROOT / "benchmarks" / "dabench.py", "--data", data, *flags]
    return subprocess.run(command, env=clean | env, capture_output=True, text=True, check=False)


@pytest.fixture
def one_question(tmp_path):
    """A question whose answer is 6, and a solution that takes the mean instead of the sum."""
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "t.csv").write_text("n\n1\n2\n3\n")
    task = {"id": 1, "file": "t.csv", "level": "easy", "answers": {"total": "6"}}
    task |= {"question": "Add up n.", "constraints": "None.", "format": "@total[sum]"}
    script = "n = open('t.csv').read().split()[1:]\nprint(f'@total[{sum(map(int, n)) / len(n)}]')"
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    (tmp_path / "solutions.jsonl").write_text(json.dumps({"id": 1, "script": script}))
    return tmp_path


@pytest.fixture
def data():
    folder = Path(os.environ.get("ARC_TEST_DATA") or ROOT.parent / "shared" / "data", "dabench")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    return folder


SLOW = pytest.mark.skipif(not os.environ.get("ARC_TEST_SLOW"), reason="Set ARC_TEST_SLOW=1.")
AWKWARD = ["56", "69", "650"]  # bracketed numbers; bare CRs and spaces in the name; = and + in it


@pytest.mark.timeout(900)
@pytest.mark.parametrize("only", [AWKWARD, pytest.param([], marks=SLOW)], ids=["awkward", "all"])
def test_known_solutions_give_their_published_answers_in_a_sandbox(data, only):
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install bubblewrap.")

    run = benchmark(
        data, "--scripted", "--sandbox", "bubblewrap", *(["--only", *only] if only else [])
    )

    count = len(only) or 24
    assert f"Accuracy: {count}/{count}" in run.stdout, run.stdout + run.stderr
    assert "checks the pipeline, not a model" in run.stdout
    assert run.returncode == 0


def test_known_solutions_also_work_without_a_sandbox(data):
    run = benchmark(data, "--scripted", "--sandbox", "none", "--only", "14")

    assert "Accuracy: 1/1" in run.stdout, run.stdout + run.stderr


def test_a_wrong_solution_is_scored_wrong(one_question):
    run = benchmark(one_question)

    assert "wrong: total is '2.0', not '6'" in run.stdout
    assert "Accuracy: 0/1" in run.stdout
    assert run.returncode == 1


def test_with_a_key_the_model_behind_it_answers_and_flags_reach_arc(one_question):
    with ScriptedServer({"Add up n.": ["@total[6.0]"]}) as server:
        run = benchmark(one_question, "--model", "fast", **server.env)

    assert "Accuracy: 1/1" in run.stdout
    assert "pipeline" not in run.stdout
    assert "haiku" in server.requests[0].model
