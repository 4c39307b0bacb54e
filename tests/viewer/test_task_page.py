"""What a task gave, in real Chromium: its answer's figures, its grid, its code and its verdict."""

import asyncio
import json
import random
import re

import pytest
from playwright.async_api import expect
from reportlab.pdfgen.canvas import Canvas

from arc._core.records import now
from arc._facade.arc import Inspection
from arc._viewer import snapshot as saving
from arc._viewer.task import MAX_ROW_LANES
from arc.testing import Fault, call

MARKUP = "<img src=x onerror='window.ran=1'>"
FIELDS = {"total": "number", "parts": "list"}
TOTALS = {"a": 900.5, "b": 1250.25, "c": 75.5, "d": 333.75}


def write_bill(workspace, name, total):
    (workspace / "supplier bills").mkdir(exist_ok=True)
    pdf = Canvas(str(workspace / f"supplier bills/{name}.pdf"), pagesize=(300, 100))
    for text in (f"Bill {name} for bolts and washers", f"Total due {total:,.2f} {MARKUP}"):
        pdf.drawString(10, 50, text)
        pdf.showPage()
    pdf.save()


def read_bill(request):
    """It misreads c, and fails on d."""
    name = re.search(r"Bill (\w) for", request.text)[1]
    answer = {"total": 42.42 if name == "c" else TOTALS[name], "parts": ["bolts", "washers"]}
    return Fault.status(400) if name == "d" else json.dumps(answer)


@pytest.fixture
def map_bills(make_arc, workspace):
    async def run(out="t.csv", **settings):
        for name, total in TOTALS.items():
            write_bill(workspace, name, total)
        arc = make_arc(read_bill, policy="none", **settings)
        trial = await arc.map("Extract", "*/*.pdf", output_type=FIELDS, limit=1)
        return arc, trial, await arc.map("Extract", "*/*.pdf", output_type=FIELDS, out=out)

    return run


async def get(http, name, **query):
    return await (await http.get(f"/api/{name}", params=query)).json()


async def test_a_grid_sorts_filters_and_opens_cells_by_keyboard_and_keeps_its_state(
    map_bills, view, page, redis_url
):
    arc, trial, _ = await map_bills(store=redis_url)
    await page.goto(await view(arc))
    items, panel = page.locator(".body .cell:first-child bdi"), page.get_by_label("Cell")
    await expect(items).to_have_text([f"…/{name}.pdf" for name in "abcd"])
    await expect(page.locator(".lane.item bdi")).to_have_text([f"…/{n}.pdf" for n in "abcd"])
    await expect(page.locator(".lane.orchestrator")).to_have_count(0)
    await expect(page.locator(".delivered code").first).to_have_text("t.csv")
    for only, name in (("unverified", "c"), ("failed", "d"), ("reused", "a")):
        await page.get_by_label("Rows to show").select_option(only)
        await expect(items).to_have_text([f"…/{name}.pdf"])
    await page.get_by_label("Rows to show").select_option("")

    await page.get_by_label("Rows to show").focus()
    for key in ("Tab", "ArrowRight", "s", "s", "Enter"):
        await page.keyboard.press(key)
    for _ in range(2):
        await expect(items).to_have_text([f"…/{name}.pdf" for name in "bacd"])
        await expect(panel.locator("mark")).to_have_text("1,250.25")
        await expect(panel.get_by_alt_text("Page 2 of supplier bills/b.pdf")).to_be_visible()
        await expect(panel.locator("blockquote")).to_contain_text("onerror")
        await page.reload()

    await page.get_by_role("gridcell", name="bolts").nth(1).click()
    await panel.get_by_role("button", name="parts.1").click()
    await expect(panel.locator("mark")).to_have_text("washers")
    await panel.get_by_role("link", name="Reused from").click()
    await expect(page.locator("header")).to_contain_text(trial.rows[0].episode_id)
    await page.go_back()
    await expect(panel).to_contain_text("supplier bills/a.pdf")
    assert await page.evaluate("window.ran") is None


async def test_a_page_is_pictured_only_as_it_was_read_and_if_it_may_be(
    map_bills, make_arc, client, workspace
):
    arc, _, result = await map_bills()
    a, b = result.rows[:2]
    http = await client(arc)

    def picture(http, row, path=None):
        return get(http, "source_page", id=row.episode_id, path=path or row.item, text="page 2")

    assert "image" in await picture(http, a)
    assert "not known" in (await picture(http, a, b.item))["error"]
    write_bill(workspace, "a", 1.5)
    assert "changed" in (await picture(http, a))["note"]
    rule = {"decision": "deny", "tool": "Read", "arguments": {"path": "*/b.pdf"}}
    assert "forbids" in (await picture(await client(make_arc(permissions=[rule])), b))["note"]


async def test_a_running_map_sends_each_row_once_and_draws_few(make_arc, view, page):
    count, go_on, sent = MAX_ROW_LANES + 1, asyncio.Event(), []

    async def wait() -> str:
        """Wait."""
        await go_on.wait()
        return "waited"

    def answer(request):
        number = int(re.search(r"Count (\d+)", request.text)[1])
        is_held = number == 3 and not request.step
        return call("wait") if is_held else json.dumps({"id": 2**60 + number})

    async def note(response):
        if "api/rows" in response.url:
            sent.extend(row["at"] for row in await response.json())

    arc = make_arc(answer, thread_tools=[wait], policy="none", max_concurrency=32)
    items = [{"n": number} for number in range(count)]
    run = asyncio.create_task(arc.map("Count {item.n}", items, output_type={"id": "integer"}))
    page.on("response", note)
    await page.goto(await view(arc))
    await expect(page.get_by_label("Rows to show")).to_contain_text("Not ended (1)")
    go_on.set()
    await run
    await expect(page.get_by_label("Rows to show")).to_contain_text("Not ended (0)")
    await page.get_by_role("grid").press("End")
    await expect(page.get_by_role("gridcell", name=str(2**60 + count - 1))).to_be_in_viewport()

    assert sorted(sent) == list(range(count))
    assert await page.locator(".body .cells").count() < 50
    assert await page.locator(".lane").count() == 1


async def test_any_ranges_give_just_those_rows(map_bills, client):
    arc, _, result = await map_bills()
    http, rng = await client(arc), random.Random(1)
    (batch_id,) = (await get(http, "task", id=result.task_id))["grids"]
    for _ in range(20):
        ranges = [(rng.randrange(6), rng.randrange(6)) for _ in range(rng.randint(1, 3))]
        rows = await get(http, "rows", id=batch_id, text=",".join(f"{a}-{b}" for a, b in ranges))
        wanted = [at for at in range(4) if any(a <= at <= b for a, b in ranges)]
        assert [(row["at"], row["output"]) for row in rows] == [
            (at, result.rows[at].output) for at in wanted
        ]
    assert "ranges" in (await get(http, "rows", id=batch_id, text="all"))["error"]


async def test_a_saved_page_has_the_grid_within_its_limit(map_bills, page, tmp_path, monkeypatch):
    arc, _, _ = await map_bills(out=None)
    for limit, said in ((10**6, "Total due 900.50"), (750, "Passages were left out")):
        monkeypatch.setattr(saving, "MAX_DETAIL_BYTES", limit)
        file = tmp_path / f"{limit}.html"
        file.write_text((await saving.snapshot(Inspection.of(arc), None))[0])
        await page.goto(file.as_uri())
        await page.get_by_role("gridcell", name="900.5").click()
        await expect(page.get_by_label("Cell")).to_contain_text(said)
    await expect(page.get_by_text("more did not fit in this page")).to_be_visible()


async def test_figures_open_their_output_and_the_task_gives_its_code_and_takes_a_verdict(
    make_arc, view, page, workspace
):
    (workspace / "n.txt").write_text("4000\n711\n")
    command = "echo Orders; awk '{s += $1} END {print \"sum\", s}' n.txt"
    write = call("Write", path="outputs/r.md", content="We sold 4,711, and 8,123 came back.")
    answer = "😀 We sold **4,711**, up 12.7%, against the target of 5,250."
    script = {
        "Report": [call("Thread", action="add up"), answer],
        "add up": [call("Bash", command=command), write, "It is 4711."],
    }
    arc = make_arc(script, policy="none")
    await arc.memory.remember("For a report, the target is 5,250, says the private plan.")
    result = await arc.run("Report on the target")
    assert [each.status for each in result.figures] == ["observed", "unverified", "given"]
    assert "private plan" not in (await saving.snapshot(Inspection.of(arc), None))[0]
    await page.goto(await view(arc))

    dialog, words = page.get_by_role("dialog"), page.locator(".markdown").first
    await expect(words.locator(".unverified")).to_have_text("12.7%")
    await expect(page.locator(".delivered .tally .unverified")).to_have_text("8,123")
    await expect(page.locator(".delivered .markdown .traced")).to_have_text(["4,711", "8,123"])
    await words.get_by_role("button", name="4,711, observed").click()
    await expect(dialog.locator(".cited")).to_have_text("2sum 4711")
    await arc._repository.evict_traces(now())
    await page.reload()
    await words.get_by_role("button", name="4,711, observed").press("Enter")
    for text in ("sum 4711", command, "no longer kept"):
        await expect(dialog).to_contain_text(text)
    await page.keyboard.press("Escape")

    await page.locator(".code summary").click()
    await expect(page.locator(".code pre").first).to_have_text(command)
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download as a notebook").click()
    assert "awk" in str(json.loads((await (await download.value).path()).read_text())["cells"])

    await page.get_by_label("Why").fill(f"No refunds {MARKUP}")
    await page.get_by_label("Why").press("Enter")
    await page.get_by_role("button", name="Wrong").click()
    await expect(page.get_by_text("Marked wrong")).to_be_visible()
    await page.reload()
    await expect(page.locator(".feedback .prose")).to_have_text(f"No refunds {MARKUP}")
    assert any("wrong: No refunds" in each.content for each in await arc.memory.list())


async def test_waiting_failed_commands_and_a_batchs_calls_are_told(make_arc, view, page):
    script = {
        "Check": [
            call("Thread", action="try {item}", for_each=["true", "false"]),
            call("AskUser", question="Go on?"),
            "Done.",
        ],
        "try true": [call("Bash", command="true"), "Fine."],
        "try false": [call("Bash", command="false"), "Fine."],
    }
    arc = make_arc(script, policy="none")
    run = await arc.start("Check")
    await page.goto(await view(arc))
    await expect(page.locator("header .badge")).to_have_text("Waiting for you")
    (question,) = await arc.pending()
    await arc.answer(question.id, "yes")
    await run.result()
    await expect(page.locator("header .badge")).to_have_text("Completed")
    await expect(page.locator(".lane.item .mark")).to_have_text(["✓", "!"])

    await page.locator(".lane.batch").click()
    await expect(page.locator(".facts")).to_contain_text("Bash ×2 · 1 failed")
    await expect(page.get_by_role("gridcell", name="Fine.")).to_have_count(2)


async def test_a_direct_task_has_one_lane_and_a_rerun_is_no_thread(
    make_arc, client, workspace, require_bubblewrap
):
    (workspace / "n.txt").write_text("one")
    script = {"Copy": [call("Bash", command="mkdir -p outputs; cp n.txt outputs/"), "Copied."]}
    arc = make_arc(script, policy="none", sandbox="bubblewrap")
    result, http = await arc.run("Copy", direct=True), await client(arc)
    first = await get(http, "task", id=result.task_id)
    assert [lane["kind"] for lane in first["lanes"]] == ["thread"]

    (workspace / "n.txt").write_text("two")
    rerun_id = (await arc.rerun(result.task_id, write=True)).undo_id
    later = await get(http, "task", id=result.task_id)
    assert [later[name] for name in ("lanes", "end")] == [first["lanes"], first["end"]]
    assert [each["id"] for each in (*later["files"], *later["reruns"])] == [rerun_id] * 2
    await arc.undo(rerun_id)
    assert (await get(http, "task", id=result.task_id))["files"] == first["files"]
