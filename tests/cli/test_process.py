"""What only a real process shows: imports, signals, terminals and pipes."""

import json
import os
import signal
import subprocess
import sys
import time

from arc.testing import Fault, call


def shell_script(*commands):
    return {
        "Go": [call("Thread", action="shell"), "All done."],
        "shell": [*(call("Bash", command=command) for command in commands), "ok"],
    }


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "arc", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"pydantic", "anthropic", "langgraph", "rich", "asyncio"}


def test_a_terminal_is_asked_before_each_command(spawn, server, terminal, workspace):
    long_command = f"echo {'x' * 500}\ntouch allowed"
    server.script = shell_script("touch refused", long_command, "touch unasked")
    terminal.type("y\n")  # too early to count
    process = spawn("run", "Go", stdin=terminal.device, stderr=terminal.device)

    terminal.expect("| touch refused")
    terminal.type("maybe\nn\n")
    terminal.expect(f"| echo {'x' * 500}\r\n  | touch allowed")
    terminal.type("a\n")
    terminal.expect("completed: 1 episode")

    assert (process.communicate()[0], process.returncode) == ("All done.\n", 0)
    ran = [name for name in ("refused", "allowed", "unasked") if (workspace / name).exists()]
    assert ran == ["allowed", "unasked"]


def test_ctrl_c_at_a_question_stops_at_once_and_keeps_the_task(spawn, cli, server, terminal):
    server.script = shell_script("true")
    process = spawn("run", "Go", "--task", "t", stdin=terminal.device)
    terminal.expect("[y]es")
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=2)

    assert process.returncode == 130
    assert "Traceback" not in errors
    assert "paused (interrupted)" in cli("show", "t").stdout


def test_a_running_task_can_be_shown_and_sigterm_pauses_it(spawn, cli, server):
    server.script = {"Go": [call("Thread", action="hang")], "hang": [Fault.stall()]}
    process = spawn("run", "Go", "--task", "t", "--json")
    while not server.requests_for("hang"):
        assert process.poll() is None
        time.sleep(0.05)
    assert "running" in cli("show", "t").stdout

    process.terminate()
    output, _ = process.communicate(timeout=2)
    assert (process.returncode, json.loads(output)["reason"]) == (130, "interrupted")


def test_a_closed_pipe_is_quiet(spawn):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("export", stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)
