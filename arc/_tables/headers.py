"""Finds a table's header below any title, and names each row's cells by it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from arc._core.errors import ConfigError
from arc._tools.documents.sheets.grid import column_name

NumberedRow = tuple[int, list[str]]

SAMPLE_ROWS = 200
_FIGURE = re.compile(r"[-+(]?[$€£]?\d[\d.,:/ -]*[%)]?")
_COMMENT = re.compile(r"#.*: ")  # such as "# Source: CRM", but not "# of items"
_YEAR = re.compile(r"(19|20)\d\d")


def named_cells(rows: Iterable[NumberedRow], name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows below the header that hold anything. An empty column with no name is left out."""
    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in rows)
    filled = (row for row in stripped if any(row[1]))
    if not (sample := list(islice(filled, SAMPLE_ROWS))):
        return
    start = header_index([cells for _, cells in sample])
    number, header = sample[start]
    if is_data(header):
        raise ConfigError(
            f"{name} seems to have no header: row {number} holds values, not the columns' names. "
            "Add a row of names above it."
        )
    if _may_be_title(sample[start:]):
        raise ConfigError(
            f"{name} has one column, with an empty row below row {number}, which could be a title "
            "or the header. Delete the title, or the empty row."
        )
    names = _distinct([" ".join(cell.split()) for cell in header])
    for number, cells in chain(sample[start + 1 :], filled):
        if cells == header and len(header) > 1:
            continue  # repeated, as when files are joined
        if len(cells) > len(names):
            names = _distinct(names + [""] * (len(cells) - len(names)))
        padded = chain(cells, [""] * (len(names) - len(cells)))
        named = (i < len(header) and header[i] for i in range(len(names)))
        cells_by_name = zip(names, padded, named, strict=True)
        yield f"row {number}", {key: cell for key, cell, kept in cells_by_name if cell or kept}


def header_index(rows: Sequence[Sequence[str]]) -> int:
    """The first of these non-empty rows to reach over half way across the table."""
    filled = [[i for i, cell in enumerate(cells) if cell.strip()] for cells in rows]
    uses = Counter(chain.from_iterable(filled))
    # A note beside a few rows does not widen the table.
    columns = [column for column, count in uses.items() if count > 1 and count * 4 >= len(rows)]
    left, right = min(columns or uses), max(columns or uses)
    for index, own in enumerate(filled):
        is_wide = (own[-1] - left + 1) * 2 > right - left + 1
        is_remark = len(own) == 1 and (len(columns) > 2 or _COMMENT.match(rows[index][own[0]]))
        if is_wide and not is_remark:
            if len(own) < len(columns) and _names_figures(rows[index + 1 :], columns):
                return index + 1  # the row above only groups the columns
            # If values follow, then the row above named only the first columns.
            return index - 1 if index and is_data(rows[index]) else index
    return 0


def _names_figures(rows: Sequence[Sequence[str]], columns: Sequence[int]) -> bool:
    """Whether the first row has words in every column, and some column has only figures below."""
    cells = [[row[c].strip() if c < len(row) else "" for row in rows] for c in columns]
    has_words = len(rows) > 2 and all(each[0] and not _FIGURE.fullmatch(each[0]) for each in cells)
    return has_words and any(all(map(_FIGURE.fullmatch, each[1:])) for each in cells)


def _may_be_title(rows: Sequence[NumberedRow]) -> bool:
    """With one column, only a gap below it sets a title apart from a header."""
    gaps = [below - above > 1 for (above, _), (below, _) in pairwise(rows[:3])]
    return gaps == [True, False] and all(sum(map(bool, cells)) == 1 for _, cells in rows)


def is_data(cells: Sequence[str]) -> bool:
    """Whether all that a row holds is figures, other than years."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return all(map(_FIGURE.fullmatch, filled)) and not all(map(_YEAR.fullmatch, filled))


def unused(name: str, taken: set[str]) -> str:
    """`name`, numbered if need be. It is added to `taken`, which ignores case."""
    free, number = name, 1
    while free.casefold() in taken:
        number += 1
        free = f"{name} ({number})"
    taken.add(free.casefold())
    return free


def _distinct(header: Sequence[str]) -> list[str]:
    taken: set[str] = set()
    return [unused(cell or f"column {column_name(n)}", taken) for n, cell in enumerate(header, 1)]
