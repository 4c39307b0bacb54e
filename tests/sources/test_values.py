"""Where a value is said to come from, given what the real tools showed."""

import io
import json

import openpyxl
import pptx
import pypdfium2
import pytest
from PIL import Image

from arc._sources.values import find_sources

INVOICE = """Acme Ltd
Invoice date 03/04/2024, due 30/04/2024
Deposit 120.00
| Bolts | 2 | 60.00 |
| Nuts | 2 | 60.00 |
Total 120.00
The customer\u2019s account was settled
in full by bank transfer.
"""


@pytest.fixture
def check(workspace, call):
    async def check(output, quotes=None, text=INVOICE, name="a.txt", **arguments):
        if text is not None:
            (workspace.root / name).write_text(text)
        calls = [await call("Read", path=name, **arguments)]
        return find_sources(output, quotes or {}, calls, workspace)

    return check


def places(sources):
    return {path: s.place if s.status == "found" else s.status for path, s in sources.items()}


def save_pdf(path, pages):
    """A page is its lines, or None for a scan."""
    document = pypdfium2.PdfDocument.new()
    for lines in pages:
        if lines is None:
            Image.effect_noise((300, 400), 60).save(data := io.BytesIO(), "PDF")
            page = data.getvalue()
        else:
            text = " ".join(f"({line}) Tj T*" for line in lines)
            stream = f"BT /F 12 Tf 16 TL 50 700 Td {text} ET"
            page = (
                "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
                "2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
                "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources"
                "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
                f"4 0 obj<</Length {len(stream)}>>stream\n{stream}\nendstream endobj\n"
                "trailer<</Root 1 0 R>>"
            ).encode()
        document.import_pages(pypdfium2.PdfDocument(page))
    document.save(path)


async def test_each_value_is_placed_by_its_name_or_its_siblings(check):
    lines = [{"qty": 2, "name": name, "sum": 60} for name in ("Bolts", "Nuts")]
    sources = await check({"total": 120, "date": "2024-04-03", "lines": lines, "a": None, "b": " "})
    assert places(sources) == {
        "total": "line 6",
        "date": "line 2",
        **{f"lines.{n}.{key}": f"line {n + 4}" for n in (0, 1) for key in lines[0]},
    }
    assert (sources["total"].path, sources["total"].passage) == ("a.txt", "Total 120.00")


async def test_the_models_passage_chooses_among_occurrences(check):
    assert places(await check({"total": 120}, {"total": "Deposit 120.00"})) == {"total": "line 3"}


@pytest.mark.parametrize(
    ("passage", "status"),
    [
        ("the customer's account was settled in full", "quoted"),
        ("account was settled ... bank transfer", "quoted"),
        (["made up entirely", "Bolts 2 60.00"], "quoted"),
        ("bank transfer … account was settled", "unverified"),
        ("account was not settled", "unverified"),
        ("Total 12.000", "unverified"),
        ("in full", "unverified"),
        ({"x": [None, 3]}, "unverified"),
    ],
)
async def test_a_judgement_needs_a_passage_that_is_there(check, passage, status):
    assert (await check({"paid": True}, {"paid": passage}))["paid"].status == status


@pytest.mark.parametrize(
    "quotes",
    [
        {"lines.1.kind": "Nuts | 2 | 60.00"},
        {"lines[1].kind": "Nuts | 2 | 60.00"},
        {"lines[*].kind": "Nuts | 2 | 60.00"},
        {"lines": "Nuts | 2 | 60.00"},
        {"lines": ["Bolts | 2 | 60.00", "Nuts | 2 | 60.00"]},
        {"lines": [{}, {"kind": "Nuts | 2 | 60.00"}]},
    ],
)
async def test_a_passage_may_be_keyed_in_any_usual_way(check, quotes):
    source = (await check({"lines": [{"kind": "x"}, {"kind": "metal"}]}, quotes))["lines.1.kind"]
    assert (source.status, source.place) == ("quoted", "line 5")


@pytest.mark.parametrize(
    ("value", "passage", "status"),
    [
        (126, "Total 120.00", "unverified"),
        (210, "Total 120.00", "unverified"),
        ("2024-03-04", "Invoice date 03/04/2024", "unverified"),
        (30, "Bolts | 2 | 60.00", "quoted"),
        ("2024-04-10", "Invoice date 03/04/2024", "quoted"),
    ],
)
async def test_a_true_passage_does_not_vouch_for_a_slip(check, value, passage, status):
    assert (await check({"v": value}, {"v": passage}))["v"].status == status


async def test_only_what_was_shown_counts_and_arcs_notes_do_not(check):
    text = "a\n" * 40 + "key hunter2-0123456789\nsum 7\nlate 99\n"
    output = {"sum": 7, "late": 99, "next": 43, "word": "continue", "mask": "masked secret"}
    sources = await check(output, text=text, offset=41, limit=2)
    assert places(sources) == dict.fromkeys(output, "unverified") | {"sum": "line 42"}


async def test_a_files_name_is_a_source(check):
    output = {"date": "2023-01-31", "to": "Globex", "n": 7}
    sources = await check(output, name="globex_2023-01-31_7.txt")
    assert places(sources) == {"date": "file name", "to": "file name", "n": "unverified"}


async def test_commas_part_the_cells_of_a_csv_file(check):
    output = {"a": 3, "b": 120, "c": 1500.5, "d": 3120}
    sources = await check(output, text='n,a,b,c\nx,3,120,"1,500.50"\n', name="a.csv")
    assert places(sources) == dict.fromkeys("abc", "line 2") | {"d": "unverified"}


async def test_a_long_line_gives_a_short_passage(check):
    sources = await check({"n": 77}, text="word " * 900 + "77 " + "word " * 900)
    assert " 77 " in sources["n"].passage
    assert len(sources["n"].passage) <= 200


async def test_a_file_that_the_thread_wrote_or_failed_to_read_is_no_source(workspace, call):
    calls = [await call("Write", path="outputs/a.txt", content="Total 55")]
    calls += [await call("Read", path="outputs/a.txt"), await call("Grep", pattern="Total")]
    (workspace.root / "b.txt").write_text("Total 55")
    block, result = await call("Read", path="b.txt")
    calls.append((block, result.model_copy(update={"is_error": True})))
    assert places(find_sources({"total": 55}, {}, calls, workspace)) == {"total": "unverified"}


async def test_pages_are_cited_from_read_and_grep(workspace, call):
    save_pdf(workspace.root / "a-9-b.pdf", [["Acme Ltd"], ["Thanks", "Total 55.10"]])
    output = {"total": 55.1, "pages": 2, "line": 5, "word": "page"}
    for shown in (
        await call("Read", path="a-9-b.pdf"),
        await call("Read", path="a-9-b.pdf", offset=4),
        await call("Grep", pattern="Total"),
        await call("Grep", pattern="Total", context=4),
    ):
        sources = find_sources(output, {}, [shown], workspace)
        assert places(sources) == dict.fromkeys(output, "unverified") | {"total": "page 2"}


async def test_sheets_and_slides_are_cited(workspace, check):
    book = openpyxl.Workbook()
    book.create_sheet("Sales").append(["North\nEast", 1250.5])
    book.save(workspace.root / "a.xlsx")
    sources = await check({"n": 1250.5, "r": "North East", "row": 1}, text=None, name="a.xlsx")
    assert places(sources) == {"n": "sheet Sales", "r": "sheet Sales", "row": "unverified"}
    deck = pptx.Presentation()
    for title in ("Welcome", "Growth of 12%"):
        deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
    deck.save(workspace.root / "a.pptx")
    assert places(await check({"n": 0.12}, text=None, name="a.pptx")) == {"n": "slide 2"}


async def test_a_picture_may_be_the_source_of_anything(workspace, check):
    Image.new("RGB", (64, 48)).save(workspace.root / "a.png")
    sources = await check({"n": 64, "paid": True}, text=None, name="a.png")
    assert {(s.status, s.path) for s in sources.values()} == {("image", "a.png")}


async def test_one_scanned_page_does_not_excuse_what_was_misread_from_text(workspace, check):
    save_pdf(workspace.root / "a.pdf", [["Steel bolts 12.00", "Total 1,234.56"], None])
    output = {"signed_by": "Ann", "total": 1234.58, "lines": [{"name": "Steel bolts", "sum": 19}]}
    sources = await check(output, text=None, name="a.pdf")
    assert list(places(sources).values()) == ["image", "unverified", "page 1", "unverified"]
    assert sources["signed_by"].place == "page 2"


def test_a_rows_cells_are_searched_and_its_keys_are_not(workspace):
    row = json.dumps({"review": "Awful", "city": "São Paulo", "paid": "1.234,50", "n": 3})
    output = {
        "city": "Sao Paulo",
        "paid": 1234.5,
        "key": "review",
        "both": "Awful São",
        "ok": False,
    }
    sources = find_sources(output, {"ok": '"review": "Awful"'}, [], workspace, row)
    assert list(places(sources).values()) == ["", "", "unverified", "unverified", "quoted"]
    assert (sources["city"].path, sources["city"].passage) == ("", "São Paulo")
