"""Writes tables to a workbook's sheets, within Excel's limits and without losing a character."""

import datetime as dt
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from arc._core.errors import ConfigError
from arc._core.text import well_formed
from arc._tables.columns import as_text
from arc._tables.headers import unused
from arc._tools.documents.sheets.grid import LAST_COLUMN, LAST_ROW

_CELL_CHARS = 32_767
_DIGITS = 15  # that a spreadsheet keeps of a number
_TITLE_CHARS = 24  # of 31, which leaves room for a number
_WIDEST = 60
_FILLS = {"header": "E7E6E6", "unverified": "FFD966", "image": "BDD7EE", "failed": "F8CBAD"}
# What XML cannot hold is written as _x001B_, and so is the underscore of text that looks like that.
_ESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_NOT_IN_TITLES = re.compile(r"[][:*?/\\'\x00-\x1f\ufffe\uffff\U00010000-\U0010ffff]")


class MarkedValue(NamedTuple):
    value: Any
    mark: str  # a key of `_FILLS`


@dataclass
class _ColumnShape:
    """What a first pass learns of a column's values."""

    chars: int = 0
    cells: int = 1  # that its longest text needs
    decimals: int | None = None  # if it has fractions
    has_lines: bool = False

    def add(self, value: Any) -> None:
        if isinstance(value, str):
            self.has_lines = self.has_lines or "\n" in value
            if len(value) > _CELL_CHARS // 7:
                self.cells = max(self.cells, len(_pieces(value)))
            chars = len(value)
        elif isinstance(value, float):
            places = -int(Decimal(f"{value:.{_DIGITS}g}").as_tuple().exponent)
            self.decimals = max(self.decimals or 0, places, 2 if places > 0 else 0)
            chars = len(f"{value:,.0f}") + min(self.decimals, 9) + 1
        else:
            chars = len(str(value or ""))
        self.chars = max(self.chars, chars)

    def number_format(self, value: Any) -> str:
        if isinstance(value, dt.date):
            return "yyyy-mm-dd hh:mm:ss" if isinstance(value, dt.datetime) else "yyyy-mm-dd"
        if isinstance(value, bool) or not isinstance(value, int | float):
            return "General"
        if not self.decimals:
            return "0"  # with no separator, since it may be a year or an id
        return f"#,##0.{'0' * self.decimals}" if self.decimals <= 6 else "General"


class SheetWriter:
    """A workbook in write-only mode, which keeps no cell in memory."""

    def __init__(self) -> None:
        self._book = Workbook(write_only=True)
        self._titles = {"history"}  # Excel keeps this name for itself
        self._styles: dict[tuple[str, str, bool], Any] = {}

    def title(self, name: str) -> str:
        """Reserve the nearest name that a sheet may have."""
        allowed = _NOT_IN_TITLES.sub(" ", well_formed(name))[:_TITLE_CHARS].strip()
        return unused(allowed or "Sheet", self._titles)

    def add(
        self, title: str, header: Sequence[str], rows: Callable[[], Iterable[Sequence[Any]]]
    ) -> None:
        """Add a table. `rows` is called twice, since widths are written before any cell."""
        shapes, count = [_ColumnShape() for _ in header], 0
        for row in rows():
            count += 1
            for shape, cell in zip(shapes, row, strict=True):
                shape.add(_storable(cell.value if isinstance(cell, MarkedValue) else cell))
        columns = [
            (f"{name} (part {part + 1})" if part else name, shape)
            for name, shape in zip(header, shapes, strict=True)
            for part in range(shape.cells)
        ]
        if len(columns) > LAST_COLUMN:
            raise ConfigError(f"A sheet holds {LAST_COLUMN:,} columns. Write .jsonl instead.")
        remaining, room = iter(rows()), LAST_ROW - 1
        for start in range(0, count or 1, room):
            sheet = self._begin(self.title(title) if start else title, columns)
            last = f"{get_column_letter(len(columns))}{min(count - start, room) + 1}"
            sheet.auto_filter.ref = f"A1:{last}"
            for row in islice(remaining, room):
                sheet.append(list(self._cells(sheet, row, shapes)))

    def content(self) -> bytes:
        file = io.BytesIO()
        self._book.properties.creator = "Arc"
        self._book.save(file)
        return file.getvalue()

    def _begin(self, title: str, columns: Sequence[tuple[str, _ColumnShape]]) -> Any:
        sheet = self._book.create_sheet(title)
        for number, (name, shape) in enumerate(columns, 1):
            width = max(len(name) + 5, shape.chars + 3)  # the header has a filter's button too
            sheet.column_dimensions[get_column_letter(number)].width = min(width, _WIDEST)
        sheet.freeze_panes = "A2"
        sheet.print_title_rows = "1:1"
        sheet.sheet_properties.pageSetUpPr.fitToPage = True
        sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
        sheet.append(
            [self._cell(sheet, _escaped(name), "General", "header") for name, _ in columns]
        )
        return sheet

    def _cells(
        self, sheet: Any, row: Sequence[Any], shapes: Sequence[_ColumnShape]
    ) -> Iterator[Any]:
        for cell, shape in zip(row, shapes, strict=True):
            value, mark = cell if isinstance(cell, MarkedValue) else (cell, "")
            value = _storable(value)
            wraps = shape.has_lines or shape.chars > _WIDEST
            parts = _pieces(value) if isinstance(value, str) else [value]
            for part in parts:
                is_empty = part in (None, "") and not mark
                number_format = shape.number_format(part)
                yield None if is_empty else self._cell(sheet, part, number_format, mark, wraps)
            yield from [None] * (shape.cells - len(parts))

    def _cell(
        self, sheet: Any, value: Any, number_format: str, mark: str, wraps: bool = False
    ) -> Any:
        cell: Any = WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            cell.data_type = "s"  # or "=1+1" would be a formula, and "#N/A" an error
            number_format = "@" if value[:1] in "=+-@0123456789" and len(value) < 256 else "General"
        key = (number_format, mark, wraps)
        if key not in self._styles:  # openpyxl takes far longer to look a style up than to copy it
            cell.number_format = number_format
            cell.alignment = Alignment(vertical="top", wrap_text=wraps)
            if mark:
                cell.fill = PatternFill("solid", fgColor=_FILLS[mark])
                is_bold, is_italic = mark in ("header", "unverified"), mark == "image"
                cell.font = Font(name="Calibri", size=11, bold=is_bold, italic=is_italic)
            self._styles[key] = cell._style
        cell._style = copy(self._styles[key])
        return cell


def typed(value: Any, kind: str) -> Any:
    """The date or number that JSON holds as text, if a spreadsheet can hold it exactly."""
    if not (kind and isinstance(value, str)):
        return value
    try:
        if kind == "decimal":
            number = Decimal(value)
            is_exact = number.is_finite() and Decimal(f"{float(value):.{_DIGITS}g}") == number
            return float(value) if is_exact and abs(number) < 10**_DIGITS else value
        if kind in ("date", "date-time"):
            moment = dt.datetime.fromisoformat(value)
            if moment.tzinfo is None and moment.date() >= dt.date(1900, 3, 1):
                return moment.date() if kind == "date" else moment
    except (ValueError, ArithmeticError):
        pass
    return value


def _storable(value: Any) -> Any:
    is_long = isinstance(value, int | float) and not abs(value) < 10**_DIGITS  # or NaN
    return as_text(value) if is_long or isinstance(value, dict | list) else value


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", well_formed(text))


def _pieces(text: str) -> list[str]:
    """The text, escaped, in as many cells as it needs."""
    if len(text) <= _CELL_CHARS // 7:  # an escape has seven characters
        return [_escaped(text)]
    pieces, start = [], 0
    while start < len(text):
        size = _CELL_CHARS
        while (units := _utf16_units(piece := _escaped(text[start : start + size]))) > _CELL_CHARS:
            size = size * _CELL_CHARS // units
        pieces.append(piece)
        start += size
    return pieces


def _utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
