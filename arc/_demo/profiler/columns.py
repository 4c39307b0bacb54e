"""Gives each column a type and its values, and says where a spelling is ambiguous."""

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import islice

from .dates import read_clock, read_date, show_clock, show_date
from .markdown import code, counted, figure, listed
from .numerals import RANGE, read_number
from .table import Table

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NO_VALUE = {"none", "-", "--", "\u2013", "\u2014", "?", "."}  # real words in a text column
_IDENTIFIER = re.compile(
    r"(?i:^|[\W_])(?i:id|zip|code|index|dt|timestamp)$|[a-z]I[Dd]$|^\(column 1\)$"
)
_TYPED_SHARE = 0.9
_SERIAL_ZERO = date(1899, 12, 30).toordinal()
_STYLES = {"number": (".", ","), "date": ("day", "month"), "time": ("",)}
_READERS: dict[str, Callable[[str, str], float | None]] = {
    "number": read_number,
    "date": read_date,
    "time": lambda text, _: read_clock(text),
}


@dataclass
class Column:
    name: str
    cells: list[str]
    counts: Counter[str]  # of the cells that are not missing
    kind: str = "text"
    style: str = ""
    values: Mapping[str, float] = field(default_factory=dict)
    rival: Mapping[str, float] = field(default_factory=dict)  # a reading that fits as well

    @property
    def missing(self) -> int:
        return len(self.cells) - self.counts.total()

    @cached_property
    def ordered(self) -> list[float]:
        return sorted(self.values[cell] for cell in self.cells if cell in self.values)

    @cached_property
    def distinct(self) -> int:
        # A date's value leaves out its time of day, so dates are told apart by their text.
        by_text = self.kind == "date" or not self.values
        return len(self.counts if by_text else set(self.values.values()))

    @cached_property
    def mean(self) -> float:
        return statistics.fmean(self.ordered)

    @cached_property
    def median(self) -> float:
        return statistics.median(self.ordered)

    @cached_property
    def is_year(self) -> bool:
        whole = all(value.is_integer() for value in self.ordered if self.kind == "number")
        return (
            self.kind == "number" and whole and 1900 <= self.ordered[0] <= self.ordered[-1] <= 2100
        )

    @cached_property
    def is_identifier(self) -> bool:
        return bool(_IDENTIFIER.search(self.name)) and all(v % 1 == 0 for v in self.ordered)

    @property
    def is_measure(self) -> bool:
        """Whether its average means something, unlike that of an id, a year or a flag."""
        if self.kind != "number" or self.is_year or self.is_identifier:
            return False
        return self.distinct > 2

    def show(self, value: float) -> str:
        if self.is_year or (self.kind == "number" and self.is_identifier):
            return f"{value:.0f}"
        return {"date": show_date, "time": show_clock}.get(self.kind, figure)(value)


def read_columns(table: Table) -> tuple[list[Column], list[str]]:
    """The typed columns, and their quirks."""
    columns = [_typed(name, cells) for name, cells in zip(table.names, table.columns, strict=True)]
    proven = {column.style for column in columns if not column.rival}
    ambiguities = [_settle(column, proven, table.separator) for column in columns if column.rival]
    return columns, [*filter(None, ambiguities), *_quirks(columns)]


def _typed(name: str, cells: list[str]) -> Column:
    counts = Counter({c: n for c, n in Counter(cells).items() if c.lower() not in _MISSING})
    stated = Counter({c: n for c, n in counts.items() if c.lower() not in _NO_VALUE})
    for kind, styles in _STYLES.items():
        readings = {style: _read_all(stated, _READERS[kind], style) for style in styles}
        style, *others = sorted(readings, key=lambda style: -len(readings[style]))
        if not (values := readings[style]):
            continue
        if kind == "number" and _are_day_serials(name, values):
            days = {cell: _SERIAL_ZERO + value for cell, value in values.items()}
            return Column(name, cells, stated, "date", values=days)
        column = Column(name, cells, stated, kind, style, values)
        if others and readings[others[0]] == values:
            column.style = ""
        elif others and len(readings[others[0]]) == len(values):
            column.rival = readings[others[0]]
        return column
    repeats = len(counts) * 2 <= counts.total()
    return Column(name, cells, counts, "empty" if not counts else "category" if repeats else "text")


def _are_day_serials(name: str, values: Mapping[str, float]) -> bool:
    """Whether these are dates that a spreadsheet saved as its own day numbers."""
    is_named = re.search(r"(?:^|[ _])date$|^date[ _]", name.lower()) and " to " not in name.lower()
    return bool(is_named) and all(20_000 < value < 60_000 for value in values.values())


def _read_all(
    counts: Counter[str], read: Callable[[str, str], float | None], style: str
) -> dict[str, float]:
    """The value of each cell, or nothing if too many cells have none."""
    values: dict[str, float] = {}
    allowed = counts.total() * (1 - _TYPED_SHARE) + 1e-9
    for cell, count in counts.items():
        if (value := read(cell, style)) is not None:
            values[cell] = value
        elif (allowed := allowed - count) < 0 or re.fullmatch(r"0\d+", cell):
            return {}
    return values


def _settle(column: Column, proven: set[str], separator: str) -> str | None:
    """Choose between two readings by the file's other columns, or else name the doubt."""
    first, second = _STYLES[column.kind]
    evidence = proven & {first, second}
    example = next(cell for cell in column.values if column.values[cell] != column.rival.get(cell))
    if evidence == {second} or (not evidence and second == "," and separator == ";"):
        column.values, column.rival = column.rival, column.values
    if len(evidence) == 1 or (first == "." and separator == "," and "," not in example):
        return None
    if example not in column.values or example not in column.rival:
        return f"{code(column.name)} mixes two ways of writing a {column.kind}. Use one."
    readings = (column.values[example], column.rival[example])
    if column.kind == "date":
        taken, other = map(show_date, readings)
        advice = "Write dates as YYYY-MM-DD"
    else:
        taken, other = (f"{value:.10g}" for value in readings)
        advice = "Save it without thousands separators, or with another number of decimals,"
    return (
        f"{code(column.name)} is ambiguous: {code(example)} was read as {taken} "
        f"but could be {other}. {advice} to settle it."
    )


def _quirks(columns: list[Column]) -> list[str]:
    quirks = []
    typed = [column for column in columns if column.values]
    for column in typed:
        odd = [cell for cell in column.counts if cell not in column.values]
        if odd:
            cells = counted(sum(column.counts[cell] for cell in odd), "cell")
            quirks.append(
                f"The figures for {code(column.name)} leave out {cells} "
                f"with no {column.kind}: {listed(odd)}."
            )
        for example in islice(filter(RANGE.search, column.values), 1):
            quirks.append(
                f"{code(column.name)} has ranges, as in {code(example)}. "
                "The figures use the leading number."
            )
    blanks = {cell for column in columns for cell in set(column.cells) - column.counts.keys()}
    if marks := sorted(blanks - {""}):
        quirks.append(f"Counted as missing: {listed(marks)}.")
    for column in columns:
        if column.kind == "category" and (pair := _twins(column)):
            quirks.append(f"{code(column.name)} may spell one value in two ways: {pair}.")
    return quirks


def _twins(column: Column) -> str | None:
    seen: dict[str, str] = {}
    for cell in column.counts:
        plain = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        if (twin := seen.setdefault(plain, cell)) != cell:
            return listed([twin, cell])
    return None
