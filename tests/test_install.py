"""Arc as a user meets it: installed, and by its README."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from arc.testing import call

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    uv = shutil.which("uv")
    if not uv and not os.environ.get("CI"):
        pytest.skip("uv is not on PATH")
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    package = f"git+{(tmp_path / 'clone').as_uri()}"
    if source == "wheel":
        run(uv, "build", "--wheel", "--out-dir", tmp_path, cwd=tmp_path / "clone")
        [package] = tmp_path.glob("*.whl")
    home, venv = tmp_path / "home", tmp_path / "venv"
    home.mkdir()
    (home / "stores.py").write_text("raise SystemExit('a file of the user was imported')")
    run(uv, "venv", "--python", sys.executable, venv, cwd=home)
    run(uv, "pip", "install", "--python", venv, package, cwd=home)

    result = json.loads(run(venv / "bin/python", "-m", "arc", "demo", "--json", cwd=home))

    assert [result[run]["status"] for run in ("first", "second")] == ["completed"] * 2
    assert (home / result["report"]).stat().st_size > 500


async def test_the_readme_example_runs_twice_in_a_notebook(
    make_arc, server, workspace, monkeypatch
):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    server.script = {
        "": [call("Thread", action="total"), "North leads."],
        "total": ["North: 7 EUR."],
    }
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(example) for _ in range(2)]
    )
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(workspace)}})

    await client.async_execute()

    for cell in notebook.cells:
        assert "North leads." in "".join(output["text"] for output in cell.outputs)
    assert len((await make_arc().export())["session_memos"]) == 2
