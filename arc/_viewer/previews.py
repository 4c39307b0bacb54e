"""A file in pages, each a picture or the nodes of `markdown.py`."""

import base64
import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import PurePosixPath

from arc._core.errors import ToolError
from arc._facade.arc import Inspection
from arc._tools.documents import kinds
from arc._tools.documents.reader import DOCUMENTS, Document
from arc._viewer.markdown import Node, element, render
from arc._viewer.overview import Json
from arc._viewer.versions import FileVersion, NotShownError

PAGE_CHARS = 50_000
PAGE_ROWS = 200
_MARKDOWN_CHARS = 300_000
_SVG_BYTES = 2_000_000
_TABLE_CELLS = 50_000  # on one page
_SHEET_ROW = re.compile(r"(\d+(?: \(hidden\))?) \| (.*) \|")


def page_picture(source: Inspection, path: str, sha256: str, number: int) -> Json:
    """`image` and `page_count`, or a `note` on why there is none. Call it from a worker thread."""
    try:
        version = FileVersion(source, path, sha256)
        return Preview(version, version.read()).picture(number)
    except NotShownError as reason:
        return {"note": str(reason)}


@dataclass
class Preview:
    """Its methods block, and raise NotShownError."""

    version: FileVersion
    content: bytes

    @property
    def views(self) -> list[str]:
        """The ways to look at it, the best first."""
        if self._container == "image":
            return ["pages"]
        if self._suffix == ".svg" and len(self.content) <= _SVG_BYTES:
            return ["pages", "text"]
        if self._container in (None, "mail", "parquet", "sqlite"):
            return ["text"]
        is_workbook = kinds.named_kind(self.version.path) == kinds.EXCEL or self._suffix == ".ods"
        return ["text", "pages"] if is_workbook else ["pages", "text"]

    def page(self, view: str, number: int) -> Json:
        """If there can be no picture, the text with a `note` on why."""
        view, note = view if view in self.views else self.views[0], None
        shown = {"views": self.views, "view": view}
        if view == "pages":
            try:
                return shown | self.picture(number)
            except NotShownError as reason:
                if "text" not in self.views:
                    raise
                shown, note = {"views": ["text"], "view": "text"}, f"{reason} This is its text."
        pages = self._text_pages
        number = min(number, len(pages))
        return shown | {
            "page": number,
            "page_count": len(pages),
            "nodes": pages[number - 1],
            "note": note,
        }

    def picture(self, number: int) -> Json:
        if "pages" not in self.views:
            raise NotShownError("It has no pages.")
        if self.holds_masked_text:
            raise NotShownError("It holds a secret or a forgotten text, so it has no pictures.")
        if self._container is None:  # as an image, an SVG can run and load nothing
            data = base64.b64encode(self.content).decode()
            image = {"type": "base64", "media_type": "image/svg+xml", "data": data}
            return {"page": 1, "page_count": 1, "image": image}
        try:
            with Document.of_bytes(self.content, "It", self._container) as document:
                parsed = DOCUMENTS.pages(document, [number])
        except ToolError as error:
            raise _without_advice(error) from None
        if not parsed.pictures:
            raise NotShownError(f"It has no page {number}.")
        image = parsed.pictures[0].block["source"]
        return {"page": number, "page_count": parsed.page_count, "image": image}

    @cached_property
    def holds_masked_text(self) -> bool:
        """A picture or a download cannot be masked."""
        try:
            text = self._text
        except NotShownError:
            text = self.content.decode("latin-1")
        try:
            return self.version.masked(text) != text
        except NotShownError:
            return True

    @cached_property
    def _container(self) -> str | None:
        return kinds.container_of(io.BytesIO(self.content), self.version.path)

    @property
    def _suffix(self) -> str:
        return PurePosixPath(self.version.path).suffix.lower()

    @cached_property
    def _text(self) -> str:
        if self._container is None:
            return self.version.decoded(self.content)
        try:
            with Document.of_bytes(self.content, "It", self._container) as document:
                return DOCUMENTS.parse(document).text
        except ToolError as error:
            raise _without_advice(error) from None

    @cached_property
    def _text_pages(self) -> list[list[Node]]:
        if self._container is None and kinds.named_kind(self.version.path):
            raise NotShownError("It is damaged, or not the kind of file that its name says.")
        text = self.version.masked(self._text)
        if not text.strip():
            return [[element("p", "The file is empty.")]]
        if self._suffix in (".md", ".markdown") and len(text) <= _MARKDOWN_CHARS:
            return [render(text, str)]
        if self._suffix in (".csv", ".tsv"):
            with suppress(csv.Error):
                return _csv_pages(text)
        if self.views == ["text", "pages"]:
            return _workbook_pages(text)
        return [[element("pre", page)] for page in _cut(text)]


def _without_advice(error: ToolError) -> NotShownError:
    """A reader's later sentences tell a model what to try."""
    return NotShownError(re.split(r"(?<=\.) (?=[A-Z])", str(error))[0])


def _cut(text: str) -> list[str]:
    pages, start = [], 0
    while start < len(text):
        end = start + PAGE_CHARS
        if end < len(text):
            end = text.rfind("\n", start + PAGE_CHARS // 2, end) + 1 or end
        pages.append(text[start:end])
        start = end
    return pages


def _csv_pages(text: str) -> list[list[Node]]:
    unquoted = re.sub(r'"[^"]*"', "", text[:PAGE_CHARS]).lstrip().partition("\n")[0]
    delimiter = max("\t;,|", key=lambda each: (unquoted.count(each), each == ","))
    head, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    size = max(min(PAGE_ROWS, _TABLE_CELLS // max(len(head), 1)), 1)
    return [[_table(rows[at : at + size], head)] for at in range(0, len(rows) or 1, size)]


def _workbook_pages(text: str) -> list[list[Node]]:
    """The reader gives each row as its number and its cells."""
    lines, pages = text.splitlines(), []
    for at in range(0, len(lines), PAGE_ROWS):
        page: list[Node] = []
        matched = [(line, _SHEET_ROW.fullmatch(line)) for line in lines[at : at + PAGE_ROWS]]
        for is_table, run in groupby(matched, lambda pair: bool(pair[1])):
            if is_table:
                page.append(_table([[row[1], *_cells(row[2])] for _, row in run if row]))
            else:
                page += [_sheet_remark(line) for line, _ in run]
        pages.append(page)
    return pages


def _cells(row: str) -> list[str]:
    return [cell.replace("\\|", "|").replace("<br>", "\n") for cell in row.split(" | ")]


def _sheet_remark(line: str) -> Node:
    title = re.fullmatch("--- (.*) ---", line)
    return element("h3", title[1]) if title else element("p", line)


def _table(rows: Sequence[Sequence[str]], head: Sequence[str] = ()) -> Node:
    """Without a `head`, each row's first cell names it."""

    def row(cells: Sequence[str], headers: int) -> Node:
        tagged = (element("th" if n < headers else "td", cell) for n, cell in enumerate(cells))
        return element("tr", *tagged)

    body = element("tbody", *(row(cells, 0 if head else 1) for cells in rows))
    return element("table", *([element("thead", row(head, len(head)))] if head else []), body)
