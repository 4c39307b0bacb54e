import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
ON_OUTSIDE_DATA = next(path for path in NOTEBOOKS if "recall-on-public-data" in path.name)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def has_a_plot(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs_of(notebook))


def execute(notebook, folder):
    client = NotebookClient(notebook, resources={"metadata": {"path": str(folder)}})
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
    client.execute()


def test_every_notebook_runs_with_no_key_and_draws_its_plot(tmp_path, monkeypatch):
    """In one kernel, whose imports take seconds. The first notebook loads pyplot, so runs last."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebooks = {path.stem: nbformat.read(path, 4) for path in reversed(NOTEBOOKS)}
    del notebooks[ON_OUTSIDE_DATA.stem]
    joined = new_notebook()
    for notebook in notebooks.values():
        joined.cells += [new_code_cell("%reset -f"), *notebook.cells]
    for number, cell in enumerate(joined.cells):
        cell.id = str(number)
        cell.get("outputs", []).clear()
    execute(joined, tmp_path)
    assert [name for name, notebook in notebooks.items() if not has_a_plot(notebook)] == []


def test_the_recall_notebook_gives_a_row_for_each_stream(tmp_path, monkeypatch):
    """On a few questions of each, and without vectors: the whole takes over a minute."""
    data = Path(os.environ.get("ARC_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
    if not (data / "memory").is_dir() and not os.environ.get("CI"):
        pytest.skip("The memory streams are not in ARC_TEST_DATA")
    monkeypatch.setenv("ARC_TEST_DATA", str(data.resolve()))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ON_OUTSIDE_DATA, 4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameters.source += "\nQUESTIONS, WITH_VECTORS = 4, []"
    execute(notebook, tmp_path)
    table = "".join(each.get("data", {}).get("text/markdown", "") for each in outputs_of(notebook))
    names = [path.name for path in (data / "memory").glob("*.json")]
    assert names and all(f"| {name} | 4 |" in table for name in names)
    assert has_a_plot(notebook)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_its_plot_and_nothing_of_the_machine(path):
    notebook = nbformat.read(path, 4)
    assert has_a_plot(notebook)
    assert "scripted" in notebook.cells[0].source
    for output in outputs_of(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"/(tmp|home|root|work|Users|var)/|site-packages", str(output))
