"""Running a map or a batch again, and what a table's rows must pass. The model is scripted."""

import io
import json
import re
from contextlib import suppress
from decimal import Decimal

import pytest
from openpyxl import load_workbook
from pydantic import BaseModel, ConfigDict, Field

from arc import ConfigError, Rule, tool
from arc._runtime.runtime import MapOptions
from arc._sources.quotes import Quotes
from arc.stores import MemoryStore, StoreError
from arc.testing import call

FIELDS = {"total": "number"}


def total(request):
    return json.dumps({"total": float(re.search(r"Total: ([\d.]+)", request.text)[1])})


def batch_id(text):
    return re.search(r"ep_\w+", text)[0]


def echo(request):
    return request.results[0]


@pytest.fixture(autouse=True)
def _bills(workspace):
    (workspace / "in").mkdir()
    for n in range(2):
        (workspace / f"in/請求書 {n}.txt").write_text(f"Total: {100 + n}.50\n")
    (workspace / "rate.txt").write_text("19")
    (workspace / "people.csv").write_text("name,note\nAna Ruiz,lives in Oslo\n")


@pytest.mark.parametrize("change", [None, "action", "model", "files", "given file", "day"])
async def test_a_batch_that_runs_again_keeps_no_outdated_result(
    make_arc, server, workspace, monkeypatch, change
):
    first = call("Thread", action="Sum {item} on {today}", for_each="in/*", files=["rate.txt"])
    done = await make_arc({"go": [first, echo], "Sum": ["ok"]}).run("go")
    given = {
        "action": {"action": "Sum {item} in French"},
        "model": {"model": "strong"},
        "files": {"files": ["people.csv"]},
    }.get(change, {})
    if change == "given file":
        (workspace / "rate.txt").write_text("21")
    if change == "day":
        monkeypatch.setattr("arc._core.time_zone.TimeZone.date", "2001-02-03")
    again = call("Thread", for_each=batch_id(done.text), **given)

    result = await make_arc({"again": [again, "done"], "Sum": ["ok"]}).run("again")

    assert len(result.episodes) == (2 if change else 0)


async def test_a_typed_retry_in_its_own_task_notices_a_second_file(make_arc, workspace):
    def again(request):
        (workspace / "rate.txt").write_text("21")
        return call("Thread", for_each=batch_id(request.results[0]))

    first = call("Thread", action="Rate?", for_each="in/*", output={"rate": "integer"})
    item = [call("Read", path="rate.txt"), lambda r: f'{{"rate": {r.results[0]}}}']

    result = await make_arc({"go": [first, again, "done"], "Rate": item}).run("go")

    assert [row.output for row in result.rows] == [{"rate": 21}] * 2


async def test_a_row_that_used_a_tool_is_not_kept_for_a_file_that_is_gone(make_arc, workspace):
    @tool(read_only=True)
    def look_up() -> str:
        """Look it up."""
        return "ok"

    first = call("Thread", action="Get", for_each=["in/請求書 0.txt"], output=FIELDS)
    script = {"go": [first, echo], "Get": [call("look_up"), total]}
    done = await make_arc(script, thread_tools=[look_up]).run("go")
    (workspace / "in/請求書 0.txt").unlink()
    script = {"again": [call("Thread", for_each=batch_id(done.text)), "done"], "Get": ["none"]}

    result = await make_arc(script, thread_tools=[look_up]).run("again")

    assert [row.status for row in result.rows] == ["failed"]


async def test_someone_elses_batch_is_not_run_again(make_arc, server):
    theirs = make_arc(total, store=MemoryStore())
    await theirs.map("Get", "in/*", output_type=FIELDS, out="mine.csv")
    exported = await theirs.export()
    exported["tasks"][0]["signature"] = "another user's"
    arc = make_arc({"go": [call("Thread", for_each=exported["batches"][0]["id"]), echo]})
    await arc.import_(exported)

    result = await arc.run("go")

    assert "someone else's store" in result.text and result.episodes == []


async def test_a_row_is_reusable_as_soon_as_its_episode_is_stored(make_arc, server):
    class StopsAfterAnEpisode(MemoryStore):
        is_armed, is_down = True, False

        async def commit(self, scope, writes, fence=None):
            if self.is_down:
                raise StoreError("It is down.")
            await super().commit(scope, writes, fence)
            if self.is_armed and any(getattr(w, "kind", "") == "episode" for w in writes):
                self.is_armed, self.is_down = False, True

    store, given = StopsAfterAnEpisode(), ("Get", ["in/請求書 0.txt"])
    arc = make_arc(total, store=store)
    with suppress(StoreError):
        await arc.map(*given, output_type=FIELDS)
    assert store.is_down
    store.is_down = False

    result = await arc.map(*given, output_type=FIELDS)

    assert result.rows[0].reused and len(server.requests) == 1


async def test_a_row_with_a_secret_is_reused(make_arc, workspace):
    (workspace / "a.txt").write_text("Total: 5.50 for hunter2secret")
    for is_reused in (False, True):
        arc = make_arc(total, secrets=["hunter2secret"])
        assert (await arc.map("Get", "a.txt", output_type=FIELDS)).rows[0].reused == is_reused


async def test_a_maps_own_files_never_become_its_items(make_arc, workspace):
    arc = make_arc(total)
    (workspace / "in/all.csv").write_text("by hand")
    for _ in range(2):
        result = await arc.map("Get", "{in,outputs}/**/*", output_type=FIELDS, out="in/all.csv")
        assert len(result.rows) == 2


async def test_a_cancelled_map_keeps_the_whole_table_that_it_replaces(make_arc, server, workspace):
    arc = make_arc(total, max_concurrency=1)
    await arc.map("Get", "in/*", output_type=FIELDS, out="all.csv")
    whole = (workspace / "all.csv").read_bytes()
    server.script = lambda r: call("AskUser", question="?") if "101.50" in r.text else total(r)
    options = MapOptions("in/*", out="all.csv", fresh=True)
    run = await arc.start("Get", map=options, output_type=FIELDS)
    async for event in run.events():
        if event.type == "thread_end":
            break

    await run.cancel()

    assert (workspace / (await run.result()).replaced["all.csv"]).read_bytes() == whole


@pytest.mark.parametrize(
    "guard",
    [
        {"permissions": [Rule(tool="Read", arguments={"path": "people.csv"}, decision="deny")]},
        {"hooks": [{"before_tool": lambda event: event.deny("No")}]},
        {"hooks": [{"before_tool": lambda event: event.change(path="rate.txt")}]},
        {"hooks": [{"after_tool": lambda event: "[withheld]"}]},
    ],
)
async def test_a_table_that_read_would_not_show_is_refused(make_arc, server, guard):
    arc = make_arc("{}", **guard)
    with pytest.raises(ConfigError, match=r"people\.csv"):
        await arc.map("City?", rows="people.csv", output_type={"city": "string"})
    assert server.requests == [] and await arc.tasks() == []


async def test_a_hook_redacts_a_tables_rows_before_they_are_sent_or_stored(make_arc, server):
    hooks = {"after_tool": lambda event: event.text.replace("Ana Ruiz", "[name]")}
    arc = make_arc('{"city": "Oslo"}', hooks=[hooks])

    result = await arc.map("City?", rows="people.csv", output_type={"city": "string"})

    assert result.rows[0].item == {"name": "[name]", "note": "lives in Oslo"}
    assert "Ruiz" not in server.requests[0].text + json.dumps(await arc.export())


async def test_a_cell_that_the_model_was_not_shown_is_no_source(make_arc):
    result = await make_arc('{"city": "Oslo", "first": "Ana"}').map(
        "Where is {item.name}?", rows="people.csv", output_type={"city": "str", "first": "str"}
    )
    assert result.rows[0].unverified == ["city"]


async def test_the_workbook_has_the_types_and_defaults_of_a_users_model(make_arc, workspace):
    class Line(BaseModel):
        price: Decimal
        unit: str = "piece"

    class Bill(BaseModel):
        model_config = ConfigDict(extra="forbid")
        total: float = Field(alias="Total no.")
        paid: bool
        currency: str = "EUR"
        lines: list[Line]

    reply = {"Total no.": "100.50", "paid": "true", "lines": [{"price": "100.50"}]}
    await make_arc(json.dumps(reply)).map("Get", "in/*0.txt", output_type=Bill, out="all.xlsx")

    book = load_workbook(io.BytesIO((workspace / "all.xlsx").read_bytes()))
    assert list(book["Results"].values)[1][1:4] == (100.5, True, "EUR")
    assert list(book["lines"].values)[1][1:3] == (100.5, "piece")


def test_the_passages_that_one_value_tries_do_not_grow_with_its_list():
    def tried(count):
        passages = [f"passage {n}" for n in range(count - 1)]
        return len(Quotes({"lines": passages}, {"lines": [1] * count}).of(("lines", "0")))

    assert 0 < tried(200) == tried(2_000)
