import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from docx import Document

from arc.testing import ScriptedServer

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(folder, **env):
    command = [sys.executable, "-B", EXAMPLES / "quarterly_report.py", folder]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, check=False
    )


def test_without_a_key_or_a_sandbox_a_workbook_and_a_pdf_become_a_report(tmp_path):
    run = example(tmp_path / "new")

    assert run.returncode == 0, run.stdout + run.stderr
    assert "Scripted model" in run.stdout
    report = Document(tmp_path / "new" / "outputs" / "quarterly-report.docx")
    assert "EUR 1,401,100, 1.9% above target" in report.paragraphs[1].text
    rows = [[cell.text for cell in row.cells] for row in report.tables[0].rows]
    assert ["South", "294,500", "330,000", "-10.8%"] in rows
    assert len(report.inline_shapes) == 1


def test_with_a_key_the_model_behind_it_works_in_a_sandbox_with_no_approvals(tmp_path):
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install bubblewrap.")
    model = runpy.run_path(EXAMPLES / "scripted_model.py")

    with ScriptedServer(model["scripted_model"]) as server:
        run = example(tmp_path / "new", ARC_SANDBOX="bubblewrap", **server.env)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "Real model" in run.stdout
    assert "Revenue came to EUR 1,401,100" in run.stdout
    briefing = server.requests_for(model["WRITE"])[0].text
    assert all(text in briefing for text in ("September", "EUR 430,000", "Check by reopening"))


def test_an_existing_folder_is_left_alone(tmp_path):
    run = example(tmp_path)

    assert (run.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "Name a new folder" in run.stderr
