"""Finds the table in a CSV file: its separator, its header and its rows."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from .dates import read_date
from .markdown import code, counted
from .numerals import read_number

MAX_BYTES = 50_000_000
TOO_LARGE = f"it is over {MAX_BYTES // 10**6} MB. Profile a part of it."
MAX_CELLS = 10_000_000
MAX_COLUMNS = 2_000
_SAMPLE_ROWS = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum", re.IGNORECASE)
_PROSE = re.compile(r" |^\W+$")
_UNIT = re.compile(r"\(.*\)|\[.*\]|-?")
_END = "\uffff"  # a last line that an unclosed quote would swallow


class UnreadableError(Exception):
    """The file cannot be profiled. The message says why and what to do."""


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass
class Table:
    names: list[str]
    columns: list[list[str]]
    separator: str
    quirks: list[str]


def read_table(path: Path) -> Table:
    quirks: list[str] = []
    text = _read_text(path, quirks)
    separator = _find_separator(text)
    if separator in "\t;|":
        quirks.append(f"Cells are separated by {_SEPARATORS[separator]}.")
    rows = _rows(text, separator)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise UnreadableError("it is empty.")
    start = _find_header(sample)
    if start:
        title = code(" ".join(sample[0].cells))
        quirks.append(f"Skipped {counted(start, 'line')} above the header, from {title}.")
    header = sample[start].cells
    if _is_data(sample[start : start + 2]):
        quirks.append("The first row looks like data, so the columns are numbered.")
        header = [""] * max(len(row.cells) for row in sample)
    else:
        start += 1
        if _is_units(sample[start : start + 2]):
            quirks.append(f"Left out line {sample[start].line:,}, which gives units.")
            start += 1
    if len(header) > MAX_COLUMNS:
        raise UnreadableError(f"it has over {MAX_COLUMNS:,} columns. Keep fewer of them.")
    body = _without_footer(chain(sample[start:], rows), len(header), quirks)
    columns = _gather(body, header, quirks)
    kept = [i for i, name in enumerate(header) if name or any(columns[i])]
    return Table(_unique([header[i] for i in kept]), [columns[i] for i in kept], separator, quirks)


def _read_text(path: Path, quirks: list[str]) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableError(TOO_LARGE)
        match = from_bytes(
            path.read_bytes(), cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
        ).best()
    except OSError as error:
        raise UnreadableError(f"{error.strerror}.") from None
    if match is None or "\0" in str(match)[:32]:
        raise UnreadableError(
            "it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8."
        )
    if match.encoding == "cp1252" and not str(match).isascii():
        quirks.append("The text was read as Windows-1252. If letters look wrong, save it as UTF-8.")
    text = (
        unicodedata.normalize("NFC", str(match)).lstrip("\ufeff").rstrip("\x1a").replace("\0", "")
    )
    return re.sub(r'\A"?sep=."?(?=[\r\n])', "", text)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Every row that holds something, with its cells trimmed."""
    lines = chain((match[0] for match in _LINE.finditer(text)), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if record == [_END]:
                return
            if record and record[-1].endswith(_END):
                break
            cells = [" ".join(cell.split()) for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise UnreadableError(
            f"line {line:,} has a cell of over {csv.field_size_limit():,} characters. "
            "Close its quote, or shorten it."
        ) from None
    raise UnreadableError(f"a quote on line {line:,} is never closed. Close or remove it.")


def _find_separator(text: str) -> str:
    """The separator that splits the most rows into the same number of cells."""

    def fit(separator: str) -> tuple[int, int]:
        rows: list[Row] = []
        with suppress(UnreadableError):  # reported later, if this separator still wins
            rows.extend(islice(_rows(text, separator), _SAMPLE_ROWS))
        split = [row for row in rows if len(row.cells) > 1]
        if not split or (len(split) * 2 < len(rows) and split[0] is not rows[0]):
            return 0, 0
        first = split[0]
        if separator == "," and first is not rows[0] and _is_value(",".join(first.cells)):
            return 0, 0  # one column of numbers that hold commas
        width = len(rows[_find_header(rows)].cells)
        return sum(len(row.cells) <= width for row in split), width

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] else "\x1f"  # a single column


def _find_header(sample: list[Row]) -> int:
    """Titles are narrower than the table, or are a label and a value above a row of names."""
    widths = Counter(len(row.cells) for row in sample)
    width = max(widths, key=lambda width: (widths[width], width))
    for index, row in enumerate(sample):
        below = sample[index + 1 : index + 10]
        if len(row.cells) >= width and row.filled * 2 >= width:
            return index
        if row.filled * 2 > width and not any(_is_names(other, width) for other in below):
            return index
    return 0


def _is_value(cell: str) -> bool:
    readings = (read_number(cell, mark) for mark in ".,")
    days = (read_date(cell, order) for order in ("day", "month"))
    return any(value is not None for value in chain(readings, days))


def _is_names(row: Row, width: int) -> bool:
    return row.filled >= width and not any(map(_is_value, row.cells))


def _is_data(rows: list[Row]) -> bool:
    """Whether the first row has values just where the second has. Years may be names."""
    if len(rows) < 2 or not rows[0].cells[0]:
        return False
    first, second = ([_is_value(cell) for cell in row.cells[:MAX_COLUMNS]] for row in rows)
    values = [cell for cell, is_value in zip(rows[0].cells, first, strict=False) if is_value]
    return first == second and not all(re.fullmatch(r"(19|20)\d\d", cell) for cell in values)


def _is_units(rows: list[Row]) -> bool:
    """Whether the first row holds only bracketed words and dashes, unlike the second."""
    bracketed = [all(_UNIT.fullmatch(c) and not _is_value(c) for c in row.cells) for row in rows]
    return bracketed == [True, False]


def _without_footer(rows: Iterator[Row], width: int, quirks: list[str]) -> Iterator[Row]:
    """Drop the totals and the notes that end a sheet."""
    held: list[Row] = []
    last_line = 0
    for row in rows:
        apart = bool(held) or row.line > last_line + 1 or bool(_PROSE.search(row.cells[0]))
        is_note = width > 2 and len(row.cells) == 1 and apart
        if last_line and len(held) < 10 and (is_note or _TOTAL.fullmatch(row.cells[0])):
            held.append(row)
            continue
        yield from held
        held.clear()
        last_line = row.line
        yield row
    for row in held:
        quirks.append(f"Left out line {row.line:,}, a total or a note: {code(row.cells[0])}.")


def _gather(rows: Iterator[Row], header: list[str], quirks: list[str]) -> list[list[str]]:
    columns: list[list[str]] = [[] for _ in header]
    shared: dict[str, str] = {}  # equal cells become one string, which saves most of the memory
    repeats = 0
    for count, (line, cells) in enumerate(rows, 1):
        if len(cells) > len(header):
            raise UnreadableError(
                f"line {line:,} has {len(cells):,} cells but the header names {len(header):,}. "
                "Name every column, and quote cells that hold the separator."
            )
        if count * len(header) > MAX_CELLS:
            raise UnreadableError(f"it has over {MAX_CELLS:,} cells. Profile a part of it.")
        if cells == header:
            repeats += 1
            continue
        cells += [""] * (len(header) - len(cells))
        for column, cell in zip(columns, cells, strict=True):
            column.append(shared.setdefault(cell, cell))
    if repeats:
        quirks.append(f"Left out {counted(repeats, 'repeat')} of the header.")
    return columns


def _unique(names: list[str]) -> list[str]:
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return [
        f"{name} (column {number})".lstrip() if not name or name in repeated else name
        for number, name in enumerate(names, 1)
    ]
