"""The tutorial and each how-to guide work from start to end, with a scripted model.

To try a release, install its wheel in a new virtual environment and name that in ARC_TEST_VENV.
"""

import asyncio
import os
import re
import shutil
import threading
import zipfile
from functools import partial
from pathlib import Path

import openpyxl
import pytest
from aiohttp import test_utils

from arc import lab

from . import guide_models
from .manual import GUIDES, blocks_of
from .reader import Reader


@pytest.fixture
def follow(server, workspace, tmp_path, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workspace)
    # `arc doctor` would ask this machine's container engine and E2B account for leaked sandboxes.
    monkeypatch.delenv("E2B_API_KEY", raising=False)
    (programs := tmp_path / "bin").mkdir()
    for name in ("bash", "sh", "bwrap", "cat", "chmod", "rm"):
        if found := shutil.which(name):
            (programs / name).symlink_to(found)

    def follow(name):
        (page,) = (page for page in GUIDES if page.stem == name)
        server.script = getattr(guide_models, name.replace("-", "_"), {})
        reader = Reader(os.environ.get("ARC_TEST_VENV"))
        monkeypatch.setenv("PATH", str(programs))
        reader.follow(page)
        assert server.rejected == []
        assert [error for request in server.requests for error in request.errors] == []
        return reader

    return follow


@pytest.fixture
def _sandbox(require_bubblewrap, monkeypatch):
    monkeypatch.setenv("ARC_SANDBOX", "bubblewrap")


def test_every_guide_has_a_test():
    names = [f"test_{page.stem.replace('-', '_')}" for page in GUIDES]
    assert [name for name in names if name not in globals()] == []


@pytest.mark.usefixtures("_sandbox")
def test_tutorial(follow):
    reader = follow("tutorial")
    assert "25,550" in Path("outputs/summary.md").read_text()
    assert "observed" in reader.printed["arc show first"]
    assert "csv.DictReader" in reader.printed["arc show EPISODE_ID"]


def test_table_from_documents(follow, server):
    reader = follow("table-from-documents")
    trial, whole, _ = reader.printed
    assert "1 item: 1 completed" in reader.printed[trial]
    assert "Nothing was run" not in reader.printed[whole]
    assert "Nothing was run" in reader.enter(whole)  # under the same --task
    book = openpyxl.load_workbook("invoices.xlsx")
    header, *cells = book.active.values
    rows = [dict(zip(header, each, strict=True)) for each in cells]
    assert [(row["total"], row["unverified"]) for row in rows] == [(1200, None), (2558.5, None)]
    assert "Sources" in book.sheetnames
    assert len(server.requests) == 2  # the row that was tried is not sent again


@pytest.mark.usefixtures("_sandbox")
def test_monthly_report(follow):
    follow("monthly-report")
    assert Path("outputs/2026-01.md").read_text() == "- South took 10,860.\n- North took 10,500.\n"
    assert Path("outputs/2026-02.md").read_text() == "- South took 11,710.\n- North took 10,890.\n"
    assert "csv.DictReader" in Path("january.ipynb").read_text()


@pytest.mark.usefixtures("_sandbox")
def test_revise_a_contract(follow):
    def body_of(path):
        with zipfile.ZipFile(path) as file:
            return file.read("word/document.xml").decode()

    reader = follow("revise-a-contract")
    figures = re.findall(r"(\d+) in outputs/contract.docx", reader.printed["arc show redline"])
    assert set(figures) == {"30", "45", "90"}  # and not the numbers that Arc gives the comments
    assert "<w:ins " not in body_of("contract.docx")
    revised = body_of("outputs/contract.docx")
    assert 'w:author="Buyer"' in revised
    assert ">45<" in revised
    assert ">60<" not in revised  # the second round was undone


def test_embed_in_a_service(follow, server):
    follow("embed-in-a-service")
    assert server.requests == []  # its check has a model of its own


async def test_the_service_turns_away_a_retry_while_its_task_runs(server, workspace, monkeypatch):
    (page,) = (page for page in GUIDES if page.stem == "embed-in-a-service")
    (block,) = (block for block in blocks_of(page) if block.file == "service.py")
    exec(block.text, service := {"__name__": "service"})
    monkeypatch.chdir(workspace)
    Path("customers/acme").mkdir(parents=True)
    released = threading.Event()

    async def answer(request):
        await asyncio.to_thread(released.wait, 60)
        return "North."

    server.script = answer
    app = service["make_app"](["acme"], api_key="test", base_url=server.url)
    async with test_utils.TestClient(test_utils.TestServer(app)) as client:
        puts = [client.put("/acme/tasks/q1", data="Who leads?") for _ in range(2)]
        refused, served = asyncio.as_completed(puts)
        status = (await refused).status
        released.set()
        assert (status, (await served).status) == (503, 200)


def test_study_a_policy(follow, server, monkeypatch):
    monkeypatch.setattr(lab, "synthetic", partial(lab.synthetic, tasks=12))  # for speed
    follow("study-a-policy")
    assert Path("latest.png").read_bytes().startswith(b"\x89PNG")
    assert server.requests == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\narc show nothing\n```", "exited with 2"),
        ("```sh\narc --version\n```\n```text\narc … beta\n```", "is not in"),
        ("```sh\nmake report\n```", "Cannot run make"),
        ("```python\nprint(1)\n```", "neither saved nor run"),
    ],
)
def test_a_guide_that_does_not_work_is_caught(text, fault, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (page := workspace / "guide.md").write_text(text)
    with pytest.raises(AssertionError, match=fault):
        Reader().follow(page)
