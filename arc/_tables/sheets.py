"""Writes tables to a workbook's sheets, within Excel's limits and without losing a character."""

import datetime as dt
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from xlsxwriter import Workbook  # type: ignore[import-untyped]

from arc._core.errors import ConfigError
from arc._core.text import well_formed
from arc._tables.columns import as_text
from arc._tables.headers import unused
from arc._tools.documents.sheets.grid import LAST_COLUMN, LAST_ROW

_CELL_CHARS = 32_767
_DIGITS = 15  # that a spreadsheet keeps of a number
_TITLE_CHARS = 24  # of 31, which leaves room for a number
_WIDEST = 60
_CREATED = dt.datetime(2000, 1, 1, tzinfo=dt.UTC)  # so that the same rows give the same bytes
_LOOKS: dict[str, dict[str, Any]] = {
    "header": {"bg_color": "#E7E6E6", "bold": True},
    "unverified": {"bg_color": "#FFD966", "bold": True},
    "image": {"bg_color": "#BDD7EE", "italic": True},
    "failed": {"bg_color": "#F8CBAD"},
}
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_NOT_IN_TITLES = re.compile(r"[][:*?/\\'\x00-\x1f\ufffe\uffff\U00010000-\U0010ffff]")


class MarkedValue(NamedTuple):
    value: Any
    mark: str  # a key of `_LOOKS`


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
            if (chars := len(value)) * 2 > _CELL_CHARS:
                self.cells = max(self.cells, len(_pieces(value)))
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
    """A workbook that keeps one row in memory. openpyxl's write-only mode takes twice as long."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._book = Workbook(self._file, {"constant_memory": True, "use_zip64": True})
        self._book.set_properties({"created": _CREATED})
        self._titles = {"history"}  # Excel keeps this name for itself
        self._formats: dict[tuple[str, str, bool], Any] = {}

    def title(self, name: str) -> str:
        """Reserve the nearest name that a sheet may have."""
        allowed = _NOT_IN_TITLES.sub(" ", well_formed(name))[:_TITLE_CHARS].strip()
        return unused(allowed or "Sheet", self._titles)

    def add(
        self, title: str, header: Sequence[str], rows: Callable[[], Iterable[Sequence[Any]]]
    ) -> None:
        """Add a table. `rows` is called twice, since each column's format suits all its values."""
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
            sheet.autofilter(0, 0, min(count - start, room), len(columns) - 1)
            for number, row in enumerate(islice(remaining, room), 1):
                self._write_row(sheet, number, row, shapes)

    def content(self) -> bytes:
        self._book.close()
        return self._file.getvalue()

    def _begin(self, title: str, columns: Sequence[tuple[str, _ColumnShape]]) -> Any:
        sheet = self._book.add_worksheet(title)
        for column, (name, shape) in enumerate(columns):
            width = max(len(name) + 5, shape.chars + 3)  # the header has a filter's button too
            sheet.set_column(column, column, min(width, _WIDEST))
            _write_text(sheet, 0, column, name, self._format("@", "header", False))
        sheet.freeze_panes(1, 0)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.ignore_errors({"number_stored_as_text": f"A1:XFD{LAST_ROW}"})
        return sheet

    def _write_row(
        self, sheet: Any, number: int, row: Sequence[Any], shapes: Sequence[_ColumnShape]
    ) -> None:
        column = 0
        for cell, shape in zip(row, shapes, strict=True):
            value, mark = cell if isinstance(cell, MarkedValue) else (cell, "")
            value = _storable(value)
            if value and isinstance(value, str):
                wraps = shape.has_lines or shape.chars > _WIDEST
                # As "@", it stays text when edited. Old versions show a long one as ####.
                style = self._format("@" if len(value) < 256 else "General", mark, wraps)
                for offset, piece in enumerate(_pieces(value)):
                    _write_text(sheet, number, column + offset, piece, style)
            elif mark or value not in (None, ""):
                style = self._format(shape.number_format(value), mark, False)
                sheet.write(number, column, value, style)
            column += shape.cells

    def _format(self, number_format: str, mark: str, wraps: bool) -> Any:
        if (key := (number_format, mark, wraps)) not in self._formats:
            looks = {"num_format": number_format, "valign": "top", "text_wrap": wraps}
            self._formats[key] = self._book.add_format(looks | _LOOKS.get(mark, {}))
        return self._formats[key]


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # the library would take it for its XML
        sheet.write_rich_string(row, column, text[0], text[1], well_formed(text[2:]), style)
    else:
        sheet.write_string(row, column, well_formed(text), style)


def typed(value: Any, kind: str) -> Any:
    """The date, number or truth value that JSON holds as text, if a sheet can hold it exactly."""
    if not (kind and isinstance(value, str)):
        return value
    if kind == "boolean":
        return {"true": True, "false": False}.get(value.lower(), value)
    try:
        if kind == "decimal" and _DECIMAL.fullmatch(value):
            number = Decimal(value)
            is_exact = Decimal(f"{float(value):.{_DIGITS}g}") == number
            return float(value) if is_exact and abs(number) < 10**_DIGITS else value
        if kind in ("date", "date-time"):
            moment = dt.datetime.fromisoformat(value)
            if moment.tzinfo is None and moment.date() >= dt.date(1900, 3, 1):
                return moment.date() if kind == "date" else moment
    except (ValueError, ArithmeticError):
        pass
    return value


def _storable(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    is_long = isinstance(value, int | float) and not abs(value) < 10**_DIGITS  # or NaN
    return as_text(value) if is_long or isinstance(value, dict | list) else value


def _pieces(text: str) -> list[str]:
    """The text in as many cells as it needs. Excel counts an emoji as two characters."""
    if len(text) * 2 <= _CELL_CHARS:
        return [text]
    size = _CELL_CHARS if max(text) <= "\uffff" else _CELL_CHARS // 2
    return [text[start : start + size] for start in range(0, len(text), size)]
