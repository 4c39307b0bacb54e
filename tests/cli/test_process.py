"""What only a real process shows: imports, signals, terminals and pipes."""

import json
import os
import signal
import subprocess
import sys

from arc.testing import Fault, call


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "arc", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"pydantic", "anthropic", "langgraph", "rich", "asyncio"}


def test_a_question_on_a_terminal_yields_to_an_answer_from_elsewhere_and_to_ctrl_c(
    spawn, cli, server, terminal, workspace
):
    first, second, third = (call("Bash", command=f"touch {name}") for name in "abc")
    server.script = {"Go": [call("Thread", action="shell")], "shell": [[first, second], third]}
    terminal.type("y\n")  # too early to count
    process = spawn("run", "Go", "--task", "t", stdin=terminal.device)
    terminal.expect("[o]ne at a time: ")
    terminal.type("o\n")
    terminal.expect("[a]lways for this task: ")
    terminal.type("y")  # never entered
    [question] = json.loads(cli("answer", "--json").stdout)
    assert "goes on by itself" in cli("answer", question["id"], "no").stderr
    terminal.expect("answered elsewhere")
    terminal.expect("| touch b")
    terminal.type("y\n")
    terminal.expect("| touch c")

    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=20)

    assert process.returncode == 130
    assert "Traceback" not in errors
    assert "paused (interrupted)" in cli("show", "t").stdout
    assert [name for name in "abc" if (workspace / name).exists()] == ["b"]


def test_a_running_task_can_be_shown_and_sigterm_pauses_it(spawn, cli, server):
    server.script = {"Go": [call("Thread", action="hang")], "hang": [Fault.stall()]}
    process = spawn("run", "Go", "--task", "t", "--json")
    process.wait_until(lambda: server.requests_for("hang"))
    assert "running" in cli("show", "t").stdout

    process.terminate()
    output, _ = process.communicate(timeout=20)
    assert (process.returncode, json.loads(output)["reason"]) == (130, "interrupted")


SIGNAL_TO_ANOTHER_THREAD = """
import asyncio, signal, threading
from arc._cli.execution import _exit_code_of

async def wait():
    send = lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    threading.Timer(0.1, send).start()
    await asyncio.Event().wait()

raise SystemExit(_exit_code_of(wait()))
"""


def test_ctrl_c_wakes_an_idle_command_whichever_thread_gets_the_signal():
    command = [sys.executable, "-c", SIGNAL_TO_ANOTHER_THREAD]
    assert subprocess.run(command, timeout=20).returncode == 130


def test_a_closed_pipe_is_quiet(spawn):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("export", stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)
