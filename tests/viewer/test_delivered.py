"""Delivered files, and forgetting, through the page's routes."""

import base64
import hashlib
import json
import re

import docx
import openpyxl
import pytest
from PIL import Image

from arc._facade.arc import Inspection
from arc._tools.documents.processes import PARSERS
from arc._viewer import snapshot as snapshots
from arc._viewer.forgetting import names_in
from arc.testing import call

COPY = call("Bash", command="mkdir -p outputs; cp made/* outputs/")


@pytest.fixture
def made(workspace):
    (workspace / "made").mkdir()
    return workspace / "made"


@pytest.fixture
def deliver(make_arc, client):
    async def run(*steps, **settings):
        script = {"go": [call("Thread", action="make"), "done"], "make": [*(steps or [COPY]), "ok"]}
        arc = make_arc(script, **{"policy": "none", **settings})
        result = await arc.run("go")
        files = {a.path[8:]: {"id": result.task_id, **a.model_dump()} for a in result.artifacts}
        return arc, await client(arc), files

    return run


async def get(http, name, query, **more):
    async with http.get(f"/api/{name}", params=query | more) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def post(http, name, **body):
    async with http.post(f"/api/{name}", json=body) as response:
        assert response.status == 200, await response.text()
        return await response.json()


def texts(nodes):
    return [t for n in nodes for t in ([n] if isinstance(n, str) else texts(n["children"]))]


async def saved(arc):
    html, _ = await snapshots.snapshot(Inspection.of(arc), None)
    return json.loads(re.search(r'application/json">(.*?)</script>', html)[1])


async def test_every_line_of_a_long_file_is_on_some_page(deliver, made):
    text = "".join(f"line {n}\n" for n in range(12_000))
    (made / "a.txt").write_text(text)
    rows = "".join(f'{n};"é;\n{n},5"\r\n' for n in range(450))
    (made / "b.csv").write_bytes(f"n;text\r\n{rows}".encode("utf-16"))
    book = openpyxl.Workbook()
    book.active.append(["a|b", None, 7])
    book.save(made / "c.xlsx")
    _, http, files = await deliver()

    async def pages(name):
        count = (await get(http, "file", files[name]))["page_count"]
        found = [await get(http, "file", files[name], page=n + 1) for n in range(count)]
        return [texts(page["nodes"]) for page in found]

    lines, table, (sheet,) = [await pages(name) for name in ("a.txt", "b.csv", "c.xlsx")]
    assert (len(lines), "".join(page[0] for page in lines)) == (3, text)
    assert [cell for page in table for cell in page[2::2]] == [str(n) for n in range(450)]
    assert sheet[1:] == ["1", "a|b", "", "7"]


async def test_a_document_is_its_text_without_libreoffice(deliver, made, monkeypatch):
    letter = docx.Document()
    letter.add_paragraph("Dear reader")
    letter.save(made / "a.docx")
    _, http, files = await deliver()
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("arc._tools.documents.reader.PARSERS", parsers := type(PARSERS)())

    page = await get(http, "file", files["a.docx"])
    parsers.close()

    assert "Dear reader" in texts(page["nodes"])[0]
    assert page["note"].endswith("LibreOffice is not installed. This is its text.")


async def test_a_download_is_the_task_s_bytes_and_no_other_file(deliver, made, workspace):
    (made / "a.html").write_text("<script>1</script>")
    _, http, files = await deliver()
    file = files["a.html"]

    async with http.get("/api/download", params=file) as response:
        assert await response.read() == b"<script>1</script>"
        assert response.content_type == "application/octet-stream"
        assert response.headers["Content-Disposition"] == "attachment"
        assert "sandbox" in response.headers["Content-Security-Policy"]

    (workspace / "outputs/a.html").write_text("later")
    later = {"sha256": hashlib.sha256(b"later").hexdigest()}
    for change in ({}, later, {"path": "made/a.html"}, {"path": "outputs/../made/a.html"}):
        async with http.get("/api/download", params=file | change) as response:
            assert response.status == 404
    page = await get(http, "file", file)
    assert (page["is_at_hand"], "changed or gone" in page["note"]) == (False, True)


async def test_a_changed_file_is_shown_from_a_kept_copy_which_says_so(deliver, workspace):
    _, http, files = await deliver(call("Write", path="outputs/a.md", content="# Ours"))
    (workspace / "outputs/a.md").write_text("# Later")

    page = await get(http, "file", files["a.md"])

    assert (texts(page["nodes"]), page["is_current"]) == (["Ours"], False)


async def test_a_flow_s_tool_stage_and_a_map_deliver_files_too(make_arc, client, workspace):
    flow = workspace / "flow.toml"
    flow.write_text(
        '[stages.one]\ntool = "Write"\narguments = {path = "outputs/a.txt", content = "staged"}\n'
    )
    arc = make_arc({"Count": ['{"n": 4}']}, policy="none")
    results = [
        await arc.run("go", flow=flow),
        await arc.map("Count", [{"a": 4}], output_type={"n": "number"}, out="t.csv"),
    ]
    http = await client(arc)

    for result, shown in zip(results, ("staged", "completed"), strict=True):
        page = await get(http, "file", result.artifacts[0].model_dump(), id=result.task_id)
        assert shown in texts(page["nodes"])


async def test_a_saved_page_carries_what_fits_and_no_secret(deliver, made, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_DETAIL_BYTES", 100_000)
    Image.new("RGB", (40, 30), "teal").save(made / "chart.png")
    (made / "big.txt").write_text("words\n" * 30_000)
    book = openpyxl.Workbook()
    book.active.append(["key", "hunter2-hunter2"])
    book.save(made / "keys.xlsx")
    arc, _, files = await deliver(secrets=["hunter2-hunter2"])

    pages = await saved(arc)

    why = {file["path"][8:]: file["not_carried"] for file in pages["carried"]}
    kept = {name: pages[f"file/{f['sha256']}/{f['path']}"] for name, f in files.items()}
    assert why["chart.png"] is None
    assert ("too large" in why["big.txt"], "secret" in why["keys.xlsx"]) == (True, True)
    assert [name for name, page in kept.items() if page["content"]] == ["chart.png"]
    assert (
        base64.b64decode(kept["chart.png"]["content"]["data"]) == (made / "chart.png").read_bytes()
    )
    assert "key" in texts(kept["keys.xlsx"]["pages"][0]["nodes"])
    assert "hunter2" not in str(pages)


async def test_a_forgotten_text_is_on_no_page_though_files_still_hold_it(deliver, workspace):
    (workspace / "Jane Doe.txt").write_text("Owed by JANE DOE: 1\n")
    arc, http, files = await deliver(
        call("Read", path="Jane Doe.txt"),
        call("Edit", path="Jane Doe.txt", old_text="1", new_text="2"),
        call("Write", path="outputs/a.md", content="Ask **Jane\nDoe** today."),
    )
    preview = await post(http, "forgetting", text="jane doe")
    (place,) = [each for each in preview["held"][0]["places"] if each["kind"] == "episode"]
    assert "Jane" in str(await get(http, "episode", {"id": place["id"]}))

    receipt = await post(http, "forget", text="jane doe")

    page = await get(http, "file", files["a.md"])
    shown = [page, await get(http, "episode", {"id": place["id"]}), await saved(arc)]
    assert texts(page["nodes"]) == ["Ask ", "[forgotten]", " today."]
    assert re.findall("(?i).{0,60}jane.{0,60}", str(shown)) == []
    assert [each["not_carried"] is None for each in shown[2]["carried"]] == [False]
    assert "outputs/a.md" in str(receipt["copies_kept"])
    assert [task.prompt for task in await arc.tasks()] == ["go"]


async def test_after_an_item_is_forgotten_the_receipt_says_where_its_names_remain(make_arc, client):
    arc = make_arc({"Write": ["Written."]}, policy="none")
    result = await arc.run("Write to Jane\nDoe")
    memory = await arc.memory.remember("The auditor is Jane Doe.")

    (held,) = (await post(await client(arc), "forget", id=memory.id))["held"]

    assert held["text"] == "Jane Doe"
    assert {(each["page"], each["id"]) for each in held["places"]} == {
        ("task", result.task_id),
        ("orchestrator", result.task_id),
    }


async def test_a_reused_row_shows_the_output_that_it_reused(make_arc, client, workspace):
    (workspace / "a.txt").write_text("Total: 42")
    arc = make_arc({"Count": ['{"n": 42}']}, policy="none")
    first, second = [await arc.map("Count", "*.txt", output_type={"n": "number"}) for _ in "12"]

    page = await get(await client(arc), "episode", {"id": second.episodes[0].id})

    assert page["episode"]["reused_from"] == first.episodes[0].id
    assert page["result"]["output"] == {"n": 42}
    assert page["result"]["sources"]["n"]["path"] == "a.txt"


def test_names_are_capitalised_words_and_addresses():
    text = "Invoices go to Émile Zola's desk at Acme, in EUR. Write to e.z@acme.example."

    assert names_in(text) == ["e.z@acme.example", "Émile Zola", "Acme"]


async def test_a_trace_has_given_files_and_no_address_that_only_a_model_can_open(
    make_arc, client, workspace
):
    def read_on(request):
        return call("Read", path=re.search(r"arc-output://[\w-]+", request.results[0])[0], limit=2)

    (workspace / "a.txt").write_text("given words")
    script = {
        "go": [call("Thread", action="count", files=["a.txt"]), "done"],
        "count": [call("Bash", command="seq 100000"), read_on, "ok"],
    }
    arc = make_arc(script, policy="none")
    (episode,) = (await arc.run("go")).episodes

    page = await get(await client(arc), "episode", {"id": episode.id})

    given, long, _ = [item for item in page["trace"] if item["kind"] == "call"]
    assert (page["given_files"], "given words" in given["output"]) == (["a.txt"], True)
    assert "The middle is not stored.]" in long["output"]
    assert "arc-output" not in str(page["trace"])
