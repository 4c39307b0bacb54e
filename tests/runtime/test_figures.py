"""Where the figures of reports and answers are said to come from, in whole runs."""

import docx
import pytest

from arc.testing import Reply, call

SALES = "region,amount\nNorth,1200.25\nSouth,3511.25\n"
SUM = "awk -F, 'NR>1 {s+=$2} END {print \"total\", s}' sales.csv"

FLOW = """
[stages.read]
tool = "Read"
arguments = { path = "sales.csv" }
next = "report"

[stages.report]
thread = "Compare with the goal of 2750: {read.text}"
"""


def bash(command):
    return call("Bash", command=command)


def playing(answer, **threads):
    """Each thread, named by its action's first word, makes its calls and gives its last item."""

    def script(request):
        if request.is_orchestrator:
            actions = [f"{name} {steps[0]}" for name, steps in threads.items()]
            if request.step < len(actions):
                return Reply(call("Thread", action=actions[request.step]))
            script.told = request.results
            return Reply(answer)
        return Reply(threads[request.prompt.split()[0]][request.step + 1])

    return script


def statuses(figures):
    return {figure.text: figure.status for figure in figures}


async def typed_by(arc, episode):
    code = await arc._components.repository(episode.scope).code.get(episode.id)
    return [[figure.text for figure in step.typed] for step in code.steps]


@pytest.fixture(autouse=True)
def _sales(workspace):
    (workspace / "sales.csv").write_text(SALES)


async def test_each_figure_has_its_status_and_source(make_arc):
    report = "The total is 4,711.50, from 9,876 orders."
    script = playing(f"1. {report} The target was 5,250 on 3 May 2024.", a=["", bash(SUM), report])
    result = await make_arc(script).run("Compare sales with the target of 5250")
    [episode], total = result.episodes, result.figures[0]
    assert statuses(result.figures) == {
        "4,711.50": "observed",
        "9,876": "unverified",
        "5,250": "given",
    }
    assert (total.episode_id, total.call_id) == (episode.id, episode.tool_calls[0].id)
    assert (total.tool, total.line, total.excerpt) == ("Bash", 1, "total 4711.5")
    assert all(result.text[f.start :].startswith(f.text) for f in result.figures)
    assert all(episode.summary[f.start :].startswith(f.text) for f in episode.figures)
    assert "Figures not observed in any tool output: 9,876\n" in script.told[0]


@pytest.mark.parametrize("number", ["4711", "42"])
@pytest.mark.parametrize(
    "steps",
    [
        [("Bash", {"command": "echo N"})],
        [("Bash", {"command": "python3 -c 'print(N)'"})],
        [("Python", {"code": "x = N"}), ("Python", {"code": "print(f'{x:,.2f}')"})],
        [("Write", {"path": "n.txt", "content": "N"}), ("Read", {"path": "n.txt"})],
        [("Write", {"path": "n.txt", "content": "N"}), ("Bash", {"command": "cat n.txt"})],
    ],
)
async def test_a_typed_number_is_not_observed(make_arc, steps, number):
    calls = [call(t, **{k: v.replace("N", number) for k, v in a.items()}) for t, a in steps]
    result = await make_arc(playing(f"It is {number}.", a=["", *calls, f"{number} it is"])).run(
        "Go"
    )
    assert not any(each.is_error for each in result.episodes[0].tool_calls)
    assert statuses(result.figures) == {number: "unverified"}


@pytest.mark.parametrize("read", [call("Read", path="n.txt"), bash("cat n.txt")])
@pytest.mark.parametrize(("number", "status"), [("8123", "unverified"), ("4711.5", "observed")])
async def test_another_threads_file_holds_what_that_thread_knew(make_arc, read, number, status):
    write = call("Write", path="n.txt", content=f"sum {number}")
    script = playing(number, a=["", bash(SUM), write, "Saved."], b=["", read, number])
    result = await make_arc(script).run("Go")
    for [figure] in (result.figures, result.episodes[1].figures):
        assert figure.status == status
        assert figure.episode_id == (result.episodes[0].id if status == "observed" else None)


async def test_a_figure_in_an_action_is_traced_to_where_the_orchestrator_got_it(make_arc):
    both = "4,711.50 and 8,123"
    arc = make_arc(playing(both, a=["", bash(SUM), "Done."], b=[both, bash(f"echo {both}"), both]))
    result = await arc.run("Go")
    first, second = result.episodes
    for figures in (result.figures, second.figures):
        assert [(f.status, f.episode_id) for f in figures] == [
            ("observed", first.id),
            ("unverified", None),
        ]
    assert await typed_by(arc, second) == [["4,711.50"]]


async def test_arcs_own_words_are_no_source(make_arc):
    steps = [call("Write", path="n.txt", content="x" * 731), bash("exit $((70+7))")]
    result = await make_arc(playing("731 and 77", a=["", *steps, "731 and 77"])).run("Go")
    assert statuses(result.figures) == {"731": "unverified", "77": "unverified"}


async def test_a_preview_is_a_source_and_a_later_turn_can_cite_it(make_arc, server):
    arc = make_arc(playing("Seen.", a=["look at sales.csv", "Seen."]))
    first = await arc.run("Look, with a limit of 7350")
    server.script = lambda _: Reply("South had 3,511.25, under 7,350.")
    south, limit = (await arc.run("And South?", session_id=first.session_id)).figures
    assert (south.episode_id, south.path, south.place) == (
        first.episodes[0].id,
        "sales.csv",
        "line 3",
    )
    assert limit.status == "given"


async def test_a_direct_task(make_arc):
    arc = make_arc(lambda r: Reply("About 4,700, or 4,811.5" if r.step else bash(SUM)))
    result = await arc.run("Add up", direct=True)
    assert statuses(result.figures) == {"4,700": "observed", "4,811.5": "unverified"}


@pytest.mark.parametrize("name", ["r.md", "r.html", "r.docx"])
async def test_a_delivered_report_has_computed_and_typed_figures(make_arc, name):
    save = f"open('outputs/{name}', 'w').write(f'<p style=\"width: 80%\">{{text}}</p>')"
    if name.endswith("docx"):
        save = "import docx; d = docx.Document(); d.add_paragraph(text); d.save('outputs/r.docx')"
    elif name.endswith("md"):
        save = "open('outputs/r.md', 'w').write(text)"
    code = (
        f"import os, sys; sys.path.append({docx.__path__[0]!r} + '/..')\n"
        "os.makedirs('outputs', exist_ok=True)\n"
        "total = sum(float(r.split(',')[1]) for r in list(open('sales.csv'))[1:])\n"
        f"text = f'Sales were {{total:,.2f}}, up 12.5%'\n{save}"
    )
    result = await make_arc(playing("Done.", a=["", call("Python", code=code), "Done."])).run("Go")
    [episode] = result.episodes
    assert statuses(episode.figures) == {"4,711.50": "observed", "12.5%": "unverified"}
    assert {figure.file for figure in episode.figures} == {f"outputs/{name}"}
    assert episode.figures[0].call_id == episode.tool_calls[0].id


async def test_steps_name_the_figures_that_were_copied_into_them(make_arc, workspace):
    (workspace / "seen.txt").write_text("orders 42\nmean 17.8342\n5 10 6 2 100 2024 5250\n")
    constants = "n = round(5 * 100, 2); size = dict(figsize=(10, 6)); year = 2024; goal = 5250"
    copies = "text = '42 orders, 17.8 each'"
    steps = [bash("cat seen.txt"), call("Python", code=constants), call("Python", code=copies)]
    arc = make_arc(playing("Done.", a=["", *steps, "It had 42 orders."]))
    result = await arc.run("The goal is 5,250")
    assert await typed_by(arc, result.episodes[0]) == [[], [], ["42", "17.8"]]
    assert result.episodes[0].figures[0].call_id == result.episodes[0].tool_calls[0].id


async def test_forgetting_reaches_figures(make_arc, workspace):
    (workspace / "Zelinka.txt").write_text("Zelinka owes 4711.50\n")
    arc = make_arc(playing("4711.50", a=["", call("Read", path="Zelinka.txt"), "4711.50"]))
    result = await arc.run("Go")
    assert "Zelinka" in result.figures[0].excerpt
    for text in ("Zelinka", "4711.50"):
        await arc.memory.forget(text=text)
        assert text not in (await arc.result(result.task_id)).model_dump_json()


async def test_a_recalled_figure_is_merely_given(make_arc, server):
    arc = make_arc(playing("Done.", a=["count the pallets", "There are 8,123 pallets."]))
    await arc.run("Count the pallets")
    await arc.memory.consolidate()
    server.script = lambda _: Reply("There are 8,123 pallets.")
    [figure] = (await arc.run("How many pallets are there?")).figures
    assert (figure.status, figure.place) == ("given", "a recalled note")


async def test_figures_are_traced_after_a_resume(make_arc):
    script = playing("4,711.50", a=["", bash(SUM), "Done."])
    paused = await make_arc(script, max_turns=1).run("Go")
    assert (paused.status, paused.figures) == ("paused", [])
    [figure] = (await make_arc(script, max_turns=5).resume(paused.task_id)).figures
    assert (figure.status, figure.episode_id) == ("observed", paused.episodes[0].id)


async def test_a_flow_hands_on_what_its_tool_stage_observed(make_arc, workspace):
    (workspace / "flow.toml").write_text(FLOW)
    arc = make_arc(lambda _: Reply("South had 3,511.25, over 2,750 and under 8,123."))
    result = await arc.run("Go", flow=workspace / "flow.toml")
    expected = {"3,511.25": "observed", "2,750": "given", "8,123": "unverified"}
    assert statuses(result.figures) == statuses(result.episodes[0].figures) == expected
    assert result.figures[0].path == "sales.csv"
