import csv
import datetime as dt
import io
import json
import random
from decimal import Decimal

import pytest
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape
from pydantic import BaseModel, RootModel

from arc._core.records import MapRow, ValueSource
from arc._runtime.fields import output_type
from arc._tables import sheets
from arc._tables.writing import SUFFIXES, table_bytes

INVOICE = {
    "total": "number",
    "due": "date?",
    "address": {"zip": "string"},
    "lines": [{"item": "string", "sum": "number"}],
}
FOUND = ValueSource(status="found", path="a.pdf", place="page 2", passage="Total 1,234.50")
UNVERIFIED, IMAGE = ValueSource(status="unverified"), ValueSource(status="image", path="a.pdf")


def row(output, item="a.pdf", **more):
    return MapRow(**{"status": "completed", "episode_id": "ep_1", **more}, item=item, output=output)


ROWS = [
    row(
        {
            "total": 1234.5,
            "due": "2024-03-05",
            "address": {"zip": "00123"},
            "lines": [{"item": "Nüt", "sum": 4.0}, {"item": "Bolt", "sum": -2.0}],
        },
        reused=True,
        sources={"total": FOUND, "due": IMAGE, "lines": UNVERIFIED, "lines.1.sum": UNVERIFIED},
    ),
    row(None, "b.pdf", status="failed", error="Encrypted"),
]


def written(suffix, rows, fields):
    content = table_bytes(suffix, rows, output_type(fields).model_json_schema())
    if suffix == ".xlsx":
        return load_workbook(io.BytesIO(content))
    if suffix == ".csv":
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    return [json.loads(line) for line in content.decode().splitlines()]


def records(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, cells, strict=True)) for cells in rows]


def test_a_workbook_has_typed_cells_marks_and_sources():
    book = written(".xlsx", ROWS, INVOICE)
    assert book.sheetnames == ["Results", "lines", "Sources", "Legend"]
    results = book["Results"]
    good, failed = records(results)
    assert good == {
        "item": "a.pdf",
        "total": 1234.5,
        "due": dt.datetime.fromisoformat("2024-03-05"),
        "address.zip": "00123",
        "lines": "2 rows",
        "status": "completed",
        "error": None,
        "unverified": "lines.1.sum",
        "from_image": "due",
        "reused_from": "ep_1",
    }
    assert (failed["item"], failed["status"], failed["error"]) == ("b.pdf", "failed", "Encrypted")
    assert (results.freeze_panes, results.auto_filter.ref) == ("A2", "A1:J3")
    assert results["A1"].font.b
    assert (results["B2"].number_format, results["C2"].number_format) == ("#,##0.00", "yyyy-mm-dd")
    found, image, unverified = (results[name].fill.fgColor.rgb for name in ("B2", "C2", "E2"))
    assert len({found, image, unverified}) == 3
    assert [book["lines"][name].fill.fgColor.rgb for name in ("C2", "C3")] == [found, unverified]
    assert list(book["lines"].values)[::2] == [
        ("arc.item", "item", "sum", "unverified", "from_image"),
        ("a.pdf", "Bolt", -2, "sum", None),
    ]
    assert list(book["Sources"].values)[1:] == [
        ("a.pdf", "total", "1234.5", "found", "a.pdf", "page 2", "Total 1,234.50"),
        ("a.pdf", "due", "2024-03-05", "image", "a.pdf", None, None),
        ("a.pdf", "lines.1.sum", "-2.0", "unverified", None, None, None),
    ]


def test_csv_and_json_lines_keep_every_row():
    good, failed = written(".csv", ROWS, INVOICE)
    assert json.loads(good["lines"]) == ROWS[0].output["lines"]
    assert (good["address.zip"], good["unverified"]) == ("00123", "lines.1.sum")
    assert (good["reused_from"], failed["total"], failed["error"]) == ("ep_1", "", "Encrypted")
    good, failed = written(".jsonl", ROWS, INVOICE)
    assert good.items() >= ROWS[0].output.items()
    assert (good["sources"]["total"], good["reused"]) == (FOUND.model_dump(), True)
    assert (failed["status"], failed["total"]) == ("failed", None)


def test_csv_runs_no_formula_and_is_marked_as_utf8_when_it_must_be():
    texts = ["=1+1", " @A1", "+49 30", "-x", "\t=1"]
    rows = [row({"=h": value}) for value in (*texts, -5, "-5.25")]
    cells = [each["'=h"] for each in written(".csv", rows, {"=h": "string"})]
    assert cells == [*(f"'{text}" for text in texts), "-5", "-5.25"]
    assert table_bytes(".csv", rows, {}).startswith(b"item,")
    assert table_bytes(".csv", ROWS, {}).startswith(b"\xef\xbb\xbfitem,")


def test_any_text_comes_back_whole_and_as_text():
    rng = random.Random(18)
    parts = [
        "=",
        "#N/A",
        "007",
        "\x1b",
        "\0",
        "\r",
        "\n",
        " ",
        "_x0041_",
        "😀",
        "\u2028",
        "<&>",
        '"',
    ]
    texts = ["".join(rng.choices(parts, k=rng.choice([1, 2, 5, 30_000]))) for _ in range(24)]
    texts += ["<r><t>a&b</t></r>", "{=1}", "https://example.com", "é" * 70_000]
    rows = [row({"text": text}) for text in texts]
    assert [each["text"] for each in written(".jsonl", rows, {"text": "string"})] == texts
    header, *body = written(".xlsx", rows, {"text": "string"}).active.rows
    for text, cells in zip(texts, body, strict=True):
        own = [c for h, c in zip(header, cells, strict=True) if "text" in h.value and c.value]
        assert "".join(unescape(cell.value) for cell in own) == text
        assert all(cell.data_type == "s" and not cell.hyperlink for cell in own)
        assert all(len(unescape(cell.value).encode("utf-16-le")) <= 65_534 for cell in own)


def test_what_a_cell_would_change_stays_text():
    class Odd(BaseModel):
        n: int
        exact: Decimal
        day: dt.date
        at: dt.datetime

    kept = {
        "n": 1234567890123456,
        "exact": "0.12345678901234567",
        "day": "1850-01-01",
        "at": "2024-03-05T10:00:00+02:00",
    }
    usual = {"n": 2024, "exact": "12.50", "day": "2024-03-05", "at": "2024-03-05T10:00:00"}
    sheet = written(".xlsx", [row(kept), row(usual)], Odd).active
    assert [cell.value for cell in sheet[2][1:5]] == [str(value) for value in kept.values()]
    assert [cell.data_type for cell in sheet[3][1:5]] == ["n", "n", "d", "d"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fields_keep_their_names_and_the_items_columns_come_first(suffix):
    rows = [row({"status": "paid"}, {"id": "1", "status": "new", "error": "none"})]
    table = written(suffix, rows, {"status": "string"})
    [cells] = records(table.active) if suffix == ".xlsx" else table
    assert list(cells.items())[:5] == [
        ("id", "1"),
        ("item.status", "new"),
        ("error", "none"),
        ("status", "paid"),
        ("arc.status", "completed"),
    ]


def test_sheets_get_legal_names_and_items_that_look_alike_get_numbers():
    names = ["sources", "a/b: [c]?", "x" * 40, "x" * 41]
    rows = [row({name: [n] for name in names}, {"shop": "A", "n": n}) for n in (5, 6)]
    book = written(".xlsx", rows, dict.fromkeys(names, "list[integer]"))
    assert book.sheetnames[1:] == ["sources (2)", "a b   c", "x" * 24, "x" * 24 + " (2)"]
    assert [each["item_number"] for each in records(book.active)] == [1, 2]
    assert [cells[:2] for cells in book["sources (2)"].values][1:] == [(1, 5), (2, 6)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_same_rows_give_the_same_bytes(suffix):
    assert table_bytes(suffix, ROWS, {}) == table_bytes(suffix, ROWS, {})


def test_a_root_list_and_a_recursive_model():
    class Part(BaseModel):
        name: str
        parent: "Part | None" = None

    output = [{"name": "a", "parent": {"name": "b", "parent": None}}]
    book = written(".xlsx", [row(output, sources={"0.name": UNVERIFIED})], RootModel[list[Part]])
    [cells] = records(book["output"])
    assert (cells["name"], cells["parent.name"], cells["unverified"]) == ("a", "b", "name")


def test_rows_past_the_end_of_a_sheet_go_on_to_another(monkeypatch):
    monkeypatch.setattr(sheets, "LAST_ROW", 3)
    book = written(".xlsx", [row({"n": n}) for n in range(5)], {"n": "integer"})
    assert [[each["n"] for each in records(sheet)] for sheet in book] == [[0, 1], [2, 3], [4]]
