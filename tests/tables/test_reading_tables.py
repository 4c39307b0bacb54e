import csv
import datetime as dt
import io
import random

import pytest
from openpyxl import Workbook

from arc import ConfigError
from arc._tables.reading import read_rows

CLEAN = 'id,name,note\n007,Müller,"Good, but slow"\n008,José,Fine\n'
CELLS = [
    {"id": "007", "name": "Müller", "note": "Good, but slow"},
    {"id": "008", "name": "José", "note": "Fine"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", limit=100):
        if isinstance(content, Workbook):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(tmp_path / name, name, ["utf_8", "utf_16", "cp1252"], limit)

    return read


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        (CLEAN, (2, 3)),
        (CLEAN.encode("utf-8-sig"), (2, 3)),
        (CLEAN.replace("\n", "\r\n").encode("cp1252"), (2, 3)),
        ("id\tname\tnote\n007\tMüller\tGood, but slow\n008\tJosé\tFine".encode("utf-16"), (2, 3)),
        ("id;name;note;\n007;Müller;Good, but slow;\n;;;\n008;José;Fine;\n", (2, 4)),
        ("sep=|\nid|name|note\n007|Müller|Good, but slow\n008|José|Fine\n", (2, 3)),
        (
            "Reviews, all of them, as of May\n\n" + CLEAN.replace(",", ";").replace("d; b", "d, b"),
            (4, 5),
        ),
        ("Reviews\n\n" + CLEAN, (4, 5)),
        ("Reviews,,\n,,\n" + CLEAN, (4, 5)),
        ("Customer,,Text\n" + CLEAN, (3, 4)),
        (CLEAN.replace("\n008", "\nid,name,note\n008"), (2, 4)),
    ],
)
def test_a_table_gives_the_same_rows_however_it_was_saved(read, content, numbers):
    assert read(content) == [(f"row {n}", cells) for n, cells in zip(numbers, CELLS, strict=True)]


def test_a_line_break_in_a_cell_is_not_a_row(read):
    assert read('a,b\n"x\ny",1\nz,2\n') == [
        ("row 2", {"a": "x\ny", "b": "1"}),
        ("row 3", {"a": "z", "b": "2"}),
    ]


def test_blank_and_repeated_headers_lose_no_cell(read):
    [(_, cells), _] = read(",a,A,\n0,x,y,z\n1,x,y,z\n")
    assert cells == {"column A": "0", "a": "x", "A (2)": "y", "column D": "z"}


@pytest.mark.parametrize(
    "values",
    [["Smith, Jo", "Doe, Al"], ["1,5", "2,7", "3,1"], ["plain", "a; b", '"So" good'], ["0012"]],
)
def test_one_column_is_not_split(read, values):
    assert [cells for _, cells in read("\n".join(["text", *values]))] == [
        {"text": v} for v in values
    ]


def test_a_title_above_long_prose(read):
    rows = read("Reviews\nid,text\n" + '1,"a, b, c, d, e, f"\n' * 3)
    assert rows[0] == ("row 3", {"id": "1", "text": "a, b, c, d, e, f"})


def test_whatever_the_csv_module_writes_is_read_back(read):
    rng = random.Random(18)
    for _ in range(200):
        names = [f"name {n}" for n in range(rng.randint(1, 5))]
        rows = [
            {name: "x" + "".join(rng.choices('ab ,;\t|"\n1', k=6)) + "y" for name in names}
            for _ in range(rng.randint(1, 6))
        ]
        writer = csv.DictWriter(file := io.StringIO(), names, delimiter=rng.choice(",;\t"))
        if len(names) == 1:
            writer = csv.DictWriter(file, names, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
        assert [cells for _, cells in read(file.getvalue())] == rows


def test_json_keeps_its_types(read):
    assert read('{"a": 1}\r\n\r\n{"a": NaN, "b": ["\u2028"]}\r\n', "t.jsonl") == [
        ("line 1", {"a": 1}),
        ("line 3", {"a": None, "b": ["\u2028"]}),
    ]
    assert read('[\n{"a": "01"}]', "t.json") == [("item 1", {"a": "01"})]


def test_a_workbook_is_read_as_it_is_shown(read):
    book = Workbook()
    for row in (["Orders"], [], ["zip", "day", "note"], [123, dt.date(2024, 3, 5), "a | b\nc"]):
        book.active.append([None, *row])
    book.active.merge_cells("B1:D1")
    book.active["B4"].number_format = "00000"
    book.create_sheet("Empty")
    book.create_sheet("Lists").append(["x"])
    with pytest.raises(ConfigError, match=r"2 sheets \('Sheet', 'Lists'\)"):
        read(book, "t.xlsx")
    book["Lists"].sheet_state = "hidden"
    expected = [("row 4", {"zip": "00123", "day": "2024-03-05", "note": "a | b\nc"})]
    assert read(book, "t.xlsx") == read(book, "misnamed.csv") == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "no rows"),
        ("t.csv", "a,b\n", "only a header"),
        ("t.csv", "1,2.5\n3,4\n", "no header"),
        ("t.csv", "a,b\n1,2\n1,2,3\n", "row 3, has 3 cells"),
        ("t.csv", 'a,b\n1,2\n1,"x\n2,y\n', "row 3, has a quote"),
        ("t.csv", "Report\n\ntext\nx\ny\n", "a title or the header"),
        ("t.csv", "a\n" + "x\n" * 101, "over 100 rows"),
        ("t.csv", b"\0\1\2\xff" * 9, "not text"),
        ("t.xls", "<html><table>", "HTML"),
        ("t.xlsx", b"PK\x03\x04cut", "corrupt"),
        ("t.jsonl", '{"a": 1}\n{"a": }\n', "line 2, is not valid JSON"),
        ("t.json", "[1]", "item 1, is not an object"),
    ],
)
def test_a_refusal_names_the_cause(read, name, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content, name)
