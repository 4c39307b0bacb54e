import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from arc import ConfigError, lab
from arc._cli import app
from arc.lab._series import answer_in, matches
from arc.testing import Reply, call

TWO = lab.data_tasks(tasks=2)
LESSON = "Order exports are separated by semicolons, and their amounts are in cents."


@pytest.fixture
def settings(server, require_bubblewrap):
    return {"api_key": "scripted-key", "base_url": server.url, "sandbox": "bubblewrap"}


def learner(request):
    """Fails once and answers in cents, unless it has been shown the lesson."""
    task = next(task for task in TWO.tasks if task.prompt in request.prompt)
    if request.is_orchestrator:
        if request.step:
            return next(line for line in request.results[0].splitlines() if "ANSWER" in line)
        return call("Thread", action=task.prompt + " Careful." * (LESSON in request.text))
    is_careful = request.prompt.endswith("Careful.")
    if not request.step:
        failing = f"echo 'KeyError: amount in row {len(task.prompt)}'; exit 1"
        return call("Bash", command=task.solution if is_careful else failing)
    if is_careful:
        return f"ANSWER: {request.results[0].split()[0]}"
    in_cents = next(a for a, why in task.mistakes.items() if "cents" in why and "\n" not in why)
    return f"{LESSON}\nANSWER: {in_cents}"


async def test_memory_shows_in_the_curve_and_no_memory_repeats_its_errors(server, settings):
    server.script = learner
    curves = await lab.run_series(TWO, "keep-all", budget_usd=50, feedback=False, **settings)
    scores = {
        name: [(task.success, len(task.errors), task.repeated_errors) for task in tasks]
        for name, tasks in curves.results.items()
    }
    assert scores == {
        "no memory": [(False, 2, 0), (False, 2, 2)],
        "keep-all": [(False, 2, 0), (True, 0, 0)],
    }
    tasks = [task for each in curves.results.values() for task in each]
    assert sum(task.steps for task in tasks) == len(server.requests)
    assert curves.cost_usd == pytest.approx(sum(task.cost_usd for task in tasks))
    for shown in (str(curves), curves._repr_html_(), curves.plot().get_supxlabel()):
        assert "only checks the plumbing" in shown


async def test_the_reason_for_a_wrong_answer_reaches_the_next_task(server, settings):
    first, second = TWO.tasks
    wrong, reason = next(iter(first.mistakes.items()))
    server.script = {"": [f"ANSWER: {wrong}"]}
    await lab.run_series(TWO, "rules", budget_usd=50, **settings)
    without, with_rules = (r for r in server.requests if second.prompt in r.prompt)
    assert reason in with_rules.text and "<recalled_notes>" not in without.text


async def test_the_budget_covers_the_whole_series(server, settings):
    server.script = {"": [Reply("ANSWER: 1", usage={"output_tokens": 8_000})]}
    curves = await lab.run_series(lab.data_tasks(), "rules", budget_usd=1, **settings)
    assert 0.5 < curves.cost_usd <= 1 and "budget" in curves.stopped.lower()
    assert 0 < len(curves["rules"]) == len(curves["no memory"]) < 8


async def test_a_task_that_runs_out_of_turns_is_wrong_and_the_series_goes_on(server, settings):
    server.script = {"": [call("Recall", query="orders")]}
    curves = await lab.run_series(TWO, "rules", budget_usd=50, max_turns=1, **settings)
    assert [task.success for task in curves["rules"]] == [False, False] and not curves.stopped


async def test_no_command_runs_outside_the_sandbox(server, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("ARC_PERMISSIONS", "allow")
    server.script = {
        "Go": [call("Thread", action="Touch it", local=True), "ANSWER: 1"],
        "Touch it": [call("Bash", command=f"touch {tmp_path}/made"), "Done"],
    }
    series = lab.Series("one", [lab.SeriesTask("Go", "1")])
    curves = await lab.run_series(series, "rules", budget_usd=50, **settings)
    assert curves["rules"][0].errors and not (tmp_path / "made").exists()
    with pytest.raises(ConfigError, match="in a sandbox"):
        await lab.run_series(series, "rules", budget_usd=50, **settings | {"sandbox": "none"})


def test_the_command_runs_a_users_series_with_a_scripted_model(
    require_bubblewrap, tmp_path, monkeypatch
):
    monkeypatch.setenv("ARC_SANDBOX", "bubblewrap")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("x\ny\n")
    tasks = [{"prompt": "Lines?", "answer": 2, "files": ["a.txt"], "solution": "wc -l < a.txt"}]
    (tmp_path / "mine.json").write_text(json.dumps(tasks))
    arguments = ["lab", "--series", "mine.json", "--scripted", "--json"]
    curves = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert list(curves["results"]) == ["no memory", "rules", "model"]
    assert all(task["success"] for (task,) in curves["results"].values())
    assert "The model is scripted" in str(lab.LearningCurves(**curves))


@pytest.mark.parametrize("seed", range(3))
def test_each_answer_is_what_the_file_gives_and_each_trap_changes_one(seed, tmp_path):
    traps = set()
    for task in lab.data_tasks(seed, tasks=5).tasks:
        for name, text in task.files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        code = "\n".join(task.solution.splitlines()[1:-1])
        printed = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path)
        assert matches(printed.decode(), task.answer)
        assert task.mistakes and not any(matches(wrong, task.answer) for wrong in task.mistakes)
        traps.update(line for why in task.mistakes.values() for line in why.splitlines())
    assert len(traps) == 4


@pytest.mark.parametrize(
    ("reply", "expected", "is_right"),
    [
        ("Of 3 files.\n**ANSWER:** €1,234.50.", "1234.50", True),
        ("ANSWER: 1234.504", "1234.50", True),
        ("ANSWER: 1234.51", "1234.50", False),
        ("ANSWER: 123450", "1234.50", False),
        ("ANSWER: -12", "12", False),
        ("ANSWER: 12.4", "12", False),
        ("ANSWER: 12 or 13", "12", False),
        ("It may be 12.\nANSWER: 13", "12", False),
        ("answer: north", "North", True),
        ("ANSWER: not North", "North", False),
        ("", "12", False),
    ],
)
def test_only_the_stated_answer_counts(reply, expected, is_right):
    assert matches(answer_in(reply), expected) is is_right


@pytest.mark.parametrize("path", ["../a.csv", "/a.csv", "arc.toml"])
def test_a_tasks_files_stay_in_its_workspace(path):
    with pytest.raises(ConfigError, match="cannot be a task's file"):
        lab.SeriesTask("Go", "1", {path: ""})
