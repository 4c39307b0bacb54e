"""The flows under examples/flows. The model is scripted; the tools and the files are real."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import pytest
from anthropic import AsyncAnthropic
from openpyxl import load_workbook
from typer.testing import CliRunner

from arc import Arc
from arc._cli import app
from arc._core.repository import Repository
from arc.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples/flows"
INVOICE_STAGES = ["extract", "check", "redo", "check", "sign_off", "write"]
# A new process is costly, so it also shows that nothing of flows loads until one is used.
MAIN = """
import runpy, sys, arc._cli, arc._runtime.runner
arc.Arc()
assert not [name for name in sys.modules if name.startswith(("arc._flows", "jsonschema"))]
runpy.run_module("arc", run_name="__main__")
"""


@pytest.fixture
def invoices(workspace, monkeypatch):
    monkeypatch.setenv("ARC_TRUST", "1")
    monkeypatch.syspath_prepend(workspace)  # so that it leaves the path with the test
    shutil.copytree(EXAMPLES / "invoices", workspace, dirs_exist_ok=True)
    yield workspace / "flow.toml"
    sys.modules.pop("invoice_tools", None)


def read_invoice(request):
    """Copies the fields from the invoice, but overlooks a discount the first time."""
    if "again" in request.prompt and request.step == 0:
        return call("Read", path=re.search(r"documents/\S+", request.prompt)[0])
    text = request.text.rpartition("</answer_format>")[2]
    labels = {"supplier": "From", "number": "Invoice", "issued": "Date"}
    labels |= {"net": "Net", "tax": "Tax", "total": "Due"}
    fields = {k: re.search(rf"{v}: (.*)", text)[1] for k, v in labels.items()}
    if "discount" in text and "again" not in request.prompt:
        fields["net"] = 450
    return json.dumps(fields)


def check_spreadsheet(workspace):
    rows = list(load_workbook(workspace / "outputs/invoices.xlsx").active.iter_rows(min_row=2))
    by_supplier = {row[1].value: row for row in rows}
    assert {name: row[4].value for name, row in by_supplier.items()} == {
        "=SUM(Parts)": 95.5,
        "Harbour Paper Ltd": 180,
        "North Couriers": 410,
    }
    _, supplier, number, issued, *_ = by_supplier["=SUM(Parts)"]
    assert (supplier.data_type, number.value, issued.value.date()) == (
        "s",
        "0077",
        date(2026, 3, 9),
    )


async def test_the_monthly_report_is_revised_until_its_review_accepts_it(
    make_arc, server, workspace
):
    shutil.copytree(EXAMPLES / "monthly_report", workspace, dirs_exist_ok=True)

    def write(request):
        total = re.search(r"total is ([\d.]+)\. ", request.prompt)[1]
        shown = total if "State the total" in request.text else "good"
        return call("Write", path="outputs/report.md", content=f"Sales were {shown}.")

    def review(request):
        verdict = "accept" if "2567.75" in request.results[0] else "revise"
        return json.dumps({"verdict": verdict, "notes": "State the total."})

    read = call("Read", path="outputs/report.md")
    arc = make_arc(
        {
            "Write the": [read, write, "Written."],
            "Review": [read, review],
            "Announce": ["It's out."],
        }
    )

    result = await arc.run(
        flow=workspace / "flow.toml", regions={"audience": "Mo"}, metadata={"month": "2026-03"}
    )

    assert (result.status, result.text) == ("completed", "It's out.")
    stages = [visit.name for visit in await arc.stages(result.task_id)]
    assert stages == ["figures", "draft", "review", "draft", "review", "announce"]
    assert (workspace / "outputs/report.md").read_text() == "Sales were 2567.75."
    assert "audience:\nMo" in server.requests_for("Announce")[0].text


def test_the_invoice_flow_survives_a_kill_and_a_wait_and_needs_its_file_for_neither(
    server, workspace, invoices, monkeypatch
):
    def kill_during_the_redo(request):
        if "again" in request.prompt and request.step == 1 and process.poll() is None:
            process.kill()
        return read_invoice(request)

    async def resume_and_answer():
        async with Arc() as arc:
            assert (await arc.resume("t")).reason == "question"
            [question] = await arc.pending()
            assert question.question.startswith("3 invoices add up, with 822.60 due")
            await arc.answer(question.id, "Yes")

    async def stages():
        async with Arc() as arc:
            return [visit.name for visit in await arc.stages("t")]

    server.script = kill_during_the_redo
    monkeypatch.chdir(workspace)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-c", MAIN, "run", "--flow", "flow.toml", "--task", "t"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    _, progress = process.communicate(timeout=100)
    assert process.returncode == -signal.SIGKILL, progress
    assert "[stage check] completed" in progress
    invoices.unlink()
    asyncio.run(resume_and_answer())

    resumed = CliRunner().invoke(app, ["resume", "t"])

    assert resumed.stdout == "Wrote 3 invoices to outputs/invoices.xlsx.\n", resumed.stderr
    assert "Artifact: outputs/invoices.xlsx" in resumed.stderr
    check_spreadsheet(workspace)
    repeats = Counter((request.prompt, request.step) for request in server.requests)
    assert sorted(repeats.values()) == [1] * 4 + [2]  # only the request that the kill cut off
    assert asyncio.run(stages()) == INVOICE_STAGES


async def test_the_invoice_flow_cut_at_any_commit_repeats_nothing(
    make_arc, server, workspace, invoices, cuttable
):
    def arc_on(store):
        return make_arc(
            read_invoice,
            store=store,
            client=client,
            api_key=None,
            base_url=None,
            ask_user=lambda question, options: asked.append(question) or "yes",
        )

    cut_in, contents, asked, sheet = set(), set(), [], workspace / "outputs/invoices.xlsx"
    whole = cuttable(lambda: sheet.exists() and sheet.read_bytes())
    async with AsyncAnthropic(api_key="scripted-key", base_url=server.url) as client:
        async with arc_on(whole) as arc:
            await arc.run(flow=invoices, task_id="t")
        async for store, written in whole.cuts():
            sheet.unlink()
            if written:
                sheet.write_bytes(written)
            repository = Repository(store, "default")
            visits = await repository.visits("t")
            ended = {(visit.name, visit.number) for visit in visits if visit.status != "running"}
            finished = {episode.action for episode in await repository.episodes.all()}
            answered = any(question.answer for question in await repository.questions.all())
            cut_in |= {visit.name for visit in visits if visit.status == "running"}
            requests, questions = len(server.requests), len(asked)

            async with arc_on(store) as arc:
                events = [event async for event in arc.stream(task_id="t")]
                assert [visit.name for visit in await arc.stages("t")] == INVOICE_STAGES

            assert (events[-1].result.status, len(events[-1].result.episodes)) == ("completed", 4)
            assert not ended & {(e.name, e.number) for e in events if e.type == "stage_start"}
            assert not finished & {request.prompt for request in server.requests[requests:]}
            assert not (answered and asked[questions:])
            with ZipFile(sheet) as book:  # quicker than loading it each time
                contents.add(tuple(e.CRC for e in book.infolist() if e.filename.startswith("xl/")))
    check_spreadsheet(workspace)
    assert len(contents) == 1
    assert cut_in >= {"extract", "redo", "sign_off"}
