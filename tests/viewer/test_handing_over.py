"""Files, approvals, forgetting and Back, in real Chromium."""

import asyncio
import re

from PIL import Image
from playwright.async_api import expect

from arc._facade.arc import Inspection
from arc._viewer.snapshot import snapshot
from arc.testing import call

REPORT = "See chart.pdf.\n\n| a | b |\n|---|--:|\n| ![x](http://127.0.0.1/x.png) | <i>2</i> |"


async def test_files_are_paged_enlarged_and_downloaded_on_both_pages(
    make_arc, view, page, workspace, tmp_path, redis_url
):
    first, second = (Image.new("RGB", size, "teal") for size in ((200, 100), (100, 200)))
    first.save(workspace / "chart.pdf", save_all=True, append_images=[second])
    copy = call("Bash", command="mkdir outputs; cp chart.pdf outputs/")
    fail = call("Bash", command="exit 3")
    script = {"go": [call("Thread", action="draw"), "done"], "draw": [copy, fail, REPORT]}
    arc = make_arc(script, store=redis_url, policy="none")
    (episode,) = (await arc.run("go")).episodes
    (tmp_path / "task.html").write_text((await snapshot(Inspection.of(arc), None))[0])

    for address in (await view(arc), (tmp_path / "task.html").as_uri()):
        await page.goto(f"{address}#episode/{episode.id}")
        await expect(page.get_by_text("1 of 2 commands failed")).to_be_visible()
        await expect(page.locator(".markdown td")).to_have_text(["x", "<i>2</i>"])
        await page.locator(".markdown").get_by_role("link", name="chart.pdf").click()
        await expect(page.locator(".whole-file")).to_contain_text(str(workspace))
        await page.get_by_role("button", name="Next").click()
        await expect(page).to_have_url(re.compile("page=2"))
        await page.reload()
        await page.get_by_title("Enlarge").click()
        picture = page.get_by_role("dialog").get_by_role("img")
        assert await picture.evaluate("(image) => image.naturalHeight > image.naturalWidth")
        await page.keyboard.press("Escape")
        async with page.expect_download() as started:
            await page.get_by_role("button", name="Download").click()
        download = await started.value
        assert download.suggested_filename == "chart.pdf"
        assert (await download.path()).read_bytes() == (workspace / "chart.pdf").read_bytes()
    await expect(page.get_by_role("link", name="Carries 1 of 1 file")).to_be_visible()


async def test_a_second_click_does_not_answer_the_card_that_slides_under_it(make_arc, view, page):
    script = {
        "Tidy": [call("Thread", action="clean"), "done"],
        "clean": [call("Bash", command="touch a"), "ok"],
    }
    arc = make_arc(script, permissions="ask", policy="none")
    runs = [await arc.start(prompt) for prompt in ("Tidy March", "Tidy April")]
    await page.goto(f"{await view(arc)}#questions")
    cards = page.locator(".question")
    await expect(cards).to_have_count(2)
    await expect(cards.filter(has_text="Tidy April")).to_have_count(1)
    yes = page.get_by_role("button", name="yes").first
    await expect(yes).to_be_enabled()
    await page.evaluate(  # as a lone click, at the moment when the next card takes its place
        """() => new MutationObserver(() => document.querySelector("[value=yes]")?.click())
             .observe(document.querySelector(".questions .stack"), {childList: true})"""
    )

    await yes.click()
    await expect(cards).to_have_count(1)
    await expect(yes).to_be_enabled()
    await yes.dispatch_event("click", {"detail": 2})
    await page.get_by_role("button", name="no", exact=True).click()

    await asyncio.gather(*(run.result() for run in runs))
    answers = [each.answer for each in await Inspection.of(arc).repository.questions.all()]
    assert sorted(answers) == ["no", "yes"]


async def test_a_search_and_its_place_survive_and_a_name_is_forgotten(make_arc, view, page):
    arc = make_arc({"Write": ["Written to Jane Doe."]}, policy="none")
    for number in range(30):
        await arc.memory.remember(f"Letter {number} went to office {number * 7}.")
    result = await arc.run("Write a letter to Jane Doe")
    await arc.feedback(result.task_id, good=True)
    await page.goto(f"{await view(arc)}#memory")
    await page.get_by_label("Search memory").fill("letter")
    await expect(page).to_have_url(re.compile("search=letter"))
    await expect(page.get_by_text("1 good task").first).to_be_attached()
    await page.locator(".entries").evaluate("(list) => list.scrollTo(0, 300)")
    await page.get_by_role("link", name="Write a letter").first.click()
    await expect(page.get_by_text("Written to Jane Doe.")).to_be_visible()

    for come_back in (page.go_back, page.reload):
        await come_back()
        await expect(page.get_by_label("Search memory")).to_have_value("letter")
        await expect(page.locator(".entries")).to_have_js_property("scrollTop", 300)

    await page.get_by_role("button", name="Forget a text").click()
    await page.get_by_label("The text to forget").fill("jane doe")
    await page.get_by_role("button", name="Preview").click()
    preview = page.get_by_role("dialog", name="Forget this for good?")
    await expect(preview).to_contain_text("Write a letter to Jane Doe")
    await preview.get_by_role("button", name="Forget").click()
    await expect(page.locator(".receipt")).to_contain_text("Earlier exports")
    await expect(page.locator("nav")).to_contain_text("Write a letter to [forgotten]")
    assert "Jane" not in await page.locator("body").inner_text()


async def test_figures_stay_marked_after_a_forget_and_a_name_cannot_hide_its_ending(
    make_arc, view, page
):
    write = call("Write", path="outputs/r\u202egnp.txt", content="hi")
    script = {
        "Report": [call("Thread", action="add"), "Ada Byron owes 4,711, up 9.9%. Yes, 4,711."],
        "add": [call("Bash", command="echo $((4700 + 11))"), write, "Done."],
    }
    arc = make_arc(script, policy="none")
    await arc.run("Report")
    await arc.memory.forget(text="Ada Byron")
    await page.goto(await view(arc))
    answer = page.locator(".markdown").first
    await expect(answer.locator(".traced")).to_have_text(["4,711", "9.9%", "4,711"])
    await expect(answer.locator(".unverified")).to_have_text("9.9%")
    await expect(page.locator(".delivered code").first).to_have_text(r"outputs/r\u202egnp.txt")
