import csv
import io
import os
import random
import statistics
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from arc._demo.profiler import table
from arc._demo.profiler.profile import profile
from arc._demo.profiler.svg import Chart, draw
from arc._demo.profiler.table import UnreadableError

CLEAN = (
    "day,town,amount\n2024-03-01,Zürich,1200.5\n2024-03-15,Málaga,3.25\n"
    "2024-04-02,Zürich,\n2024-04-20,Zürich,-40\n"
)
GERMAN = (
    "day;town;amount\n01.03.2024;Zürich;1.200,5\n15.03.2024;Málaga;3,25\n"
    "02.04.2024;Zürich;\n20.04.2024;Zürich;-40\n"
)
AMERICAN = (
    'day,town,amount\n3/1/24,Zürich,"$1,200.50"\n3/15/24,Málaga,$3.25\n'
    "4/2/24,Zürich,N/A\n4/20/24,Zürich,($40.00)\n"
)
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom and bare cr": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "german windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "separator hint": f"sep=;\n{GERMAN}".encode(),
    "american": AMERICAN.encode(),
    "titles": f"Sales, by town\nExported:,2024-05-01\n,,\n{CLEAN}".encode(),
    "units": CLEAN.replace("amount\n", "amount\n,,(EUR)\n").encode(),
    "footer": f"{CLEAN}Total,,1163.75\n\nSource: the till\n".encode(),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "padded": CLEAN.replace(",", " ,  ").encode(),
    "month names": CLEAN.replace("2024-03-01", '"March 1st, 2024"').encode(),
    "timestamps": CLEAN.replace("-01,", "-01T09:30:00Z,").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return profile(path)

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_has_one_profile_however_it_was_saved(read, form):
    section = read(SAVED_AS[form]).section()

    assert "4 rows, 3 columns and 1 missing cell." in section
    assert "| `day` | date | 0 | 4 | 2024-03-01 to 2024-04-20 |" in section
    assert "| `town` | category | 0 | 2 | `Zürich` (3), `Málaga` |" in section
    assert "| `amount` | number | 1 | 3 | -40 to 1,200.50 | 387.92 | 3.25 |" in section
    assert "ambiguous" not in section


@pytest.mark.parametrize("word", ["Bië Gümâ-Neçfârâ", "狄哀持葱", "Ok 👨‍🔬 ✅", "Суро"])
def test_utf8_is_not_mistaken_for_another_encoding(read, word):
    assert read("n,word\n" + f"1,{word}\n2,plain\n" * 20).columns[1].cells[0] == word


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", "read as 2024-02-01 but could be 2024-01-02"),
        ("a;b\n1.234;x\n2.500;y\n", "read as 1234 but could be 1.234"),
        ('a,b\n"1,234",x\n"2,500",y\n', "read as 1234 but could be 1.234"),
    ],
)
def test_an_ambiguous_spelling_is_named(read, content, doubt):
    assert doubt in read(content).summary()


def test_another_column_settles_an_ambiguous_one(read):
    result = read("a,b\n10/1/2016,9/30/2017\n")

    assert "2016-10-01" in result.section()
    assert result.quirks == []


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("price\n1,5\n2,25\n", ["price"], 2),
        ("1,2\n3,4\n", ["(column 1)", "(column 2)"], 2),
        ("town,2023,2024\nBern,5,6\n", ["town", "2023", "2024"], 1),
        (",v\n0,5\n1,6\n", ["(column 1)", "v"], 2),
        ("a,a\nx,1\n", ["a (column 1)", "a (column 2)"], 1),
        ("a,b,c\n", ["a", "b", "c"], 0),
        ("a,b,c\nx,,\ny,,\nz,1,2\n", ["a", "b", "c"], 3),
    ],
)
def test_the_header_is_found(read, content, names, rows):
    result = read(content)

    assert ([column.name for column in result.columns], result.rows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04\x14\0\0\0", "not text"),
        ('a,b\n1,2\n3,"x\n4,5\n', "quote on line 3"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ("a,b\n1," + "x" * 200_000, "line 2 has a cell of over"),
        ("a," * 2_001, "over 2,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_file_past_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(table, limit, 5)

    with pytest.raises(UnreadableError, match="Profile a part"):
        read(CLEAN)


def test_codes_with_leading_zeros_are_not_averaged(read):
    assert read("zip,n\n02134,1\n" + "90210,2\n" * 20).columns[0].kind == "category"


def test_cell_text_stays_text_in_markdown(read):
    cells = ["<b>x</b>", "[a](b)", "a|b", "a\\|b", "`*x*`", "# x\ny", "\x1b[31mred", "![i](j)"]
    text = io.StringIO()
    csv.writer(text).writerows([cells] + [cells[::-1]] * 2)

    section = read(text.getvalue()).section()
    tokens = MarkdownIt("commonmark").enable("table").parse(section)

    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert {"<b>x</b>", "a|b", "a\\|b", "`*x*`"} <= {child.content for child in inline}
    assert "\x1b" not in section


def test_cell_text_stays_text_in_a_chart():
    cells = ["</text><script/>", "a & b", "]]><!--", "\x1b\uffff"]

    svg = ElementTree.fromstring(draw(Chart(cells[0], cells[1], [(cell, 1) for cell in cells])))

    assert {node.tag.partition("}")[2] for node in svg} == {"title", "rect", "text", "path"}
    assert set(cells[:3]) <= {node.text for node in svg}


@pytest.mark.parametrize("seed", range(10))
def test_bars_are_in_proportion_and_inside_the_picture(seed):
    rng = random.Random(seed)
    values = [rng.uniform(-1, 2) * 10 ** (seed * 2 - 6) for _ in range(rng.randint(1, 12))]

    svg = ElementTree.fromstring(draw(Chart("", "", [("x" * seed * 9, v) for v in values])))

    bars = [(float(r.get("x")), float(r.get("width"))) for r in svg.findall("{*}rect[@x]")]
    scale = max(width for _, width in bars) / max(map(abs, values))
    assert [width for _, width in bars] == pytest.approx([abs(v) * scale for v in values], abs=0.2)
    assert all(0 < x <= x + width < float(svg.get("width")) for x, width in bars)


def test_a_histogram_counts_every_row(read):
    assert [n for _, n in read("n\n" + "\n".join(map(str, range(17)))).chart.bars] == [2] * 7 + [3]


def test_findings_state_the_planted_facts(read):
    rows = [f"{'ab'[i % 2]},{10 + 10 * (i % 2) + i % 3},{i % 5 if i else 900}" for i in range(24)]

    findings = read("\n".join(["team,score,wait", *rows])).findings

    assert "`score` averages 21 where `team` is `b`, against 11 for `a`." in findings
    assert "`wait` peaks at 900 (row 1), far from its median of 2." in findings


@pytest.mark.parametrize("seed", range(20))
def test_random_numbers_keep_their_values_in_any_dialect(read, seed):
    rng = random.Random(seed)
    values = [rng.randint(-(10**9), 10**9) / 100 for _ in range(rng.randint(1, 30))]
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"))
    writer.writerows([["what", "value"], *(["x", f"{v:,.2f}".translate(marks)] for v in values)])

    column = read(text.getvalue()).columns[1]

    assert column.ordered == sorted(values)
    assert column.mean == pytest.approx(statistics.mean(values))


def test_any_text_gives_a_profile_or_a_reason(read):
    rng = random.Random(0)
    pieces = [*',,,;\t\n\n\n"-.: ', "1", "0", "25", "1e99", "2024", "a", "NA", "é", "Total", "(x)"]
    for _ in range(500):
        try:
            result = read("".join(rng.choices(pieces, k=rng.randint(0, 80))))
            said = result.section() + (draw(result.chart) if result.chart else "")
        except UnreadableError as error:
            said = str(error)
        assert said


def test_figures_agree_with_pandas_on_real_tables():
    data = os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data"
    paths = sorted(Path(data, "dabench", "tables").glob("*.csv"))
    if not paths:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False, na_values=["", "NA", "N/A", "nan"])
        result = profile(path)
        assert result.rows == len(frame), path.name
        for column, (_, series) in zip(result.columns, frame.items(), strict=False):
            where = (path.name, column.name)
            assert column.missing == series.isna().sum(), where
            if pd.api.types.is_numeric_dtype(series) and series.notna().any():
                ours = [column.ordered[0], column.ordered[-1], column.mean, column.median]
                theirs = series.agg(["min", "max", "mean", "median"]).tolist()
                assert ours == pytest.approx(theirs), where
