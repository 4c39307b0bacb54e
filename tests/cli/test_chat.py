import signal

from arc.testing import Fault, call


def test_piped_lines_are_turns_of_one_session_that_can_change_model(cli, server):
    server.script = {"": [lambda request: f"Heard {request.prompt}"]}
    lines = "\ufeffone\r\n\n/model fast\n/etc/hosts is what?\n/cost\n/help\n/exit\nunsent\n"
    result = cli("chat", "--session", "s", stdin=lines)

    assert (result.exit_code, result.stdout) == (0, "Heard one\nHeard /etc/hosts is what?\n")
    first, second = server.requests
    assert first.model != second.model
    assert "Heard one" in second.text
    assert "2 turns, 2 requests" in result.stderr
    assert "arc chat --model fast --session s" in result.stderr

    cli("chat", "--session", "s", stdin="three")
    assert "Heard one" in server.requests[-1].text
    assert server.rejected == []


def test_piped_lines_stop_at_a_typo_or_a_pause(cli, server):
    server.script = {"Go": [call("AskUser", question="Which?")]}
    assert cli("chat", stdin="/model hiaku\nGo\n").exit_code == 2
    assert "/model" in cli("chat", stdin="/modle fast\nGo\n").stderr
    assert server.requests == []
    assert (cli("chat", stdin="Go\nGo on\n").exit_code, len(server.requests)) == (3, 1)


def test_on_a_terminal_ctrl_c_stops_a_turn_and_the_next_asks_before_each_command(
    spawn, server, terminal, workspace
):
    commands = ["touch refused", f"echo {'x' * 500}\ntouch allowed", "touch unasked"]
    server.script = {
        "Wait": [Fault.stall()],
        "Hello": [call("Thread", action="shell"), "Hi."],
        "shell": [*(call("Bash", command=command) for command in commands), "ok"],
    }
    process = spawn("chat", stdin=terminal.device, stderr=terminal.device)
    terminal.expect("arc>")
    terminal.type("Wait\r")
    process.wait_until(lambda: server.requests)
    process.send_signal(signal.SIGINT)
    terminal.expect("Interrupted")

    terminal.expect("arc>")
    terminal.type("ello\x01H\r")  # Ctrl-A goes to the start of the line
    terminal.expect("| touch refused")
    terminal.type("maybe\nn\n")
    terminal.expect(f"| echo {'x' * 500}\r\n  | touch allowed")
    terminal.type("a\n")
    terminal.expect("completed: 1 episode")
    terminal.expect("arc>")
    terminal.type("\x04")
    terminal.expect("Return to this chat")

    assert (process.communicate()[0], process.returncode) == ("Hi.\n", 0)
    ran = [name for name in ("refused", "allowed", "unasked") if (workspace / name).exists()]
    assert ran == ["allowed", "unasked"]
    assert server.rejected == []
