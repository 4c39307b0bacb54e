"""A table's columns or a document's length, from a bounded part of its file.

The document readers need a process of their own, which would hold up the start of every task. So
this reads only what is quick and safe to find, and says nothing when it is not sure.
"""

import csv
import html
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from arc._core.last_reads import extension_of
from arc._core.text import one_line, well_formed
from arc._tools.local.reading import NotTextError, TextFile

_TEXT_TABLES = ("csv", "tsv")
_WORKBOOKS = ("xlsx", "xlsm")
_EXTENSIONS = frozenset({*_TEXT_TABLES, *_WORKBOOKS, "pdf", "docx", "pptx"})

_HEAD_BYTES = 32_000
_PART_BYTES = 256_000  # of a ZIP file's part, each end of a PDF, and a PDF's unpacked objects
_MAX_ZIP_BYTES = 50_000_000
_FIRST_ROWS = 10
_NAME_CHARS = 40
_COLUMNS_CHARS = 400
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_PAGE_TREE = re.compile(rb"/Type\s{0,9}/Pages\b")
_PAGE_COUNT = re.compile(rb"/Count\s{1,9}(\d{1,9})\b(?!\s{1,9}\d{1,5}\s{1,9}R)")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)
_MAX_MATCHES = 200

Mask = Callable[[str], str]


def has_details(name: str) -> bool:
    return extension_of(name) in _EXTENSIONS


def details_of(file: BinaryIO, name: str, encodings: Sequence[str], mask: Mask) -> str:
    """One masked line, or nothing."""
    extension = extension_of(name)
    with suppress(Exception):  # damaged input raises anything at all, and Read will say what
        if extension in _TEXT_TABLES:
            return _text_table(file.read(_HEAD_BYTES), name, encodings, mask)
        if extension == "pdf":
            return _counted(_pdf_pages(file), "page")
        if file.seek(0, io.SEEK_END) <= _MAX_ZIP_BYTES:
            with zipfile.ZipFile(file) as archive:
                if extension in _WORKBOOKS:
                    return _workbook(archive, mask)
                return _word_pages(archive) if extension == "docx" else _slides(archive)
    return ""


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}" if count else ""


def _columns(rows: Sequence[Sequence[str]], mask: Mask) -> str:
    """The header is the first row that is wider than a title above it would be."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    names = next((row for row in filled if 2 * len(row) > widest), [])
    if not names:
        return ""
    is_data = 2 * sum(bool(_NUMBER.fullmatch(name.strip())) for name in names) >= len(names)
    shown, room = list[str](), _COLUMNS_CHARS
    for name in names:
        label = _label(name, mask)
        if (room := room - len(label) - 2) < 0:
            break
        shown.append(f'"{label}"' if "," in label else label)
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return f"{'first row' if is_data else 'columns'}: {', '.join(shown)}{more}"


def _label(text: str, mask: Mask) -> str:
    line = one_line(mask(well_formed(text)), _NAME_CHARS)
    return "".join(filter(str.isprintable, line)).replace("<", "&lt;")


def _text_table(head: bytes, name: str, encodings: Sequence[str], mask: Mask) -> str:
    def columns(codec: str | None) -> str:
        text = "".join(TextFile(io.BytesIO(head), name, encodings, codec).chunks())
        if len(head) == _HEAD_BYTES:  # a secret that is cut in two would not be masked
            text = text.rpartition("\n")[0]
        return _columns(_text_rows(text, mask), mask)

    with suppress(NotTextError):  # guessing imports a large library, so it comes second
        if "\ufffd" not in (found := columns("utf-8")):
            return found
    return columns(None)


def _text_rows(text: str, mask: Mask) -> list[list[str]]:
    lines = mask(well_formed(text)).splitlines(keepends=True)
    lines = [line for line in lines if line.strip() and not line.startswith(("# ", "sep="))]
    readings = [list(islice(csv.reader(lines, delimiter=d), _FIRST_ROWS)) for d in "\t;,|"]
    return max(readings, key=_regularity)


def _regularity(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The right delimiter splits the most rows into the same number of cells."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))


def _part(archive: zipfile.ZipFile, name: str, size: int = _PART_BYTES) -> str:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("other methods unpack without a bound")
    with archive.open(entry) as part:
        return part.read(size).decode(errors="replace")


def _elements(xml: str, tag: str) -> Iterator[tuple[str, str]]:
    """The attributes and content of each whole element of a kind that does not nest."""
    opening = re.compile(rf"<((?:\w{{1,9}}:)?{tag})(\s[^<>]*|/)?>")
    at = 0
    while match := opening.search(xml, at):
        attributes, at = match[2] or "", match.end()
        if attributes.endswith("/"):
            yield attributes, ""
        elif (at := xml.find(f"</{match[1]}>", at)) < 0:
            return
        else:
            yield attributes, xml[match.end() : at]


def _attribute(attributes: str, name: str) -> str:
    match = re.search(rf"""[\s:]{name}=(?:"([^"]*)"|'([^']*)')""", attributes)
    return html.unescape(match[1] or match[2] or "") if match else ""


def _content(xml: str, tag: str) -> str:
    return html.unescape("".join(text for _, text in _elements(xml, tag)))


def _workbook(archive: zipfile.ZipFile, mask: Mask) -> str:
    """Its first visible sheet's columns."""
    sheets = [each for each, _ in _elements(_part(archive, "xl/workbook.xml"), "sheet")]
    sheet = next(each for each in sheets if _attribute(each, "state") in ("", "visible"))
    links = _elements(_part(archive, "xl/_rels/workbook.xml.rels"), "Relationship")
    link = next(each for each, _ in links if _attribute(each, "Id") == _attribute(sheet, "id"))
    target = _attribute(link, "Target")
    xml = _part(archive, target[1:] if target.startswith("/") else f"xl/{target}", 2 * _HEAD_BYTES)
    rows = [
        [(_attribute(each, "t"), cell) for each, cell in _elements(row, "c")]
        for _, row in islice(_elements(xml, "row"), _FIRST_ROWS)
    ]
    strings = []
    if any(kind == "s" for row in rows for kind, _ in row):
        strings = [each for _, each in _elements(_part(archive, "xl/sharedStrings.xml"), "si")]

    def text_of(kind: str, cell: str) -> str:
        if kind != "s":
            return _content(cell, "t" if kind == "inlineStr" else "v")
        number = int(_content(cell, "v"))
        return _content(strings[number].partition("<rPh")[0], "t") if number < len(strings) else "…"

    columns = _columns([[text_of(*cell) for cell in row] for row in rows], mask)
    if len(sheets) == 1:
        return columns
    name = _label(_attribute(sheet, "name"), mask)
    return _counted(len(sheets), "sheet") + (f"; {name} has {columns}" if columns else "")


def _word_pages(archive: zipfile.ZipFile) -> str:
    """As a word processor last counted them. Libraries leave a template's, with no words."""
    properties = _part(archive, "docProps/app.xml")
    pages, words = (int(_content(properties, tag)) for tag in ("Pages", "Words"))
    return f"about {_counted(pages, 'page')}" if pages > 0 and words > 0 else ""


def _slides(archive: zipfile.ZipFile) -> str:
    slides = _elements(_part(archive, "ppt/presentation.xml"), "sldId")
    return _counted(sum(":id=" in attributes for attributes, _ in slides), "slide")


def _pdf_pages(file: BinaryIO) -> int:
    """The count at the root of its page tree, or 0 unless all the roots that are found agree."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    ends = [file.read(2 * _PART_BYTES if size <= 2 * _PART_BYTES else _PART_BYTES)]
    if size > 2 * _PART_BYTES:
        file.seek(size - _PART_BYTES)
        ends.append(file.read(_PART_BYTES))
    if b"%PDF-" not in ends[0][:1024]:
        return 0
    parts = [*ends, *(objects for end in ends for objects in _unpacked(end))]
    counts = {count for part in parts for count in _root_counts(part)}
    return counts.pop() if len(counts) == 1 else 0


def _unpacked(data: bytes) -> Iterator[bytes]:
    room = _PART_BYTES
    for match in islice(_PACKED_OBJECTS.finditer(data), _MAX_MATCHES):
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(memoryview(data)[match.end() :], room)
            yield objects
            if (room := room - len(objects)) <= 0:
                return


def _root_counts(data: bytes) -> Iterator[int]:
    for match in islice(_PAGE_TREE.finditer(data), _MAX_MATCHES):
        start, end = data.rfind(b"<<", 0, match.start()), data.find(b">>", match.end())
        node = data[start:end] if 0 <= start < end else b""
        # With a dictionary inside it, this is not the whole node, and its parent may be missed.
        is_whole = node.count(b"<<") == 1 and b">>" not in node
        if is_whole and b"/Parent" not in node and (count := _PAGE_COUNT.search(node)):
            yield int(count[1])
