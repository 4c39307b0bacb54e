"""The page in real Chromium, over real runs with a scripted model."""

import asyncio
import io
import re

from PIL import Image
from playwright.async_api import expect

from arc._facade.arc import Inspection
from arc._viewer.snapshot import snapshot
from arc.consolidation import policy_named
from arc.stores import Put
from arc.testing import Fault, call

MARKUP = "</script><img src=x onerror='window.ran=1'><b id=bold>{}</b>"
SVG = "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9' onload='top.ran=1'/>"
CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const light = (colours) => {
    for (const colour of colours) (canvas.fillStyle = colour), canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(
      (v) => (v / 255 <= 0.04045 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3) && e.checkVisibility();
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map((e) => {
    const [a, b] = [light(behind(e)), light([getComputedStyle(e).color])];
    return Math.max(a / b, b / a);
  }));
}"""


def hand_on(request):
    given = re.findall(r"ep_\w{16}", request.results[0])[:1]
    return call("Thread", action="chart it", model="strong", context_episode_ids=given)


def png():
    data = io.BytesIO()
    Image.new("RGB", (40, 30), "teal").save(data, "png")
    return data.getvalue()


async def test_a_task_is_watched_live_and_its_episodes_open_by_keyboard(
    make_arc, view, page, workspace
):
    (workspace / "notes.md").write_text("one\ntwo\nthree\n")
    (workspace / "chart.png").write_bytes(png())
    go_on = asyncio.Event()

    async def wait() -> str:
        """Wait."""
        await go_on.wait()
        return "waited"

    first = [call("Thread", action="edit it", model="fast"), call("Thread", action="break it")]
    edit = call("Edit", path="notes.md", old_text="two", new_text="deux")
    copy = call("Bash", command="mkdir outputs; cp chart.png outputs/")
    script = {
        "Report": [first, hand_on, "All done."],
        "edit it": [call("Read", path="notes.md"), call("wait"), edit, "Edited the notes."],
        "break it": [Fault.status(400)],
        "chart it": [copy, "Drew the chart."],
    }
    arc = make_arc(script, thread_tools=[wait])
    await page.goto(await view(arc))
    await expect(page.get_by_role("heading", name="No tasks yet")).to_be_visible()

    run = await arc.start("Report")
    editing = page.get_by_role("option", name="edit it")
    await expect(editing.get_by_label("Running")).to_be_visible()
    go_on.set()
    result = await run.result()

    await expect(page.get_by_text("All done.")).to_be_visible()
    await expect(page.get_by_text("2 completed, 1 failed")).to_be_visible()
    await expect(editing.locator(".bar")).to_have_class("bar fast good")
    await expect(page.get_by_role("option", name="break it").locator(".bar.bad")).to_be_visible()
    await expect(page.locator(".arrow")).to_have_count(1)
    await expect(editing).to_contain_text(f"${result.episodes[0].usage.cost_usd:.4f}")
    for model, share in result.usage.by_model.items():
        row = page.get_by_role("row", name=model)
        await expect(row).to_contain_text(f"{share.prompt_tokens:,}")
        await expect(row).to_contain_text(f"${share.cost_usd:.4f}")
    for scheme in ("dark", "light"):
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate(CONTRAST) >= 4.5

    for key in ("/", "Tab", "Tab", "Tab", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name="edit it")).to_be_visible()
    await expect(page.locator(".diff .removed")).to_have_text("2-two")
    await expect(page.locator(".diff .added")).to_have_text("2+deux")
    await expect(page.locator(".facts")).to_contain_text("Read, wait, Edit")
    await expect(page.locator(".call b")).to_have_text(["Read", "wait", "Edit"])
    for scheme in ("dark", "light"):
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate(CONTRAST) >= 4.5

    await page.go_back()
    await page.get_by_role("link", name="Open outputs/chart.png").click()
    chart = page.locator(".whole-file").get_by_alt_text("preview of outputs/chart.png")
    await expect(chart).to_have_js_property("naturalWidth", 40)


async def test_a_page_to_send_stands_alone_and_keeps_hostile_text_as_text(make_arc, page, tmp_path):
    write = [
        call("Write", path="outputs/a.svg", content=SVG),
        call("Write", path="outputs/a.html", content=MARKUP.format("file")),
        call("Write", path="outputs/<i>.txt", content="key: hunter2-hunter2"),
    ]
    script = {
        "prompt": [call("Thread", action=MARKUP.format("action")), MARKUP.format("answer")],
        "action": [write, MARKUP.format("summary")],
    }
    arc = make_arc(script, secrets=["hunter2-hunter2"])
    await arc.memory.remember("A private note about the prompt and the action.")
    await arc.run(MARKUP.format("prompt"))
    html, _ = await snapshot(Inspection.of(arc), None)
    (tmp_path / "task.html").write_text(html)

    await page.goto((tmp_path / "task.html").as_uri())
    await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP.format("prompt"))
    await expect(page.get_by_text(MARKUP.format("answer"))).to_be_visible()
    await page.get_by_role("option", name="action").click()
    await page.locator(".file", has_text="a.html").scroll_into_view_if_needed()
    await expect(page.locator(".file", has_text="a.html").locator("pre")).to_have_text(
        MARKUP.format("file")
    )
    await expect(page.get_by_alt_text("a.svg")).to_have_js_property("naturalWidth", 9)

    assert await page.evaluate("window.ran") is None
    assert await page.locator("#bold, main i, form").count() == 0
    assert "hunter2" not in html
    assert "private note" not in html


async def test_questions_are_answered_and_memory_is_traced_corrected_and_forgotten(
    make_arc, view, page, workspace
):
    class FailsAtFirst:
        is_mended = False

        def propose(self, batch):
            if not self.is_mended:
                raise RuntimeError("the policy broke")
            return policy_named("rules").propose(batch)

    (workspace / "rate.txt").write_text("The VAT rate is 19%.")
    script = {
        "Find the rate": [
            call("AskUser", question="Which country?", options=["Germany", "France"]),
            call("Thread", action="look it up"),
            "Found.",
        ],
        "look it up": [call("Bash", command="cat rate.txt # \u202e"), lambda r: r.results[0][:20]],
    }
    policy = FailsAtFirst()
    arc = make_arc(script, permissions="ask", policy=policy)
    run = await arc.start("Find the rate")
    await page.goto(await view(arc))

    await page.get_by_label("Your answer").fill("Austria")
    async with page.expect_response(re.compile("api/task")):  # an update must keep what is typed
        pass
    await page.keyboard.press("Enter")
    await expect(page.locator(".question pre")).to_contain_text("cat rate.txt # \\u202e")
    await page.get_by_role("button", name="yes").click()
    assert (await run.result()).text == "Found."
    await page.get_by_role("option", name="Orchestrator").click()
    await expect(page.locator(".result").first).to_contain_text("Austria")

    await page.get_by_role("link", name="Memory").click()
    await expect(page.locator(".failed")).to_contain_text("the policy broke")
    policy.is_mended = True
    await page.get_by_role("button", name="Try again").click()
    await expect(page.locator(".failed")).to_have_count(0)
    await page.get_by_label("Search memory").fill("VAT")
    await expect(page.locator(".entry", has_text="episode")).to_have_count(1)
    (memory,) = await arc.memory.list()
    await page.locator(f".entry[href*='{memory.id}']").click()
    await expect(page.locator(".node b")).to_have_text(["Memo", "Episode"])
    await expect(page.locator(".node pre")).to_contain_text("The VAT rate is 19%.")

    await page.get_by_role("button", name="Correct").click()
    await page.get_by_label("The right text").fill("The VAT rate is 20%.")
    await page.get_by_role("button", name="Save").click()
    await page.locator(".node", has_text="Supersedes").get_by_role("link").click()
    await expect(page.locator(".node", has_text="Superseded by")).to_contain_text("20%")
    assert [each.content for each in await arc.memory.list()] == ["The VAT rate is 20%."]

    await page.go_back()
    await expect(page.locator(".statement")).to_contain_text("20%")
    await page.get_by_role("button", name="Forget", exact=True).click()
    await expect(page.get_by_role("dialog")).to_contain_text("The VAT rate is 20%.")
    assert await arc.memory.list()
    await page.get_by_role("dialog").get_by_role("button", name="Forget").click()
    await expect(page.get_by_role("heading", name="Forgotten")).to_be_visible()
    assert await arc.memory.list() == []


async def test_a_thousand_lanes_are_all_in_reach_though_few_are_drawn(make_arc, view, page):
    arc = make_arc({"Wide": ["Done."]}, policy="none")
    result = await arc.run("Wide")
    episodes = [
        {"task_id": result.task_id, "index": n, "action": f"item {n}", "summary": f"found {n}"}
        | {"status": "failed" if n == 700 else "completed", "duration_ms": n}
        for n in range(1_000)
    ]
    await arc.memory.ingest(episodes)
    await page.goto(await view(arc))
    await expect(page.get_by_text("999 completed, 1 failed")).to_be_visible()
    assert await page.locator(".lane").count() < 50

    await page.get_by_role("listbox").press("End")
    await expect(page.get_by_role("option", name="item 999")).to_be_in_viewport()
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("found 999")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_role("option", name="item 999")).to_be_attached()
    await page.get_by_label("Status").select_option("Went wrong")
    await expect(page.locator(".lane bdi")).to_have_text(["item 700"])


async def test_the_page_names_a_damaged_record_and_shows_the_rest(make_arc, view, page):
    arc = make_arc({"Count": ["Forty-two."]})
    await arc.run("Count")
    await arc._components.store.commit("default", [Put("task", "broken", b"{", order=1e12)])
    await page.goto(await view(arc))
    await expect(page.locator("nav")).to_contain_text("The task record 'broken'")
    await expect(page.locator("main")).to_contain_text("Forty-two.")
