"""Arc as a user meets it: installed, and by its README."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from arc.testing import call

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(300)
def test_the_wheel_is_whole_and_runs_the_demo_outside_the_checkout(tmp_path):
    uv = shutil.which("uv")
    if not uv and not os.environ.get("CI"):
        pytest.skip("uv is not on PATH")
    clone = tmp_path / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run(uv, "build", "--wheel", "--out-dir", tmp_path, cwd=clone)
    [package] = tmp_path.glob("*.whl")
    sources = run("git", "ls-files", "arc", "stores", "sandbox", "consolidation", cwd=clone)
    expected = {f"arc/{name.removeprefix('arc/')}" for name in sources.splitlines()}
    assert "arc/_viewer/page/index.html" in expected
    with zipfile.ZipFile(package) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    home, venv = tmp_path / "home", tmp_path / "venv"
    home.mkdir()
    (home / "stores.py").write_text("raise SystemExit('a file of the user was imported')")
    run(uv, "venv", "--python", sys.executable, venv, cwd=home)
    run(uv, "pip", "install", "--python", venv, package, cwd=home)

    result = json.loads(run(venv / "bin/python", "-m", "arc", "demo", "--json", cwd=home))

    assert [result[run]["status"] for run in ("first", "second")] == ["completed"] * 2
    assert (home / result["report"]).stat().st_size > 500


async def test_the_readme_example_runs_twice_in_a_running_loop_as_in_a_notebook(
    make_arc, server, workspace, monkeypatch, capsys
):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    server.script = {
        "": [call("Thread", action="total"), "North leads."],
        "total": ["North: 7 EUR."],
    }
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workspace)
    cell = compile(example, "README.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    for _ in range(2):
        if awaitable := eval(cell, {"__name__": "__main__"}):
            await awaitable
        assert "North leads." in capsys.readouterr().out

    assert len((await make_arc().export())["session_memos"]) == 2
