"""Splits CSV or TSV text into rows, by whichever separator it was saved with."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from arc._core.errors import ConfigError
from arc._tables.headers import SAMPLE_ROWS, NumberedRow, header_index, is_data

_SEPARATORS = "\t;,|"  # the earlier wins a tie, since text holds it less often
_NO_SEPARATOR = "\x1f"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)


def delimited_rows(text: str, name: str) -> Iterator[NumberedRow]:
    """Rows are numbered as in a spreadsheet, which shows no `sep=` line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := _DECLARATION.match(text):
        text, separator = text[declared.end() :], declared[1]
    else:
        separator = _separator(text)
    sample = _sample(text, separator)
    width = max(map(len, sample[: header_index(sample) + 1])) if sample else 0
    number = 0
    try:
        for number, cells in enumerate(_reader(text, separator, strict=True), 1):
            if any(cell.strip() for cell in cells[width:]):
                raise ConfigError(
                    f"{name}, row {number}, has {len(cells)} cells, but the header has {width}. "
                    f"Name every column, and put quotes around text that holds {separator!r}."
                )
            yield number, cells
    except csv.Error:
        raise ConfigError(
            f"{name}, row {number + 1}, has a quote that does not close at the end of its cell. "
            'Put quotes around the whole cell, and write each " inside it as "".'
        ) from None


def _reader(text: str, separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    # Programs that write tabs, or one value a line, mostly leave quotes as they are.
    is_literal = strict and separator in ("\t", _NO_SEPARATOR) and not _is_quoted(text, separator)
    return csv.reader(
        io.StringIO(text),
        delimiter=separator,
        strict=strict,
        skipinitialspace=separator != " ",
        quoting=csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL,
    )


def _is_quoted(text: str, separator: str) -> bool:
    with suppress(csv.Error):
        list(map(len, csv.reader(io.StringIO(text), delimiter=separator, strict=True)))
        return True
    return False


def _sample(text: str, separator: str) -> list[list[str]]:
    rows = (cells for cells in _reader(text, separator) if any(map(str.strip, cells)))
    return list(islice(rows, SAMPLE_ROWS))


def _separator(text: str) -> str:
    fits = {each: _fit(text, each) for each in _SEPARATORS if each in text}
    best = max(fits, key=fits.__getitem__, default=_NO_SEPARATOR)
    return best if fits and fits[best][0] else _NO_SEPARATOR


def _fit(text: str, separator: str) -> tuple[float, int]:
    """How well a separator explains the text, and into how many columns.

    `csv.Sniffer` will not do: it fails on a title, and splits a single column at any letter.
    """
    if not (rows := _sample(text, separator)):
        return 0, 0
    start = header_index(rows)
    header, body = rows[start], rows[start:]
    if len(header) < 2:
        return 0, 0
    share = sum(len(cells) == len(header) for cells in body) / len(body)
    if len(rows[0]) == 1:
        # Either a title, or the header of one column whose text holds the separator.
        is_prose = f"{header[0]}{separator} {header[1]}" in text
        if is_prose or share < 0.8 or len(body) < 2 or is_data(header):
            return 0, 0
        if not _is_quoted(text, separator) and any(_is_quoted(text, s) for s in _SEPARATORS):
            return 0, 0
    return share + 0.01, len(header)
