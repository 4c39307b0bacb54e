"""`arc show --notebook`. The model is scripted, and a real kernel runs the notebook."""

import asyncio
import shutil
import sys

import nbformat
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from arc import Arc, tool
from arc._core.records import Figure, Step
from arc.testing import call

PROMPT = "Go ``` <script>alert(1)</script> ![x](http://example.com/x)\n````\n<b>"
CHART = "import matplotlib.pyplot as plt\nplt.plot([1, total])\nplt.show()"


@tool
def send_mail() -> str:
    """Send it."""
    return "sent"


@pytest.fixture
def run(server, workspace):
    def run(script, change=None, **settings):
        async def work():
            given = {"permissions": "allow", "base_url": server.url, "api_key": "scripted-key"}
            async with Arc(workspace=workspace, **given, **settings) as arc:
                result = await arc.run(PROMPT)
                if change:
                    code = await arc._repository.code.get(result.episodes[0].id)
                    change(code)
                    await arc._repository.code.add(code)
                return result

        server.script = script
        return asyncio.run(work())

    (workspace / "a.txt").write_text("1\n2\n")
    return run


@pytest.fixture
def execute(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))

    def execute():
        notebook = nbformat.read(workspace / "work.ipynb", 4)
        nbformat.validate(notebook)
        client = NotebookClient(notebook, resources={"metadata": {"path": str(workspace)}})
        client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
        client.execute()
        outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
        return notebook, "".join(each.get("text") or str(each.get("data")) for each in outputs)

    return execute


@pytest.mark.usefixtures("require_bubblewrap")
def test_a_notebook_runs_from_the_top(cli, run, execute, workspace):
    (skill := workspace / "skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidy.\n---\nTidy.")
    (skill / "say.py").write_text("print('from the skill')")
    settings = {"sandbox": "bubblewrap", "skills": [skill], "thread_tools": [send_mail]}
    old = [call("Bash", command="python /skills/tidy/say.py > /outputs/old.txt"), "ok"]
    earlier = run(
        {"Go": [call("Thread", action="old", skill="tidy"), "ok"], "old": old}, **settings
    )
    script = {
        "Go": [
            call("Thread", action="first"),
            call("Thread", action="second", context_episode_ids=[earlier.episodes[0].id]),
            call("Thread", action="third", local=True),
            "done",
        ],
        "first": [
            call("Python", code="undefined_name"),
            call("Python", code="total = sum(map(int, open('a.txt')))\ntotal * 1111"),
            call("Python", code=CHART),
            call("Python", code="plt.savefig('/outputs/chart.png')"),
            call("Bash", command="mkdir -p sub && cd sub && wc -l < ../a.txt > /outputs/count.txt"),
            call("Bash", command="echo 9 >> a.txt"),
            call("send_mail"),
            *["<img src=x> reported"] * 2,
        ],
        "second": [
            call("Python", code="assert 'total' not in globals()"),
            call("Bash", command=f"python /episodes/{earlier.episodes[0].id}.py"),
            "ok",
        ],
        "third": [call("Bash", command="echo pushed >> pushes.txt"), "ok"],
    }
    result = run(script, **settings)
    made = {path.name: path.read_bytes() for path in (workspace / "outputs").iterdir()}
    shutil.rmtree(workspace / "outputs")
    (workspace / "arc.toml").write_text('skills = ["skills/tidy"]')
    cli("trust", "--yes")

    assert cli("show", result.task_id, "--notebook", "work.ipynb").exit_code == 0
    shutil.rmtree(workspace / "skills")
    notebook, printed = execute()

    assert {path.name: path.read_bytes() for path in (workspace / "outputs").iterdir()} == made
    assert made.keys() == {"old.txt", "count.txt", "chart.png"}
    assert "same: a.txt" in printed and "3333" in printed and "image/png" in printed
    assert (workspace / "a.txt").read_text() == "1\n2\n"
    assert (workspace / "pushes.txt").read_text() == "pushed\n"
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    page = "".join(map(MarkdownIt().render, prose))
    assert not any(tag in page for tag in ("<script", "<img", "<b>"))
    assert all(text in page for text in ("Not repeated: send_mail", "echo pushed", "reported"))
    assert "undefined_name" not in (workspace / "work.ipynb").read_text()


def test_typed_figures_are_written_only_while_the_inputs_are_the_same(cli, run, execute, workspace):
    def mark(code):
        code.steps[-1].typed = [Figure(text="3", status="observed")]
        code.steps.append(Step(call_id="i", tool="Install", input={"packages": ["pytest"]}, at=0))

    steps = [call("Bash", command="cat a.txt"), call("Write", path="r.md", content="3"), "ok"]
    result = run({"Go": [call("Thread", action="work"), "done"], "work": steps}, mark)
    cli("show", result.task_id, "--notebook", "work.ipynb")
    (workspace / "r.md").unlink()

    assert f"pytest {pytest.__version__} is installed" in execute()[1]
    (workspace / "r.md").unlink()
    (workspace / "a.txt").write_text("5\n")

    with pytest.raises(CellExecutionError, match=r"as a\.txt changed"):
        execute()
    assert not (workspace / "r.md").exists()


def test_no_file_is_replaced_and_wrong_requests_say_why(cli, run, workspace):
    result = run({"Go": [call("Thread", action="work"), "done"], "work": ["ok"]})

    for arguments, cause in (
        ((result.task_id, "--notebook", "a.txt"), "a.txt exists"),
        ((result.task_id, "--notebook", "no/such.ipynb"), "Cannot write"),
        ((result.task_id, "--notebook", "n.ipynb", "--json"), "leave out --json"),
        ((result.episodes[0].id, "--notebook", "n.ipynb"), result.task_id),
    ):
        refused = cli("show", *arguments)
        assert refused.exit_code and cause in refused.output
    assert (workspace / "a.txt").read_text() == "1\n2\n"
