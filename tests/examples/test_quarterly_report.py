import importlib
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from docx import Document

from arc.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def model(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    yield importlib.import_module("scripted_model")
    del sys.modules["scripted_model"]


@pytest.fixture
def example(model, monkeypatch, capsys):
    """Runs it as a script, and gives its exit code and all that it printed."""

    def run(folder):
        monkeypatch.setattr(sys, "argv", ["quarterly_report.py", str(folder)])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(EXAMPLES / "quarterly_report.py"), run_name="__main__")
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_without_a_key_or_a_sandbox_a_workbook_and_a_pdf_become_a_report(example, model, tmp_path):
    requests, reply = [], model.scripted_model
    model.scripted_model = lambda request: requests.append(request) or reply(request)

    code, printed = example(tmp_path / "new")

    assert code == 0, printed
    assert "Scripted model" in printed and "Revenue came to EUR 1,401,100" in printed
    briefing = next(request.text for request in requests if request.prompt == model.WRITE)
    assert all(text in briefing for text in ("September", "EUR 430,000", "Check by reopening"))
    report = Document(tmp_path / "new" / model.REPORT)
    assert "EUR 1,401,100, 1.9% above target" in report.paragraphs[1].text
    rows = [[cell.text for cell in row.cells] for row in report.tables[0].rows]
    assert ["South", "294,500", "330,000", "-10.8%"] in rows
    assert len(report.inline_shapes) == 1


def test_with_a_key_the_model_behind_it_works_in_a_sandbox_with_no_approvals(
    example, model, server, tmp_path, monkeypatch
):
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install bubblewrap.")
    server.script = {
        "Have sales.xlsx": [call("Thread", action="Save it"), "The report is ready."],
        "Save it": [call("Bash", command=f"cp sales.xlsx {model.REPORT}"), "Saved."],
    }
    for name, value in {**server.env, "ARC_SANDBOX": "bubblewrap"}.items():
        monkeypatch.setenv(name, value)

    code, printed = example(tmp_path / "new")

    assert code == 0, printed
    assert "Real model" in printed and "The report is ready." in printed


def test_an_existing_folder_is_left_alone(example, tmp_path):
    code, printed = example(tmp_path)

    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert "Name a new folder" in printed
