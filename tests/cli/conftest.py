import os
import pty
import select
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from arc._cli import app

ARC = [sys.executable, "-m", "arc"]


@pytest.fixture
def environment(server, workspace, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {**server.env, "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    # `Terminal` never says where its cursor is. The prompt would stop to warn of that after two
    # seconds, and lose a Ctrl-D typed meanwhile.
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    monkeypatch.chdir(workspace)


@pytest.fixture
def cli(environment):
    """Run a command in this process."""
    return lambda *args, stdin=None: CliRunner().invoke(app, args, stdin, catch_exceptions=False)


class Process(subprocess.Popen):
    def wait_until(self, condition):
        while not condition():
            assert self.poll() is None, self.communicate()
            time.sleep(0.02)


@pytest.fixture
def spawn(environment):
    """Start a command as a process, on pipes unless told otherwise."""
    started = []

    def start(*args, **streams):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(Process([*ARC, *args], text=True, **{**pipes, **streams}))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        self.screen = b""
        self._read_to = 0

    def expect(self, text):
        deadline = time.monotonic() + 60
        while (found := self.screen.find(text.encode(), self._read_to)) < 0:
            assert time.monotonic() < deadline, self.screen[-2000:]
            if select.select([self.keyboard], [], [], 0.1)[0]:
                self.screen += os.read(self.keyboard, 65_536)
        self._read_to = found + len(text.encode())

    def type(self, text):
        os.write(self.keyboard, text.encode())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.keyboard)
    os.close(terminal.device)
