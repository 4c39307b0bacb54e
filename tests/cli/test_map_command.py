import csv
import json
import re
import shlex

import pytest
from openpyxl import load_workbook

from arc.testing import Fault, Reply

MAP = ("map", "Extract", "--each", "bills/*.txt", "--field", "total=number: the amount due")


@pytest.fixture(autouse=True)
def bills(server, workspace, monkeypatch):
    """Writes bills, and scripts a model that reads their totals."""
    monkeypatch.setenv("ARC_POLICY", "rules")
    server.script = lambda request: json.dumps({"total": total_in(request)})

    def write(count):
        (workspace / "bills").mkdir(exist_ok=True)
        for n in range(count):
            (workspace / f"bills/{n:02}.txt").write_text(f"Bolts\nTotal due: {100 + n}.50\n")

    write(3)
    return write


def total_in(request):
    return float(re.search(r"Total due: ([\d.]+\d)", request.text)[1])


def test_rows_are_printed_and_a_second_run_reuses_them(cli, server):
    first = cli(*MAP)
    assert first.exit_code == 0, first.stderr
    assert re.search(r"bills/01.txt +completed +101.5\n", first.stdout)
    assert "[thread" not in first.stderr
    assert all("haiku" in request.model for request in server.requests)
    again = cli(*MAP)
    assert re.search(r"bills/01.txt +reused +101.5\n", again.stdout)
    assert "3 reused" in again.stdout
    assert len(server.requests) == 3
    cli(*MAP, "--fresh")
    assert len(server.requests) == 6


def test_the_model_is_the_items_model(cli, server):
    cli(*MAP, "--model", "medium")
    assert {"sonnet" in request.model for request in server.requests} == {True}


def test_a_long_map_prints_a_bounded_page(cli, bills, workspace):
    bills(70)
    done = cli(*MAP, "--task", "t")
    assert "… and 50 more rows" in done.stdout
    everything = workspace / re.search(r"are in (\S+jsonl)", done.stdout)[1]
    assert len(everything.read_text().splitlines()) == 70
    assert "[map] 30/70" in done.stderr
    assert len((done.stdout + done.stderr).splitlines()) < 40
    page = cli("show", "t").stdout
    assert re.search(r"total +100.5 +found +bills/00.txt, line 2 .*Total due", page)
    assert "other rows" in page
    assert "bills/69.txt" not in page


def test_a_wrong_value_is_marked_and_a_failed_row_is_exit_1(cli, server, workspace):
    replies = {100.5: '{"total": 100.5}', 101.5: '{"total": 999}', 102.5: Fault.status(400)}
    server.script = lambda request: replies[total_in(request)]
    done = cli(*MAP)
    assert done.exit_code == 1
    assert re.search(r"bills/01.txt +completed +999\S* \[\?\]", done.stdout)
    done = cli(*MAP, "--out", "bills.csv")
    assert re.search(r"Unverified \[\?\]: 1 value\n.*\n +bills/01.txt +total +999", done.stdout)
    assert "STATUS" not in done.stdout
    rows = list(csv.DictReader((workspace / "bills.csv").read_text().splitlines()))
    assert [(row["status"], row["unverified"]) for row in rows] == [
        ("completed", ""),
        ("completed", "total"),
        ("failed", ""),
    ]


def test_line_items_get_a_sheet(cli, server, workspace):
    server.script = lambda r: json.dumps(
        {"total": total_in(r), "lines": [{"what": "Bolts", "sum": total_in(r)}]}
    )
    fields = ("--field", "lines[].what=string", "--field", "lines[].sum=number")
    assert cli(*MAP, *fields, "--out", "bills.xlsx").exit_code == 0
    rows = list(load_workbook(workspace / "bills.xlsx")["lines"].values)
    assert rows[2][:3] == ("bills/01.txt", "Bolts", 101.5)


def test_a_limit_gives_an_estimate_and_json_is_the_result(cli):
    assert "The other 2 would take" in cli(*MAP, "--limit", "1").stdout
    result = json.loads(cli(*MAP, "--limit", "2", "--json").stdout)
    assert [row["reused"] for row in result["rows"]] == [True, False]
    assert result["estimate"]["items"] == 1
    last = json.loads(cli(*MAP, "--events").stdout.splitlines()[-1])
    assert len(last["result"]["rows"]) == 3


def test_a_reused_row_shows_its_origin_and_sources(cli):
    first = json.loads(cli(*MAP, "--json").stdout)
    second = json.loads(cli(*MAP, "--json").stdout)
    origin = first["rows"][0]["episode_id"]
    page = cli("show", second["episodes"][0]["id"]).stdout
    assert f"{origin}, of task {first['task_id']}" in page
    assert re.search(r"total +100.5 +found +bills/00.txt", page)
    assert f"reused from {origin}" in cli("show", second["task_id"]).stdout


def test_a_recorded_map_replays_with_no_model(cli, server):
    cli(*MAP, "--record", "map.json")
    again = cli(*MAP, "--replay", "map.json")
    assert re.search(r"bills/02.txt +completed +102.5\n", again.stdout), again.stderr
    assert len(server.requests) == 3


def test_a_paused_map_continues_as_the_hint_says(cli, server):
    server.script = lambda r: Reply(f'{{"total": {total_in(r)}}}', usage={"input_tokens": 10**5})
    paused = cli(*MAP, "--model", "medium", "--concurrency", "1", "--budget", "0.45")
    assert paused.exit_code == 3, paused.stderr
    done = cli(*shlex.split(paused.stderr.partition("Continue with: arc ")[2]))
    assert done.exit_code == 0, done.stderr
    assert re.search(r"bills/02.txt +completed +102.5\n", done.stdout)
    assert "[thread" not in done.stderr
    assert len(server.requests) == 3


def test_relative_paths_with_another_workspace(cli, workspace, tmp_path_factory, monkeypatch):
    there = ("--workspace", str(workspace))
    here = tmp_path_factory.mktemp("here")
    monkeypatch.chdir(here)
    assert cli(*MAP, *there, "--out", "a.csv").exit_code == 0
    assert (workspace / "a.csv").exists()
    (here / "t.csv").write_text("id;text\n007;Total due: 5.5\n")
    over_rows = ("map", "Extract", "--rows", "t.csv", *MAP[4:], *there)
    assert cli(*over_rows, "--out", "b.csv").exit_code == 0
    assert "007,Total due: 5.5,5.5,completed" in (here / "b.csv").read_text()
    (workspace / "t.csv").write_text("id\n1\n")
    assert "both here and in the workspace" in cli(*over_rows).stderr
    monkeypatch.chdir(workspace.parent)
    typed = ("--each", f"{workspace.name}/bills/*.txt", "--out", f"{workspace.name}/c.csv")
    assert "3 reused" in cli("map", "Extract", *MAP[4:], *there, *typed).stdout
    assert (workspace / "c.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--each bills/00.txt bills/01.txt --field a=string", "Put the glob in quotes"),
        ("--field a=string", "either --each"),
        ("--each * --rows t.csv --field a=string", "either --each"),
        ("--each a* --each b* --field a=string", "--each once"),
        ("--each bills/*", "--field NAME=TYPE"),
        ("--each bills/* --field total", "NAME=VALUE"),
        ("--each bills/* --field a=numbr", "number"),
        ("--each bills/* --field a[]=string", "list[string]"),
        ("--each bills/* --field a=string --field a[].b=string", "two types"),
        ("--each bills/* --field a.b=string --field a=string", "two types"),
        ("--each bills/* --field a=string --out a.txt", ".xlsx"),
        ("--each bills/* --field a=string --max-turns 3", "No such option"),
        ("--each none/* --field a=string", "no file matches"),
        ("--rows none.csv --field a=string", "does not exist"),
    ],
)
def test_wrong_usage_is_explained_before_any_request(cli, server, arguments, cause):
    done = cli("map", "Extract", *arguments.split())
    assert (done.exit_code, server.requests) == (2, [])
    assert cause in done.stderr


def test_a_terminal_shows_a_bar_and_no_line_for_each_item(spawn, terminal):
    process = spawn(*MAP, stderr=terminal.device)
    terminal.expect("3/3")
    terminal.expect("Task ")
    assert process.wait() == 0
    assert b"Extract" not in terminal.screen
    assert b"orchestrator" not in terminal.screen


def test_rows_from_a_pipe_are_reused_on_a_terminal(cli, server, spawn, terminal):
    cli(*MAP)
    process = spawn(*MAP, stdin=terminal.device, stderr=terminal.device)
    terminal.expect("Task ")
    assert "3 reused" in process.communicate()[0]
    assert b"3/3" in terminal.screen


def test_a_direct_answer_is_printed_once(cli, server):
    server.script = {"How many?": ["Three bills."]}
    done = cli("run", "How many?", "--direct")
    assert (done.exit_code, done.stdout) == (0, "Three bills.\n")
    assert "Three bills." not in done.stderr
    assert [request.is_orchestrator for request in server.requests] == [False]
    assert cli("run", "How many?", "--direct", "--max-turns", "3").exit_code == 2
