"""Follows a guide from top to bottom, as its reader would.

A block whose sentence ends "as `NAME`:" is saved, and a shell block is run. Any other text block
is output: each of its lines, in which … is anything, must be in what the last shell block printed.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from typer.testing import CliRunner

from arc._cli import app

from .manual import SHELLS, blocks_of

INSTALLING = ("python3", "source", "pip", "sudo", "brew", "export")


class Reader:
    """With `environment`, the folder of a virtual environment, it runs the programs there."""

    def __init__(self, environment=None):
        self.bin = environment and Path(environment, "bin")
        self.printed = {}  # by command
        self._latest = ""

    def follow(self, page):
        for block in blocks_of(page):
            if block.file:
                Path(block.file).parent.mkdir(parents=True, exist_ok=True)
                Path(block.file).write_text(block.text)
            elif block.language in SHELLS:
                lines = block.text.replace("\\\n", "").splitlines()
                self._latest = "".join(self.enter(line) for line in lines)
            else:
                assert block.language == "text", f"Line {block.line} is neither saved nor run"
                for line in block.text.splitlines():
                    pattern = ".*".join(map(re.escape, line.split("…")))
                    assert re.search(pattern, self._latest), f"{line!r} is not in:\n{self._latest}"

    def enter(self, line):
        """Runs one command, which must succeed, and gives what it printed."""
        words, stdin = shlex.split(line, comments=True), ""
        if "<" in words:
            *words, _, name = words
            stdin = Path(name).read_text()
        if "EPISODE_ID" in words:
            shown = [*self.printed.values()][-1]
            words[words.index("EPISODE_ID")] = re.search(r"\bep_\w+", shown)[0]
        code, output = self._run(words, stdin)
        print(f"$ {shlex.join(words)}\n{output}")
        assert code == 0, f"`{line}` exited with {code}:\n{output}"
        self.printed[line] = output
        return output

    def _run(self, words, stdin):
        match words:
            case ["mkdir", name]:
                Path(name).mkdir()
            case ["cd", name]:
                os.chdir(name)
            case ["arc", "view", *_]:
                return self._view(words[1:])
            case ["arc" | "python" as program, *rest] if self.bin:
                done = subprocess.run(
                    [self.bin / program, *rest],
                    input=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                return done.returncode, done.stdout
            case ["arc", *rest]:
                done = CliRunner().invoke(app, rest, stdin, catch_exceptions=False)
                return done.exit_code, done.output
            case ["python", script]:
                return 0, _run_script(script)
            case _:
                assert words[0] in INSTALLING, f"Cannot run {words[0]}"
        return 0, ""

    def _view(self, arguments):
        arc = [self.bin / "arc"] if self.bin else [sys.executable, "-m", "arc"]
        with subprocess.Popen([*arc, *arguments], stdout=subprocess.PIPE, text=True) as viewer:
            try:
                address = viewer.stdout.readline()
                handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
                with urllib.request.build_opener(*handlers).open(address.strip()) as page:
                    assert b"<script" in page.read()
            finally:
                viewer.send_signal(signal.SIGINT)
        return 0, address


def _run_script(script):
    sys.path.insert(0, str(Path.cwd()))
    try:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(script, run_name="__main__")
    finally:
        sys.path.remove(str(Path.cwd()))
        for module in Path().glob("*.py"):
            sys.modules.pop(module.stem, None)
    return output.getvalue()
