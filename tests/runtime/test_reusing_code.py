"""Earlier episodes' code as scripts, and how long it is kept. The model is scripted."""

import ast
import json
import random
import re
import subprocess
import sys

import pytest

from arc import Arc
from arc._core.errors import ConfigError
from arc._core.records import Figure, Step
from arc._runtime.kept_code.code_files import code_folder, script_of
from arc._runtime.kept_code.step_code import literal, step_source
from arc._tools.episode_scripts import folders_home
from arc.testing import call

REPORT = """\
total = sum(map(int, open("sales-2025-01.csv")))
open("outputs/report-2025-01.md", "w").write(f"Sales for Zorblat came to {total}.")
total"""
JANUARY = [
    call("Bash", command="mkdir -p outputs"),
    call("Python", code="1 / 0"),
    call("Python", code=REPORT),
    "The monthly sales report is in outputs/report-2025-01.md, from sales-2025-01.csv.",
]


@pytest.fixture(autouse=True)
def _sales(workspace):
    for month in (1, 2, 3):
        (workspace / f"sales-2025-0{month}.csv").write_text(f"{month}00\n{month}\n")


async def january(arc, server, **options):
    server.script = {"Write": [call("Thread", action="Total the sales", **options), "done"]}
    server.script["Total"] = JANUARY
    [episode] = (await arc.run("Write the monthly sales report")).episodes
    await arc.memory.consolidate()
    return episode


def adapting(old, new):
    def adapt(request):
        path = re.search(r"^(/\S+\.py)", request.text, re.MULTILINE)[1]
        return call("Python", code=f"exec(open({path!r}).read().replace({old!r}, {new!r}))")

    return [adapt, lambda request: f"The monthly sales report came to {request.results[0]}"]


def passing_on(request):
    [newest, *_] = re.findall(r"^- (ep_\w+): ", request.text, re.MULTILINE)
    return call("Thread", action="Repeat", context_episode_ids=[newest], final=True)


@pytest.mark.parametrize("scope", ["default", "acme"])
@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_each_month_adapts_the_last_without_retyping(
    make_arc, server, workspace, sandbox, scope, request
):
    if sandbox != "none":
        request.getfixturevalue("require_bubblewrap")
    arc = make_arc(sandbox=sandbox, scope=scope)
    if sandbox == "none" and scope == "acme":  # its commands must spell the folder out
        request.getfixturevalue("require_bubblewrap")
        first = await january(make_arc(sandbox="bubblewrap", scope=scope), server)
    else:
        first = await january(arc, server)

    for month in (2, 3):
        steps = adapting(f"2025-0{month - 1}", f"2025-0{month}")
        server.script = {"Write": [passing_on], "Repeat": steps}
        result = await arc.run("Write the monthly sales report again")
        await arc.memory.consolidate()

        [artifact], [episode] = result.artifacts, result.episodes
        assert artifact.path.endswith(f"report-2025-0{month}.md")
        assert (workspace / artifact.path).read_text().endswith(f"came to {month}0{month}.")
        assert f"{month}0{month}" in result.text
        assert f"sales-2025-0{month}.csv" in episode.files_read
    opening = server.requests_for("Repeat")[-2].text
    assert "_show(total)" in opening and "1 / 0" not in opening
    assert not list(folders_home().glob(f"*/{first.id}.py"))


async def test_a_thread_gets_the_code_that_it_recalls_and_otherwise_none(make_arc, server):
    arc = make_arc()
    await january(arc, server)
    assert "earlier_code" not in server.requests_for("Total")[0].text
    server.script = {"Write": adapting("-01", "-02"), "Hello": ["hi"]}

    assert "202" in (await arc.run("Write the monthly sales report", direct=True)).text
    await arc.run("Hello", direct=True)
    assert "earlier_code" not in server.requests[-1].text


async def test_the_code_of_a_wrong_task_is_not_offered(make_arc, server):
    arc = make_arc()
    first = await january(arc, server)
    await arc.feedback(first.task_id, good=False, reason="The monthly sales report was wrong")
    server.script = {"Write": ["hi"]}

    await arc.run("Write the monthly sales report", direct=True)
    await arc.run("Write the monthly sales report")

    for request in server.requests[-2:]:
        assert "was wrong" in request.text
        assert "earlier_code" not in request.text and first.id not in request.text


async def test_the_folder_goes_at_a_pause_and_comes_back_in_the_same_place(make_arc, server):
    first = await january(make_arc(), server)
    server.script = {"Write": [passing_on], "Repeat": adapting("-01", "-02")}

    paused = await make_arc(permissions="ask").run("Write the monthly sales report again")

    assert paused.status == "paused"
    assert not list(folders_home().glob(f"*/{first.id}.py"))
    assert "202" in (await make_arc().resume(paused.task_id)).text


async def test_a_recording_holds_the_scripts(make_arc, server, workspace, tmp_path):
    await january(make_arc(), server)
    server.script = {"Write": [passing_on], "Repeat": adapting("-01", "-02")}
    async with make_arc(record=tmp_path / "run.json") as arc:
        recorded = await arc.run("Write the monthly sales report again")
    (workspace / "outputs/report-2025-02.md").unlink()

    settings = {"workspace": workspace, "store": tmp_path / "empty", "permissions": "allow"}
    async with Arc(replay=tmp_path / "run.json", **settings) as arc:
        assert (await arc.run(None)).text == recorded.text
    assert (workspace / "outputs/report-2025-02.md").read_text().endswith("202.")


@pytest.mark.parametrize("ttl", [None, 0.001])
async def test_inspect_opens_at_the_report_and_the_code(make_arc, server, ttl):
    arc = make_arc(skills=["builtin"], **({"trace_ttl": ttl} if ttl else {}))
    episode = await january(arc, server, skill="writing-reports")
    server.script = {"Look": [call("Inspect", episode_id=episode.id), "done"]}

    await arc.run("Look")

    [text] = server.requests[-1].results
    assert text.index(JANUARY[-1]) < text.index("total = sum(") < 700
    assert "Skill: writing-reports" not in text
    assert ("No trace is kept" in text) == bool(ttl)


def step(tool, typed=(), failed=False, **given):
    figures = [Figure(text=text, status="observed") for text in typed]
    return Step(call_id="c", tool=tool, input=given, at=0, typed=figures, failed=failed)


def run_script(folder, *steps):
    with code_folder({"ep_1": "\n".join(map(step_source, steps))}) as scripts:
        command = [sys.executable, scripts / "ep_1.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_mix_of_steps_runs_as_it_did(workspace):
    done = run_script(
        workspace,
        step("Write", path="sub/a.py", content="print('''a\\tb''', \"\"\"1\"\"\")\r\n"),
        step("Edit", path="sub/a.py", old_text='"1"', new_text='"2"'),
        step("Bash", command="cd sub && python a.py"),
        step("Python", code="x = 'é'; x, 2  # both"),
        step("Python", code="from __future__ import annotations\nimport os\nos.chdir('sub')\nx"),
        step("Python", code="y = 5\n1 / 0", failed=True),
        step("Python", code="import sys\nsys.exit()"),
        step("Python", code="y;"),
        step("send_mail"),
        step("CopyToLocal", sandbox_path="sub/a.py", local_path="b.py"),
        step("Python", code="display(y)\nos.path.exists('b.py')"),
    )

    assert done.stdout.splitlines() == [
        *("a\tb 2", "('é', 2)", "'é'"),
        "This cell failed the first time too. Now: ZeroDivisionError('division by zero')",
        *("Not repeated: send_mail.", "5", "True"),
    ], done.stderr


@pytest.mark.parametrize(
    "unsafe",
    [
        step("Write", typed=["1,234.5"], path="a.md", content="It was 1,234.5"),
        step("Write", path="a.md", content="It was [forgotten]"),
        step("Write", path="a.md", content="[masked secret 0a1b2c]"),
        step("Bash", command="exit 3"),
    ],
)
def test_a_script_stops_rather_than_write_what_is_old_or_erased(workspace, unsafe):
    done = run_script(
        workspace, step("Python", code="7"), unsafe, step("Write", path="b.md", content="b")
    )

    assert (done.returncode, done.stdout, list(workspace.glob("*.md"))) == (1, "7\n", [])


def test_any_text_survives_as_a_literal():
    rng, pieces = random.Random(1), ["'", '"', "'''", '"""', "\\", "\n", "\r", "\0", "é", "a", "\f"]
    for _ in range(3_000):
        text = "".join(rng.choices(pieces, k=rng.randrange(7)))
        assert ast.literal_eval(literal(text)) == text
    assert script_of("print(1)") == "print(1)\n"


async def test_forgetting_a_text_reaches_code_and_its_paths(make_arc, server):
    arc = make_arc()
    await january(arc, server)

    for text in ("zorblat", "2025-01", "python"):
        await arc.memory.forget(text)

    [code] = (await arc.export())["code"]
    assert not re.search("Zorblat|2025-01", json.dumps(code))
    assert [each["tool"] for each in code["steps"]] == ["Bash", "Python", "Python"]


async def test_forgetting_an_episode_reaches_its_code_wherever_it_was_shown(make_arc, server):
    arc = make_arc()
    first = await january(arc, server)
    server.script = {"Write": [passing_on], "Repeat": adapting("-01", "-02")}
    await arc.run("Write the monthly sales report again")
    before = await arc.export()

    await arc.memory.forget(first.id)

    assert json.dumps(before).count("came to {total}") > 2
    assert "came to {total}" not in json.dumps(await arc.export())
    await arc.import_(before)
    assert first.id not in [each["id"] for each in (await arc.export())["code"]]


async def test_an_export_carries_code_only_with_its_episode(make_arc, server):
    arc = make_arc()
    await january(arc, server)
    export = await arc.export()
    [code] = export["code"]

    assert (await arc.import_(export, "copy")).imported["code"] == 1
    assert (await arc.export("copy"))["code"][0]["steps"] == code["steps"]
    await arc.import_({**export, "code": []}, "bare")
    assert (await arc.import_(export, "bare")).skipped["code"] == 1
    with pytest.raises(ConfigError, match="another task"):
        await arc.import_({**export, "code": [{**code, "task_id": "other"}]}, "third")


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_rerun_runs_the_code_before_the_threads_first_request(
    make_arc, server, workspace, sandbox, request
):
    if sandbox != "none":
        request.getfixturevalue("require_bubblewrap")
    arc = make_arc(sandbox=sandbox)
    earlier = await january(arc, server)
    (workspace / "sales-2025-01.csv").write_text("7000\n321\n")
    again = call(
        "Thread", action="Repeat", context_episode_ids=[earlier.id], rerun=True, final=True
    )
    server.script = {
        "Again": [again],
        "Repeat": [lambda r: "It is " + re.search(r"It printed:\n(\d+)", r.text)[1]],
    }
    before = len(server.requests)

    result = await arc.run("Again")

    assert (result.text, len(server.requests) - before) == ("It is 7321", 2)
    assert [figure.status for figure in result.figures] == ["observed"]
    assert "7321" in (workspace / "outputs/report-2025-01.md").read_text()
    if sandbox != "none":
        assert (await arc.rerun(result.task_id)).ok


async def test_recall_shows_just_the_notes_that_a_task_gets(make_arc, server):
    arc = make_arc()
    earlier = await january(arc, server)
    notes = await arc.memory.recall("The monthly sales report again")
    server.script = "Done."

    await arc.run("The monthly sales report again")

    assert f"- {earlier.id}: " in notes and notes in server.requests[-1].text


async def test_the_code_of_a_wrong_task_is_not_offered_through_its_lesson(make_arc, server):
    arc = make_arc()
    earlier = await january(arc, server)
    [memo] = (await arc.export())["session_memos"]
    lesson = {"id": "mem_1", "content": "Sales reports need care.", "category": "lesson"}
    lesson |= {"source_memo_ids": [memo["id"]], "source_episode_ids": [earlier.id]}
    await arc.import_({"format_version": 1, "episodes": [], "long_term_memories": [lesson]})

    await arc.feedback(earlier.task_id, good=False)

    notes = await arc.memory.recall("The monthly sales report again")
    assert "need care" in notes and "To repeat this work" not in notes
