"""Rerunning a task on real bubblewrap. The model of the first run is scripted."""

import asyncio
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from arc import ArcError, ConfigError, Rule
from arc._facade.notebooks import notebook_json
from arc._tools.private_folders import packages_folder
from arc.testing import call

pytestmark = pytest.mark.usefixtures("require_bubblewrap")

JANUARY = "region,amount\nNorth,1200.50\nSouth,3417.25\n"
FEBRUARY = "region,amount\nNorth,100.25\nSouth,2000.50\n"
LOAD = "import csv\ntotal = sum(float(r['amount']) for r in csv.DictReader(open('sales.csv')))\n"
REPORT = "open('outputs/report.md', 'w').write(f'# January 2026\\nSales rose to {total}\\n')"
WORKBOOK = """import openpyxl, random
book = openpyxl.Workbook(); book.active['A1'] = total
book.properties.created = book.properties.created.replace(year=random.randrange(1000, 9000))
book.save('outputs/totals.xlsx')"""


def cell(code):
    return call("Python", code=code)


def bash(command):
    return call("Bash", command=command)


def outcomes(report):
    return {each.path.removeprefix("outputs/"): each.outcome for each in report.artifacts}


def files(workspace):
    found = (p for p in workspace.rglob("*") if p.is_file() and ".arc" not in p.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}


@pytest.fixture
def sales(workspace):
    (workspace / "sales.csv").write_text(JANUARY)
    return workspace / "sales.csv"


@pytest.fixture
def play(make_arc, sales):
    """Runs one thread's steps as a task, and returns the Arc and the task's id."""

    async def play(*steps, **settings):
        arc = make_arc({"": [*steps, "Done."]}, **{"sandbox": "bubblewrap", **settings})
        result = await arc.run("Report on sales.csv", direct=True)
        assert result.status == "completed", result.error
        return arc, result.task_id

    return play


@pytest.fixture
def play_threads(make_arc, sales):
    """Runs threads one after the other, given by their actions."""

    async def play(threads):
        script = {"Go": [*(call("Thread", action=action) for action in threads), "Done."]}
        arc = make_arc(script | threads, sandbox="bubblewrap")
        return arc, (await arc.run("Go")).task_id

    return play


async def test_a_check_changes_nothing_and_asks_no_model(play, workspace, server, sales):
    arc, task = await play(
        bash("cat nothing.csv"),
        cell(LOAD + "print(total); 1 / 0"),
        cell(REPORT),
        cell(WORKBOOK),
        call("Write", path=str(workspace / "notes.md"), content="one\n"),
        call("Edit", path="notes.md", old_text="one", new_text="one two"),
    )
    await arc._repository.evict_traces(datetime.now(UTC) + timedelta(days=1))
    before, requests = files(workspace), len(server.requests)

    same = await arc.rerun(task)
    assert outcomes(same) == {"notes.md": "same", "report.md": "same", "totals.xlsx": "same"}
    assert (same.ok, same.steps_run, same.changed_inputs, same.review) == (True, 5, [], [])
    assert files(workspace) == before

    sales.write_text(FEBRUARY)
    before = files(workspace)
    other = await arc.rerun(task)
    assert outcomes(other)["report.md"] == outcomes(other)["totals.xlsx"] == "different"
    assert [(each.path, each.change) for each in other.changed_inputs] == [("sales.csv", "changed")]
    assert not other.ok
    assert (files(workspace), len(server.requests)) == (before, requests)
    assert len(await arc.episodes(task)) == 1


async def test_it_refreshes_month_after_month_undoably(play, workspace, sales):
    arc, task = await play(
        call("Read", path="sales.csv", limit=2), cell(LOAD + "total"), cell(REPORT), cell(WORKBOOK)
    )
    report = workspace / "outputs/report.md"
    sales.write_text(FEBRUARY)

    february = await arc.rerun(task, write=True)
    assert february.ok
    assert "2100.75" in report.read_text()
    assert [each.text for each in february.review] == ["# January 2026", "Sales rose to …"]
    again = await arc.rerun(task, write=True)
    assert (again.ok, again.undo_id) == (True, None)

    sales.write_text("region,amount\nNorth,7.5\n")
    march = await arc.rerun(task, write=True)
    assert march.ok
    assert "7.5" in report.read_text()
    for each, total in ((march, "2100.75"), (february, "4617.75")):
        assert (await arc.undo(each.undo_id)).refused == []
        assert total in report.read_text()


async def test_a_later_task_replaces_a_refreshed_file(play, workspace, sales):
    arc, task = await play(cell(LOAD + REPORT))
    sales.write_text(FEBRUARY)
    await arc.rerun(task, write=True)
    sales.write_text(JANUARY)

    _, later = await play(cell(LOAD + REPORT))

    assert [path.name for path in (workspace / "outputs").iterdir()] == ["report.md"]
    assert outcomes(await arc.rerun(later)) == {"report.md": "same"}


async def test_an_edit_is_kept_and_a_deleted_file_comes_back(play, workspace, sales):
    arc, task = await play(cell(LOAD + REPORT), cell(WORKBOOK))
    (workspace / "outputs/report.md").write_text("mine")
    (workspace / "outputs/totals.xlsx").unlink()

    assert outcomes(await arc.rerun(task)) == {"report.md": "same", "totals.xlsx": "same"}
    sales.write_text(FEBRUARY)
    report = await arc.rerun(task, write=True)

    assert [each.written for each in report.artifacts] == [False, True]
    assert not report.ok
    assert (workspace / "outputs/report.md").read_text() == "mine"


async def test_typed_figures_are_out_of_date_through_variables_and_files(play, workspace, sales):
    arc, task = await play(
        cell(LOAD + "print('Total', total)"),
        cell(REPORT),
        cell("typed = 4617.75"),
        cell("open('scratch.txt', 'w').write(str(typed))"),
        bash("cp scratch.txt outputs/copy.txt"),
        call("Write", path="outputs/summary.md", content="The total is 4,617.75."),
    )
    assert (await arc.rerun(task)).ok
    sales.write_text(FEBRUARY)

    report = await arc.rerun(task, write=True)

    stale = {"copy.txt": "out_of_date", "summary.md": "out_of_date"}
    assert outcomes(report) == {"report.md": "different", **stale}
    assert not report.ok
    assert "2100.75" in (workspace / "outputs/report.md").read_text()


async def test_a_reading_of_a_changed_document_is_handed_on(play_threads, workspace):
    (workspace / "terms.txt").write_text("Disputes go to Rotterdam.")
    arc, task = await play_threads(
        {
            "Study the terms": [call("Read", path="terms.txt"), "The venue is Rotterdam."],
            "Note Rotterdam": [call("Write", path="outputs/venue.md", content="Rotterdam"), "Ok"],
            "Add up": [cell(LOAD + REPORT), "Ok"],
        }
    )
    assert (await arc.rerun(task)).ok
    (workspace / "terms.txt").write_text("Disputes go to Lyon.")

    assert outcomes(await arc.rerun(task)) == {"venue.md": "out_of_date", "report.md": "same"}


async def test_files_pass_between_threads_and_variables_do_not(play_threads, workspace, sales):
    arc, task = await play_threads(
        {
            "First": [cell(LOAD + "if total > 4000: open('outputs/t', 'w').write('x')"), "Ok"],
            "Second": [cell("assert 'total' not in dir()"), bash("cp outputs/t outputs/u"), "Ok"],
        }
    )
    assert outcomes(await arc.rerun(task)) == {"t": "same", "u": "same"}
    sales.write_text(FEBRUARY)

    report = await arc.rerun(task, write=True)

    assert outcomes(report) == {"t": "missing", "u": "failed"}
    assert [each.tool for each in report.failed] == ["Bash"]
    assert report.undo_id is None


async def test_a_change_in_place_is_not_made_twice(play, workspace, sales):
    (workspace / "log.txt").write_text("start\n")
    arc, task = await play(
        bash("cat log.txt; wc -l < sales.csv >> log.txt"),
        call("ApplyChanges"),
        bash("echo once >> outputs/list.txt; cp log.txt outputs/log.txt"),
    )
    assert set(outcomes(await arc.rerun(task)).values()) == {"same"}
    sales.write_text(JANUARY + "East,1\n")

    for _ in range(2):
        assert (await arc.rerun(task, write=True)).ok
        assert (workspace / "log.txt").read_text() == "start\n4\n"
        assert (workspace / "outputs/list.txt").read_text() == "once\n"

    (workspace / "log.txt").write_text("start\n4\nmine\n")
    report = await arc.rerun(task, write=True)
    assert {each.outcome for each in report.artifacts if "log" in each.path} == {"not_repeated"}
    assert (workspace / "log.txt").read_text() == "start\n4\nmine\n"


async def test_a_new_file_stands_in_for_an_old_one(play, workspace, sales):
    arc, task = await play(bash("cat *.csv > outputs/all.txt"))
    (workspace / "feb.csv").write_text(FEBRUARY)

    changes = (await arc.rerun(task)).changed_inputs
    assert [(each.path, each.change) for each in changes] == [("feb.csv", "new")]
    assert (await arc.rerun(task, write=True, inputs={"sales.csv": "feb.csv"})).ok
    assert (workspace / "outputs/all.txt").read_text() == FEBRUARY
    assert sales.read_text() == JANUARY
    sales.unlink()
    assert (await arc.rerun(task, inputs={"./sales.csv": workspace / "feb.csv"})).ok
    assert not sales.exists()
    with pytest.raises(ConfigError, match=r"inputs: sales\.csv"):
        await arc.rerun(task, inputs={"sale.csv": "feb.csv"})
    with pytest.raises(ConfigError, match=r"mar\.csv is not a file"):
        await arc.rerun(task, inputs={"sales.csv": "mar.csv"})


async def test_outside_effects_are_named_and_not_repeated(play, workspace):
    calls = []

    def rate() -> str:
        """Today's rate."""
        calls.append(1)
        (workspace / "rate.csv").write_text("steady")
        return "steady"

    arc, task = await play(
        call("rate"),
        call("Write", path="outputs/rate.md", content="steady"),
        cell(LOAD + REPORT),
        bash("cp rate.csv outputs"),
        thread_tools=[rate],
    )
    report = await arc.rerun(task)

    assert outcomes(report) == {
        "rate.csv": "not_repeated",
        "rate.md": "not_repeated",
        "report.md": "same",
    }
    assert ([each.tool for each in report.not_repeated], calls) == (["rate"], [1])


async def test_a_command_on_the_host_is_not_repeated(play):
    arc, task = await play(bash("mkdir -p outputs; echo 1 > outputs/a.txt"), sandbox="none")

    report = await arc.rerun(task)

    assert (report.ok, outcomes(report)) == (False, {"a.txt": "not_repeated"})
    assert report.not_repeated[0].reason == "it ran on the host"


async def test_it_needs_a_sandbox_and_keeps_to_deny_rules(play, make_arc):
    _, task = await play(cell(LOAD + REPORT))

    with pytest.raises(ConfigError, match="needs a sandbox"):
        await make_arc(sandbox="none").rerun(task)
    report = await make_arc(permissions=[Rule(tool="Bash", decision="deny")]).rerun(task)
    assert (report.steps_run, outcomes(report)) == (0, {"report.md": "not_repeated"})


async def test_what_cannot_be_rerun_is_explained(play):
    arc, task = await play(call("Read", path="sales.csv"))
    with pytest.raises(ArcError, match="no code to rerun"):
        await arc.rerun(task)

    arc, task = await play(cell(LOAD + REPORT + " # for Ada Byron"))
    await arc.memory.forget(text="Ada Byron")
    assert "forgotten" in (await arc.rerun(task)).not_repeated[0].reason

    [episode] = await arc.episodes(task)
    await arc._repository.commit([arc._repository.code.remove(episode.id)])
    with pytest.raises(ArcError, match="before Arc kept steps"):
        await arc.rerun(task)


async def test_a_forgotten_threads_file_is_no_input(play_threads):
    arc, task = await play_threads(
        {
            "First": [bash("cp sales.csv outputs/t"), "Ok"],
            "Then": [bash("cp outputs/[t] outputs/u"), "Ok"],
        }
    )
    await arc.memory.forget((await arc.episodes(task))[0].id)

    assert outcomes(await arc.rerun(task)) == {"u": "not_repeated"}


async def test_a_task_that_ran_earlier_code_is_rerun(play, server, workspace, sales):
    arc, first = await play(cell(LOAD + REPORT))
    [episode] = await arc.episodes(first)
    server.script = {
        "Go": [call("Thread", action="Again", context_episode_ids=[episode.id]), "Done."],
        "Again": [bash(f"python /episodes/{episode.id}.py"), "Ok"],
    }
    sales.write_text(FEBRUARY)
    task = (await arc.run("Go")).task_id
    assert outcomes(await arc.rerun(task)) == {"report.md": "same"}
    sales.write_text("region,amount\nNorth,7.5\n")

    assert (await arc.rerun(task, write=True)).ok
    assert "7.5" in (workspace / "outputs/report.md").read_text()


async def test_a_flows_tool_stages_are_rerun(make_arc, workspace, sales):
    flow = workspace / "flow.toml"
    flow.write_text(
        '[stages.last]\ntool = "Bash"\n'
        'arguments = { command = "tail -1 sales.csv | tee outputs/last.txt" }\n'
        '[stages.note]\ntool = "Write"\n'
        'arguments = { path = "outputs/note.md", content = "{last.text}" }\n'
    )
    arc = make_arc({}, sandbox="bubblewrap")
    task = (await arc.run("Go", flow=flow)).task_id
    assert (await arc.rerun(task)).ok
    sales.write_text(FEBRUARY)

    assert outcomes(await arc.rerun(task)) == {"last.txt": "different", "note.md": "out_of_date"}


@pytest.mark.parametrize("place", ["scope", "outside", "workspace"])
async def test_any_output_folder_is_refreshed(play, workspace, sales, tmp_path, place):
    settings = {
        "scope": {"scope": "ada"},
        "outside": {"output_dir": tmp_path / "out"},
        "workspace": {"output_dir": workspace},
    }
    arc, task = await play(cell(LOAD + REPORT), **settings[place])
    assert (await arc.rerun(task)).ok
    sales.write_text(FEBRUARY)

    report = await arc.rerun(task, write=True)

    assert report.ok
    assert "2100.75" in (workspace / report.artifacts[0].path).read_text()


async def test_the_command_needs_no_key(play, workspace, sales, monkeypatch):
    arc, task = await play(cell(LOAD + REPORT))
    await arc.close()
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.chdir(workspace)

    async def cli(*words):
        command = [sys.executable, "-m", "arc", *words]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)

    assert (await cli("rerun", task)).returncode == 0
    shutil.copy(sales, workspace / "feb.csv").write_text(FEBRUARY)
    checked = await cli("rerun", task, "--input", "sales.csv=feb.csv", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["ok"]) == (1, False)
    written = await cli("rerun", task, "--input", "sales.csv=feb.csv", "--write")
    assert written.returncode == 0
    assert "refreshed" in written.stdout
    for words in (("show", task), ("export",), ("view", task, "--html", "page.html")):
        assert (await cli(*words)).returncode == 0
    undone = await cli(*written.stdout.partition("To undo: arc ")[2].split())
    assert "Restored outputs/report.md" in undone.stdout


async def test_a_figure_handed_on_in_an_action_is_out_of_date(play_threads, sales):
    arc, task = await play_threads(
        {
            "Add up": [cell(LOAD + "print('Total', total)"), "The total is 4,617.75."],
            "State 4,617.75": [call("Write", path="outputs/a.md", content="Sum: 4,617.75"), "Ok"],
            "Tabulate": [cell(LOAD + WORKBOOK), "Ok"],
        }
    )
    sales.write_text(FEBRUARY)

    assert outcomes(await arc.rerun(task)) == {"a.md": "out_of_date", "totals.xlsx": "different"}


async def test_a_failed_commands_scratch_file_and_a_link_are_there_again(play, workspace):
    (workspace / "latest.csv").symlink_to("sales.csv")
    arc, task = await play(
        bash("cp latest.csv part; false"), bash("false"), bash("cp part outputs/copy.csv")
    )

    report = await arc.rerun(task)

    assert (report.ok, report.steps_run, outcomes(report)) == (True, 2, {"copy.csv": "same"})


async def test_a_file_that_was_saved_beside_the_users_is_refreshed_there(play, workspace, sales):
    (workspace / "outputs").mkdir()
    (workspace / "outputs/report.md").write_text("mine")
    arc, task = await play(cell(LOAD + REPORT))
    sales.write_text(FEBRUARY)

    report = await arc.rerun(task, write=True)

    [beside] = report.artifacts
    assert "2100.75" in (workspace / beside.path).read_text()
    assert (report.ok, (workspace / "outputs/report.md").read_text()) == (True, "mine")


async def test_charts_and_a_script_that_was_checked_are_refreshed(play, workspace, sales):
    pytest.importorskip("matplotlib")
    script = LOAD + REPORT + "\nimport matplotlib.pyplot as plt\nplt.bar(['all'], [total])\n"
    script += "for kind in ('png', 'pdf', 'svg'): plt.savefig(f'outputs/chart.{kind}', dpi=50)\n"
    arc, task = await play(
        call("Read", path="sales.csv"),
        call("Write", path="make.py", content=script),
        bash("python make.py && cat outputs/report.md"),
        call("Read", path="outputs/report.md"),
        call("Edit", path="make.py", old_text="rose", new_text="came"),
        bash("python make.py"),
    )
    assert set(outcomes(await arc.rerun(task)).values()) == {"same"}
    sales.write_text(FEBRUARY)

    report = await arc.rerun(task, write=True)

    assert report.ok
    assert [each.path for each in report.artifacts if not each.written] == ["make.py"]


async def test_a_thread_has_its_skills_and_the_workspaces_packages(play):
    others = set(packages_folder().glob("*/shown/lib"))
    await play(bash("true"))
    [library] = set(packages_folder().glob("*/shown/lib")) - others
    (library / "added.py").write_text("print('added')")
    command = "python -m added > outputs/a.txt && cp /skills/writing-reports/SKILL.md outputs/b"
    arc, task = await play(bash(command), enabled_skills=["writing-reports"])

    assert outcomes(await arc.rerun(task)) == {"a.txt": "same", "b": "same"}


async def test_a_task_with_a_missing_input_fails_and_a_map_is_refused(play, server, sales):
    arc, task = await play(cell(LOAD + REPORT))
    server.script = {"": ['{"rows": 2}']}
    mapped = await arc.map("Count the rows", "*.csv", output_type={"rows": "integer"})
    sales.unlink()

    report = await arc.rerun(task, write=True)

    assert (outcomes(report), report.changed_inputs[0].change) == (
        {"report.md": "failed"},
        "missing",
    )
    assert "FileNotFoundError" in report.failed[0].reason
    with pytest.raises(ArcError, match="is a map"):
        await arc.rerun(mapped.task_id)


async def test_an_edited_workbook_is_compared_as_the_task_made_it(play, workspace, sales):
    arc, task = await play(cell(LOAD + WORKBOOK))
    (workspace / "outputs/totals.xlsx").write_text("mine")

    assert outcomes(await arc.rerun(task)) == {"totals.xlsx": "same"}
    sales.write_text(FEBRUARY)
    assert outcomes(await arc.rerun(task, write=True)) == {"totals.xlsx": "different"}
    assert (workspace / "outputs/totals.xlsx").read_text() == "mine"


async def test_figures_worked_out_in_a_models_head_are_out_of_date(play, sales):
    limit = "open('outputs/big.md', 'w').write(f'Sales over 1,250 in 30 days: {total > 1250}')"
    arc, task = await play(
        bash("cat sales.csv"),
        cell(LOAD + limit),
        call("Write", path="outputs/lead.md", content="South leads by 2,216.75."),
        call("Write", path="outputs/share.csv", content="region,share\nSouth,74%\n"),
    )
    assert (await arc.rerun(task)).ok
    sales.write_text(FEBRUARY)

    stale = {"lead.md": "out_of_date", "share.csv": "out_of_date"}
    assert outcomes(await arc.rerun(task, write=True)) == {"big.md": "same", **stale}


async def test_a_crash_that_the_exit_code_hides_is_a_failure(play, workspace, sales):
    arc, task = await play(
        bash("python -c '1 / 0'; true"),
        bash(f'python -c "{LOAD}print(total)" > outputs/total.txt; ls outputs'),
    )
    assert (await arc.rerun(task)).ok
    sales.write_text("region,sum\nNorth,1\n")

    report = await arc.rerun(task, write=True)

    assert outcomes(report) == {"total.txt": "failed"}
    assert [each.reason for each in report.failed] == ["KeyError: 'amount'"]
    assert (workspace / "outputs/total.txt").read_text() == "4617.75\n"


async def test_unused_files_are_copied_only_if_code_opens_them(play, workspace, monkeypatch):
    monkeypatch.setattr("arc._rerun.mirror.UNUSED_BYTES", 0)
    for name in ("a", "b", "c", "film"):
        (workspace / f"{name}.{name}").write_text(name * 50_000)
    (workspace / "list.txt").write_text("a.a")
    arc, task = await play(bash("for f in $(cat list.txt); do head -c2 $f; done > outputs/got"))
    copied, copy = [], shutil.copy2
    monkeypatch.setattr(shutil, "copy2", lambda old, new: copied.append(old.name) or copy(old, new))

    for listed, got in (("a.a", "aa"), ("a.a b.b", "aabb")):
        (workspace / "list.txt").write_text(listed)
        assert (await arc.rerun(task, write=True)).ok
        assert (workspace / "outputs/got").read_text() == got
    assert {"a.a", "b.b", "c.c", "film.film"}.intersection(copied) == {"a.a", "b.b"}


async def test_a_thread_that_only_ran_earlier_code_is_traced_and_rerun(
    play, server, workspace, sales
):
    arc, task = await play(cell(LOAD + REPORT))
    for amount in ("2100.75", "3100.25"):
        [episode] = await arc.episodes(task)
        again = call("Thread", action="Again", context_episode_ids=[episode.id], rerun=True)
        server.script = {"Go": [again, "Done."], "Again": ["Ok"]}
        sales.write_text(f"region,amount\nNorth,{amount}\n")
        result = await arc.run("Go")
        task = result.task_id
        assert [(f.text, f.status) for f in result.episodes[0].figures] == [(amount, "observed")]
    sales.write_text("region,amount\nNorth,7.5\n")

    assert (await arc.rerun(task, write=True)).ok
    assert "7.5" in (workspace / "outputs/report.md").read_text()


async def test_earlier_code_does_not_write_an_old_summary_again(play, server, workspace):
    (workspace / "terms.txt").write_text("Disputes go to Rotterdam.")
    arc, task = await play(
        cell(LOAD + REPORT),
        call("Read", path="terms.txt"),
        call("Write", path="outputs/venue.md", content="The venue is Rotterdam."),
    )
    [episode] = await arc.episodes(task)
    (workspace / "outputs/venue.md").unlink()
    again = call("Thread", action="Again", context_episode_ids=[episode.id], rerun=True)
    server.script = {"Go": [again, "Done."], "Again": ["Ok"]}

    result = await arc.run("Go")

    assert [each.path for each in result.artifacts] == ["outputs/report.md"]


async def test_a_refresh_is_not_remembered(play, sales):
    arc, task = await play(cell(LOAD + REPORT))
    sales.write_text(FEBRUARY)
    report = await arc.rerun(task, write=True)
    await arc.memory.consolidate()

    hits = await arc.memory.search("rerun the code and refresh report.md")

    assert report.undo_id
    assert not [hit for hit in hits if hit.id == report.undo_id or "refreshed" in hit.text]


async def test_forgetting_an_episode_reaches_what_figures_quote_of_it(make_arc, sales):
    script = {
        "Go": [
            call("Thread", action="Add up"),
            call("Thread", action="State 4,617.75"),
            "4,617.75",
        ],
        "Add up": [cell(LOAD + "print('zebra' + 'fish', total)"), "I make it 4,617.75 in all."],
        "State": [call("Write", path="outputs/a.md", content="Sum: 4,617.75"), "Put 4,617.75."],
    }
    arc = make_arc(script, sandbox="bubblewrap")
    task = (await arc.run("Go")).task_id

    async def quoting():
        code = await arc._repository.code.all()
        records = [await arc.task(task), *await arc.episodes(task), *code]
        return [type(each).__name__ for each in records if "zebrafish" in each.model_dump_json()]

    assert await quoting() == ["Task", "Episode", "Episode", "EpisodeCode"]
    await arc.memory.forget((await arc.episodes(task))[0].id)

    assert await quoting() == []
    sales.write_text(FEBRUARY)
    assert outcomes(await arc.rerun(task)) == {"a.md": "not_repeated"}


async def test_a_figure_from_an_earlier_turn_rests_on_that_turns_inputs(make_arc, sales):
    script = {
        "Go": [call("Thread", action="Add up"), "4,617.75"],
        "Add up": [cell(LOAD + "print('Total', total)"), "I make it 4,617.75 in all."],
        "Write it up": [call("Thread", action="State 4,617.75"), "Done."],
        "State": [call("Write", path="outputs/a.md", content="Sum: 4,617.75"), "Ok"],
    }
    arc = make_arc(script, sandbox="bubblewrap")
    first = await arc.run("Go")
    task = (await arc.run("Write it up", session_id=first.session_id)).task_id
    assert (await arc.rerun(task)).ok
    sales.write_text(FEBRUARY)

    assert outcomes(await arc.rerun(task)) == {"a.md": "out_of_date"}


async def test_a_notebook_stops_at_typed_figures_once_a_glob_has_a_new_match(play, workspace):
    arc, task = await play(
        bash("cat *.csv"), call("Write", path="outputs/a.md", content="South sold 3,417.25.")
    )
    cells = json.loads(await notebook_json(arc, task))["cells"]
    code = "\n".join(each["source"] for each in cells if each["cell_type"] == "code")

    async def errors():
        command, options = [sys.executable, "-c", code], {"cwd": workspace, "capture_output": True}
        return (await asyncio.to_thread(subprocess.run, command, text=True, **options)).stderr

    assert await errors() == ""
    (workspace / "feb.csv").write_text(FEBRUARY)
    assert "Stopped before a step, as feb.csv changed" in await errors()
