"""A task that stops says how to continue it, and that command works."""

import json
import shlex
import signal

import pytest

from arc.testing import Fault, call


def offered(errors, label):
    """The arguments of the command on the line that starts with `label`."""
    line = next(line for line in errors.splitlines() if line.startswith(label))
    program, *arguments = shlex.split(line.partition(" with: ")[2])
    assert program == "arc"
    return arguments


def shell(*commands):
    batch = [call("Bash", command=command) for command in commands]
    return {"Go": [call("Thread", action="shell"), "All done."], "shell": [batch, "ok"]}


def test_ctrl_c_stops_running_and_queued_threads_and_resume_repeats_nothing(
    spawn, cli, server, workspace
):
    slow = [call("Thread", action=f"slow {n}") for n in range(5)]
    server.script = {
        "Go": [call("Thread", action="quick"), slow, "All done."],
        "quick": [call("Bash", command="echo once >> log"), "ok"],
        "slow": [Fault.stall()],
    }
    process = spawn("run", "Go", "--concurrency", "3", "--yes", "--scope", "my team")
    process.wait_until(lambda: len(server.requests_for("slow")) == 3)
    sent = len(server.requests)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=20)
    assert (process.returncode, len(server.requests)) == (130, sent)

    server.script = {**server.script, "slow": ["ok"]}
    resumed = cli(*offered(errors, "Continue"), "--json")
    result = json.loads(resumed.stdout)
    assert (resumed.exit_code, result["text"]) == (0, "All done.")
    assert [episode["status"] for episode in result["episodes"]] == ["completed"] * 6
    assert (workspace / "log").read_text() == "once\n"
    assert len(server.requests_for("quick")) == 2


@pytest.mark.parametrize("flag", ["--max-turns", "--max-threads"])
def test_the_command_offered_at_a_limit_raises_it(cli, server, flag):
    threads = [call("Thread", action="work"), call("Thread", action="work more")]
    server.script = {"Go": [*threads, "All done."], "work": ["ok"]}
    result = cli("run", "Go", flag, "1", "--task=-odd id", "--store", "my store")
    assert result.exit_code == 3
    for _ in range(2):
        if result.exit_code == 3:
            result = cli(*offered(result.stderr, "Continue"))
    assert (result.exit_code, result.stdout) == (0, "All done.\n")


def test_the_command_offered_at_a_deadline_allows_longer(cli, server):
    server.script = {"Go": [Fault.stall()]}
    result = cli("run", "Go", "--task", "t", "--deadline", "0.05")
    assert result.exit_code == 3
    assert offered(result.stderr, "Continue") == ["resume", "t", "--deadline", "0.1"]


def test_the_command_offered_at_a_budget_raises_it(cli, server):
    server.script = {"Go": ["All done."]}
    result = cli("run", "Go", "--task", "t", "--budget", "0.001")
    assert (result.exit_code, server.requests) == (3, [])
    assert cli(*offered(result.stderr, "Continue")).stdout == "All done.\n"


def test_an_approval_is_listed_answered_and_then_resumed(cli, server, workspace):
    server.script = shell("touch made")
    paused = cli("run", "Go", "--scope", "a")
    assert (paused.exit_code, cli("answer", "--json").stdout) == (3, "[]\n")
    assert "--yes" in offered(paused.stderr, "Or allow")
    assert "| touch made" in cli(*offered(paused.stderr, "Read all")).stdout

    answered = cli(*offered(paused.stderr, "Approve"))
    assert cli(*offered(paused.stderr, "Approve")).exit_code == 1
    assert cli(*offered(answered.stderr, "Continue")).stdout == "All done.\n"
    assert (workspace / "made").exists()


def test_a_question_is_answered_by_the_number_of_an_option(cli, server):
    ask = call("AskUser", question="Which?", options=["net", "gross"])
    server.script = {"Go": [ask, lambda request: request.results[0]]}
    assert cli("run", "Go", "--task", "t").exit_code == 3
    [question] = json.loads(cli("answer", "--json").stdout)
    assert cli("answer", question["id"]).exit_code == 2
    assert cli("answer", question["id"], "2").exit_code == 0
    assert cli("resume", "t").stdout == "gross\n"


def test_unknown_ids_are_wrong_usage(cli):
    assert [cli("resume", "x").exit_code, cli("answer", "x", "yes").exit_code] == [2, 2]
