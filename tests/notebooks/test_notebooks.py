import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def has_a_plot(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs_of(notebook))


@each_notebook
def test_a_notebook_runs_with_no_key_and_draws_its_plot(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}})
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
    assert has_a_plot(client.execute())


@each_notebook
def test_a_notebook_is_saved_with_its_plot_and_nothing_of_the_machine(path):
    notebook = nbformat.read(path, 4)
    assert has_a_plot(notebook)
    assert "scripted" in notebook.cells[0].source
    for output in outputs_of(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"/(tmp|home|root|work|Users|var)/|site-packages", str(output))
