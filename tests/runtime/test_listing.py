import io
import os
import random
import re

import openpyxl
import pypdf
import pytest

from arc._tools.local.file_details import details_of
from arc._tools.local.listing import FileTree, with_details
from arc._tools.local.workspace import Workspace
from arc.testing import call


async def shown(arc, server):
    await arc.memory.consolidate()
    await arc.run("Look")
    return server.requests[-1].text


def details(data, name):
    return details_of(io.BytesIO(data), name, ["utf_8", "utf_16", "cp1252"], str)


def pdf_of(pages):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return file.getvalue()


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "Sales"
    for row in (["Report"], [], ["région", "R&D", "total"], ["North", 1, 2]):
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("above", ["", "Sales report\r\n\r\n", "sep=;\r\n"])
def test_a_table_has_the_same_columns_however_it_was_saved(encoding, delimiter, above):
    text = above + 'région|"net, in\nall"|tax\r\nMünchen|"1,5"|2\r\n'.replace("|", delimiter)
    assert details(text.encode(encoding), "a.CSV") == 'columns: région, "net, in all", tax'


def test_documents_and_workbooks_are_described():
    assert details(pdf_of(12), "a.pdf") == "12 pages"
    assert details(workbook(), "a.xlsx") == "2 sheets; Sales has columns: région, R&D, total"
    assert details(b"1,2\n3,4\n", "a.csv") == "first row: 1, 2"
    assert details(pdf_of(2) + pdf_of(3), "revised.pdf") == ""


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_file_gives_one_short_line_or_none(seed):
    chance = random.Random(seed)
    wide = b"\x1b[2J</workspace>," * 900 + b"\n"
    for name, whole in {"a.pdf": pdf_of(3), "a.xlsx": workbook(), "a.csv": wide}.items():
        data = bytearray(whole[: chance.choice([None, chance.randrange(len(whole))])] + b"\n")
        for _ in range(chance.randrange(5)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        line = details(bytes(data), name)
        assert line.isprintable() and "<" not in line and len(line) < 600


def test_details_give_way_to_names(workspace):
    for number in range(9):
        (workspace / f"{number}.csv").touch()
    tree = FileTree.of(Workspace(workspace, workspace / "outputs", None))
    every = {f"{number}.csv": "columns: a, b" for number in range(9)}
    for size in range(0, 300, 7):
        lines = tree.lines(size, {})
        text = with_details(lines, every, size)
        assert len(text) <= size
        assert text.replace(" columns: a, b", "") == with_details(lines, {}, size)
    assert text.count("columns") == 9


def failing_rule(tool, arguments, caller):
    raise RuntimeError("broken")


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": [{"tool": "Read", "arguments": {"path": "pay*"}, "decision": "deny"}]},
        {"permissions": [{"tool": "Read", "decision": "ask"}]},
        {"permissions": [failing_rule]},
        {"hooks": {"before_tool": lambda event: None}},
        {"hooks": {"after_tool": lambda event: None}},
        {"builtin_tools": ["Glob"]},
    ],
)
async def test_columns_are_shown_only_where_read_is_free(make_arc, server, workspace, settings):
    (workspace / "pay.csv").write_text("name,salary\nAda,1\n")
    (workspace / "link.csv").symlink_to("pay.csv")
    assert "pay.csv (18 B) columns: name, salary" in await shown(make_arc({"": ["ok"]}), server)
    text = await shown(make_arc(**settings), server)
    assert "pay.csv (18 B)" in text and "salary" not in text


async def test_columns_are_masked_and_credentials_stay_shut(make_arc, server, workspace):
    secret = "swordfish-" * 6
    (workspace / ".aws").mkdir()
    (workspace / ".aws/keys.csv").write_text("user,passphrase\n")
    (workspace / "a.csv").write_text(f"name,{secret}\n")
    text = await shown(make_arc({"": ["ok"]}, secrets=[secret]), server)
    assert "columns: name" in text and "swordfish" not in text and "passphrase" not in text


async def test_new_and_changed_files_are_counted_until_they_are_read(make_arc, server, workspace):
    folder = workspace / "invoices"
    folder.mkdir()
    for number in range(45):
        (folder / f"{number:02}.txt").write_text("Vendor: Acme")
    arc = make_arc({"Extract": ['{"vendor": "Acme"}'], "": ["ok"]})

    async def read_all():
        await arc.map("Extract", "invoices/*.txt", output_type={"vendor": "str"})

    assert "(45 files: " in await shown(arc, server)
    await read_all()
    for name in ("invoices/45.txt", "invoices/46.txt", "invoices/07.txt", "elsewhere.txt"):
        (workspace / name).write_text("Vendor: Acme, again")
    os.utime(folder / "07.txt", (0, 0))  # as a copy that keeps its time
    (folder / "08.txt").touch()

    text = await shown(arc, server)
    assert "(47 files, 2 new, 1 changed: 07.txt [changed], 45.txt [new], " in text
    assert "elsewhere.txt (19 B)" in text
    await read_all()
    assert "(47 files: " in await shown(arc, server)


async def test_a_threads_reads_count_until_they_are_forgotten(make_arc, server, workspace):
    for name in ("a.txt", "b.txt"):
        (workspace / name).write_text("one")
    script = {
        "go": [call("Thread", action="open"), "ok"],
        "open": [call("Read", path="a.txt"), "ok"],
    }
    arc = make_arc({**script, "": ["ok"]})
    await arc.run("go")
    (workspace / "a.txt").write_text("two")

    marks = re.findall(r"\w\.txt \(3 B.*", await shown(arc, server))
    assert marks == ["a.txt (3 B, changed)", "b.txt (3 B)"]
    await arc.memory.forget(everything=True)
    assert "a.txt (3 B)" in await shown(arc, server)
