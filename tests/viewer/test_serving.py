import random
import socket

import pytest
from typer.testing import CliRunner

from arc._cli import app
from arc._facade.arc import Inspection
from arc._viewer import snapshot as snapshots
from arc._viewer.episode import orchestrator_page
from arc._viewer.files import MAX_ROWS, diff
from arc.testing import call


def doing(action, *steps):
    return {f"do {action}": [call("Thread", action=action), "done"], action: [*steps, "reported"]}


async def read(http, name, **query):
    async with http.get(f"/api/{name}", params=query) as response:
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": ""},
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Bearer é"},
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
async def test_nothing_is_served_or_done_without_the_token_or_for_another_site(
    make_arc, client, headers
):
    arc = make_arc()
    memory, http = await arc.memory.remember("Keep this."), await client(arc)

    reads = [("GET", path) for path in ("/", "/api/memories", "/api/file", "/api/download")]
    for method, path in (*reads, ("POST", "/api/forget")):
        async with http.request(method, path, headers=headers, json={"id": memory.id}) as response:
            assert response.status == 403

    assert [item["text"] for item in (await read(http, "memories"))["items"]] == ["Keep this."]


async def test_each_launch_has_its_own_token(make_arc, view):
    arc = make_arc()
    first, second = await view(arc), await view(arc)

    assert first.startswith("http://127.0.0.1:")
    assert first.partition("?")[2] != second.partition("?")[2]


async def test_another_scope_is_out_of_reach_even_by_id(make_arc, client):
    theirs = make_arc(doing("work"), scope="theirs")
    result, memory = await theirs.run("do work"), await theirs.memory.remember("Their fact.")
    http = await client(make_arc(scope="ours"))

    assert (await read(http, "overview"))["tasks"] == []
    assert (await read(http, "memories", text="fact"))["items"] == []
    asked = {"task": result.task_id, "episode": result.episodes[0].id, "why": memory.id}
    for name, record_id in asked.items():
        async with http.get(f"/api/{name}", params={"id": record_id}) as response:
            assert response.status == 404


async def test_a_bad_request_gets_its_cause_and_erases_nothing(make_arc, client):
    arc = make_arc()
    memory, http = await arc.memory.remember("Revenue is in EUR."), await client(arc)

    for path, body, status in (
        ("forget", '{"id": "Revenue"}', 404),
        ("correct", f'{{"id": "{memory.id}", "text": " "}}', 400),
        ("answer", '{"id": "none", "text": "yes"}', 404),
        ("forget", "not json", 400),
    ):
        async with http.post(f"/api/{path}", data=body) as response:
            assert (response.status, bool((await response.json())["error"])) == (status, True)

    assert await arc.memory.list() == [memory]


async def test_a_diff_shows_the_episode_s_own_work_or_says_why_it_cannot(
    make_arc, client, workspace
):
    file, look = workspace / "a.txt", call("Read", path="a.txt")
    file.write_bytes("café 1\r\n".encode("utf-16"))
    script = {
        **doing("first", look, call("Edit", path="a.txt", old_text="1", new_text="2")),
        **doing("second", look, call("Edit", path="a.txt", old_text="2", new_text="3")),
        **doing("third", call("Bash", command="echo 4 > a.txt")),
    }
    arc = make_arc(script)
    ids = [(await arc.run(f"do {n}")).episodes[0].id for n in ("first", "second", "third")]
    http = await client(arc)

    first, second, third = [(await read(http, "episode", id=each))["changes"][0] for each in ids]

    assert first["rows"] == [["-", 1, None, "café 1"], ["+", None, 1, "café 2"]]
    assert "changed or gone since" in second["note"]
    assert "a local command" in third["note"]


async def test_a_credentials_file_has_no_diff(make_arc, client, workspace):
    (workspace / ".pgpass").write_text("db:1:plain words\n")
    arc = make_arc(doing("edit", call("Edit", path=".pgpass", old_text="1", new_text="2")))
    (episode,) = (await arc.run("do edit")).episodes

    page = await read(await client(arc), "episode", id=episode.id)

    assert "credentials" in page["changes"][0]["note"]
    assert "plain words" not in str(page)


async def test_an_artifact_that_became_a_link_or_is_no_image_is_not_shown(
    make_arc, client, workspace, tmp_path
):
    make = call("Bash", command="mkdir outputs; echo same | tee outputs/a.txt outputs/b.png")
    arc = make_arc(doing("make", make))
    (episode,) = (await arc.run("do make")).episodes
    (workspace / "outputs/a.txt").rename(tmp_path / "outside.txt")
    (workspace / "outputs/a.txt").symlink_to(tmp_path / "outside.txt")

    http = await client(arc)
    files = (await read(http, "episode", id=episode.id))["artifacts"]
    link, picture = [await read(http, "file", **file) for file in files]

    assert "no longer at hand" in link["note"]
    assert "damaged" in picture["note"]


async def test_a_paused_batch_shows_which_items_have_begun(make_arc, client):
    script = {
        "go": [call("Thread", action="ask {item}", for_each=["a", "b"])],
        "ask": [call("AskUser", question="Well?")],
    }
    arc = make_arc(script, ask_user="later", max_concurrency=1)
    result, http = await arc.run("go"), await client(arc)

    lanes = (await read(http, "task", id=result.task_id))["lanes"]
    batch, thread = [await read(http, "episode", id=lane["id"]) for lane in lanes[1:3]]

    assert [(lane["kind"], lane["status"]) for lane in lanes[:3]] == [
        (kind, "paused") for kind in ("orchestrator", "batch", "thread")
    ]
    assert (batch["is_batch"], batch["episode"]["status"]) == (True, "paused")
    assert [item["kind"] for item in thread["trace"]] == ["briefing", "prompt", "call"]


async def test_a_flow_has_a_lane_for_each_stage(make_arc, client, workspace):
    flow = workspace / "flow.toml"
    flow.write_text('[stages.one]\nthread = "work"\nnext = "two"\n[stages.two]\nthread = "work"\n')
    arc = make_arc({"work": ["worked"]})
    result = await arc.run("go", flow=flow)

    lanes = (await read(await client(arc), "task", id=result.task_id))["lanes"]

    assert [lane["label"] for lane in lanes] == ["Stage one", "Stage two", "work", "work"]
    assert {lane["status"] for lane in lanes} == {"completed"}


async def test_a_task_shows_only_its_own_turn_and_an_imported_trace_reads_the_same(
    make_arc, client
):
    arc = make_arc({"hello": ["hi"], **doing("look", call("Glob", pattern="*"))})
    await arc.run("hello", session_id="s")
    result = await arc.run("do look", session_id="s")
    copy = make_arc(store="memory://")
    await copy.import_(await arc.export())

    async def said(source, name, record_id):
        trace = (await read(await client(source), name, id=record_id))["trace"]
        return [item.get("text") or item["output"] for item in trace if item["kind"] != "briefing"]

    assert (await said(arc, "orchestrator", result.task_id))[::2] == ["do look", "done"]
    original, imported = [await said(a, "episode", result.episodes[0].id) for a in (arc, copy)]
    assert original == imported
    assert len(original) == 3


async def test_a_page_to_send_holds_nothing_of_other_tasks(make_arc, workspace):
    earlier = make_arc({"audit": [call("Thread", action="dig"), "done"], "dig": ["Payroll leaks."]})
    (theirs,) = (await earlier.run("audit")).episodes
    await earlier.memory.remember("Payroll is confidential.")
    lookups = [call("Recall", query="pay payroll"), call("Inspect", episode_id=theirs.id)]
    run = make_arc({"report": [lookups, "done"]}, secrets=["known-to-the-run"])
    result = await run.run("report, with known-to-the-run")
    source = Inspection.of(make_arc())

    html, _ = await snapshots.snapshot(source, result.task_id)

    served = str(await orchestrator_page(source, result.task_id))
    for private in ("Payroll leaks", "is confidential"):
        assert (private in served, private in html) == (True, False)
    assert "known-to-the-run" not in html


async def test_a_page_past_its_size_keeps_every_summary(make_arc, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_DETAIL_BYTES", 10)
    arc = make_arc(doing("look", call("Glob", pattern="*")))
    await arc.run("do look")

    html, shortened = await snapshots.snapshot(Inspection.of(arc), None)

    assert (shortened, '"summary":"reported"' in html, '"trace":[]' in html) == (1, True, True)


def test_the_command_writes_the_latest_task_or_says_what_is_wrong(server, workspace, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(workspace)
    server.script = {"": ["answered"]}

    def arc(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return result.exit_code, result.stderr

    assert arc("view", "--html", "t.html")[0] == 2
    arc("run", "the older", "--task", "old")
    arc("run", "the newer")
    for chosen, prompt in (([], "the newer"), (["old"], "the older")):
        assert arc("view", *chosen, "--html", "t.html")[0] == 0
        assert f'"prompt":"{prompt}"' in (workspace / "t.html").read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in (
            (["--port", str(taken.getsockname()[1])], "already in use"),
            (["missing"], "no task 'missing'"),
            (["--html", "no/folder.html"], "Cannot write"),
            (["--html", "t.html", "--port", "1"], "leave out --port"),
        ):
            code, said = arc("view", *arguments)
            assert (code, cause in said) == (2, True), said


@pytest.mark.parametrize("seed", range(20))
def test_a_diff_s_rows_turn_the_old_text_into_the_new(seed):
    rng = random.Random(seed)
    old = [rng.choice("abcdef") for _ in range(rng.randrange(60))]
    edits = [rng.choices([[line], [], [line, "new"], ["x"]], [20, 1, 1, 1])[0] for line in old]
    new = [line for edit in edits for line in edit]

    rows = diff("\n".join(old), "\n".join(new))["rows"]

    removed = {before for sign, before, _, _ in rows if sign == "-"}
    rebuilt = [line for number, line in enumerate(old, 1) if number not in removed]
    for sign, before, after, text in rows:
        if sign == "+":
            rebuilt.insert(after - 1, text)
        elif sign == " ":
            assert old[before - 1] == text == new[after - 1]
    assert rebuilt == new


def test_a_huge_diff_is_cut_and_still_counts_its_lines():
    old, new = ("\n".join(f"{n % 97}{end}" for n in range(50_000)) for end in ("", "!"))

    found = diff(old, new)

    assert (len(found["rows"]), found["is_cut"], found["added"]) == (MAX_ROWS, True, 50_000)
