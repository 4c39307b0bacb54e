"""The manual's code runs as it is printed. The model is scripted; the tools and store are real.

A block starts in a folder with sales.csv, and the files that its page says to save. The guides'
blocks depend on one another, so test_guides.py runs those.
"""

import ast
import asyncio
import inspect
import json
import logging
import socket
import sys
import tomllib
import types
from pathlib import Path

import pytest

from arc import Arc, ConfigError

from . import model
from .manual import GUIDES, PAGES, SHELLS, Block, blocks_of, each_block

PROSE = ("", "text", "markdown", "mermaid")


@pytest.fixture
def stray_contacts(server, monkeypatch):
    """Refuses and lists all but the servers that the test or its block has started."""
    listen, connect, resolve = socket.socket.listen, socket.socket.connect, socket.getaddrinfo
    ours, strays = [("127.0.0.1", int(server.url.rpartition(":")[2]))], []

    def only_if(allowed, address):
        if not allowed:
            strays.append(address)
            raise ConnectionRefusedError(f"A block of the manual may not contact {address}.")

    def noting_listen(self, *backlog):
        listen(self, *backlog)
        ours.append(self.getsockname())

    def checked_connect(self, address):
        only_if(address in ours, address)
        return connect(self, address)

    def checked_resolve(host, *rest, **options):
        only_if(host == "127.0.0.1", host)
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket.socket, "listen", noting_listen)
    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    monkeypatch.setattr(socket, "getaddrinfo", checked_resolve)
    return strays


@pytest.fixture
def enter(workspace, server, stray_contacts, monkeypatch):
    """Puts the test where a reader of the page would be."""
    server.script = model.reply
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (workspace / "sales.csv").write_text("region,revenue\nnorth,120\nsouth,80\n")

    def enter(page):
        for block in blocks_of(page):
            if block.file:
                (workspace / block.file).parent.mkdir(parents=True, exist_ok=True)
                (workspace / block.file).write_text(block.text)

    yield enter
    for module in workspace.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def run(enter, workspace, server, stray_contacts, caplog, monkeypatch):
    """Runs a Python block, and fails if it raises or if any of its work went wrong."""

    def run(block):
        enter(block.page)
        monkeypatch.syspath_prepend(workspace)  # as for a script saved there
        source = "\n" * block.line + block.text  # so that a traceback names the page's line
        code = compile(source, block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        module = types.ModuleType("manual_block")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        if inspect.iscoroutine(work := eval(code, vars(module))):
            asyncio.run(work)
        faults = [*stray_contacts, *server.rejected, *asyncio.run(stored_faults())]
        faults += [error for request in server.requests for error in request.errors]
        faults += [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
        assert faults == []

    return run


async def stored_faults():
    arc = Arc()  # not entered, as that would consolidate
    try:
        scopes = (await arc.export(all_scopes=True))["scopes"].values()
    finally:
        await arc.close()
    faults = [job["error"] for scope in scopes for job in scope["jobs"] if job["error"]]
    for record in (r for scope in scopes for r in scope["tasks"] + scope["episodes"]):
        if record["status"] != "completed":
            faults.append(f"{record['id']} is {record['status']}: {record['error']}")
        faults += record["warnings"]
        faults += [call for call in record.get("tool_calls", ()) if call["is_error"]]
    return faults


async def load(text):
    if "stages" in tomllib.loads(text):
        Path("flow.toml").write_text(text)
        async with Arc() as arc:
            return await arc.check_flow("flow.toml")
    Path("arc.toml").write_text(text)
    return Arc(trust=True).settings


@each_block("python", pages=[page for page in PAGES if page not in GUIDES])
def test_a_python_block_runs_and_nothing_in_it_fails(block, run):
    run(block)


@each_block("toml")
async def test_a_toml_block_loads_as_settings_or_as_a_flow(block, enter, stray_contacts):
    enter(block.page)
    assert await load(block.text)
    assert stray_contacts == []


@each_block("json")
def test_a_json_block_parses(block):
    assert json.loads(block.text)


def test_no_block_escapes_under_another_language():
    languages = {block.language for page in PAGES for block in blocks_of(page)}
    assert languages <= {"python", "toml", "json", *SHELLS, *PROSE}


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("Arc(max_turns=1).run_sync('Go')", "is paused"),
        ("import os; os.remove('sales.csv'); Arc().run_sync('Go')", "sales.csv"),
    ],
)
def test_a_block_whose_work_goes_wrong_without_raising_is_caught(code, fault, run):
    with pytest.raises(AssertionError, match=fault):
        run(Block(PAGES[0], 1, "python", f"from arc import Arc\n{code}"))


@pytest.mark.parametrize("text", ['thread_model = "quick"', '[stages.a]\ntool = "Raed"'])
async def test_a_toml_block_with_a_wrong_value_is_caught(text, enter):
    with pytest.raises(ConfigError, match=r"quick|Raed"):
        await load(text)
