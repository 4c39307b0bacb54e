import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "dabench.py"))


@pytest.fixture
def benchmark(monkeypatch, capsys):
    """The exit code and the output. Each question runs in a process of its own."""

    def run(data, *flags):
        monkeypatch.setattr(sys, "argv", ["dabench.py", "--data", str(data), *flags])
        return BENCHMARK["main"](), capsys.readouterr().out

    return run


@pytest.fixture
def one_question(tmp_path):
    """A question whose answer is 6, and a solution that takes the mean instead of the sum."""
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "t.csv").write_text("n\n1\n2\n3\n")
    task = {"id": 1, "file": "t.csv", "level": "easy", "answers": {"total": "6"}}
    task |= {"question": "Add up n.", "constraints": "None.", "format": "@total[sum]"}
    script = "import importlib.util; assert importlib.util.find_spec('pandas')\n"
    script += "n = open('t.csv').read().split()[1:]\nprint(f'@total[{sum(map(int, n)) / len(n)}]')"
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    (tmp_path / "solutions.jsonl").write_text(json.dumps({"id": 1, "script": script}))
    return tmp_path


@pytest.fixture
def data():
    folder = Path(os.environ.get("ARC_TEST_DATA") or ROOT.parent / "shared" / "data", "dabench")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install bubblewrap.")
    return folder


# Bracketed numbers; bare CRs and spaces in the name; = and + in it.
@pytest.mark.parametrize("number", [56, 69, 650])
async def test_a_known_solution_gives_its_published_answer_in_a_sandbox(
    data, make_arc, workspace, number
):
    [question] = [each for each in BENCHMARK["load_questions"](data) if each.id == number]
    shutil.copyfile(question.table, workspace / question.table.name)
    arc = make_arc(BENCHMARK["scripted_model"]([question], data), sandbox="bubblewrap")

    result = await arc.run(question.prompt)

    assert BENCHMARK["mistakes"](question, result.text) == []


@pytest.mark.skipif(not os.environ.get("ARC_TEST_SLOW"), reason="Set ARC_TEST_SLOW=1.")
@pytest.mark.timeout(900)
def test_every_known_solution_passes_through_the_command(benchmark, data):
    code, printed = benchmark(data, "--scripted", "--sandbox", "bubblewrap")

    assert "Accuracy: 24/24" in printed
    assert code == 0


def test_a_wrong_solution_runs_without_a_sandbox_and_is_scored_wrong(benchmark, one_question):
    code, printed = benchmark(one_question, "--sandbox", "none", "--only", "1")

    assert "wrong: total is '2.0', not '6'" in printed
    assert "Accuracy: 0/1" in printed
    assert "checks the pipeline, not a model" in printed
    assert code == 1


def test_with_a_key_the_model_behind_it_answers_and_flags_reach_arc(
    benchmark, one_question, server, monkeypatch
):
    server.script = {"Add up n.": ["@total[6.0]"]}
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)

    code, printed = benchmark(one_question, "--model", "fast")

    assert "Accuracy: 1/1" in printed
    assert "pipeline" not in printed
    assert "haiku" in server.requests[0].model
    assert code == 0
