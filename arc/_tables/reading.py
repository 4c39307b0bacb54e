"""Reads a user's table as the items of a map: delimited text, JSON or a workbook."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from arc._core.errors import ConfigError, ToolError
from arc._core.text import well_formed
from arc._tables.delimited import delimited_rows
from arc._tables.headers import NumberedRow, named_cells
from arc._tools.documents.kinds import container_of
from arc._tools.documents.limits import MAX_FILE_BYTES
from arc._tools.documents.reader import DOCUMENTS, Document
from arc._tools.documents.sheets.grid import column_number
from arc._tools.local.reading import NotTextError, open_regular, text_chunks

PlacedRow = tuple[str, dict[str, Any]]

_FORMATS = "Give a CSV, TSV, JSON Lines or JSON file, or a workbook."
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_SHEET_ROW = re.compile(r"(\d+)(?: \(hidden\))? \| (.*) \|")
_FAR_CELL = re.compile(r"\[column ([A-Z]{1,3})] ")
_SPAN = re.compile(r" \[spans \d+ columns]")
_PARTLY_READ = ("Stopped at", "Cut at", "This sheet's content is missing")


def read_rows(path: Path, name: str, encodings: Sequence[str], limit: int) -> list[PlacedRow]:
    """Each row's place, such as "row 3", and its cells by column name.

    Cells are text, except in JSON. It blocks, so call it from a worker thread.
    """
    try:
        if not path.is_file():
            raise ConfigError(f"{name} {'is not a file' if path.exists() else 'does not exist'}.")
        with open_regular(path.resolve(), name) as file:
            rows = list(islice(_rows(file, name, encodings), limit + 1))
    except NotTextError:
        raise ConfigError(
            f"{name} holds NUL bytes, or is not text in any of the `encodings` "
            f"({', '.join(encodings)}). {_FORMATS}"
        ) from None
    except ToolError as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror or error}.") from None
    if not rows:
        raise ConfigError(f"{name} has no rows: it is empty, or has only a header.")
    if len(rows) > limit:
        raise ConfigError(f"{name} has over {limit:,} rows, the most for one batch. Split it.")
    return rows


def _rows(file: BinaryIO, name: str, encodings: Sequence[str]) -> Iterator[PlacedRow]:
    status = os.fstat(file.fileno())
    if status.st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{name} is over {MAX_FILE_BYTES // 10**6} MB. Split it.")
    # By its content, since a workbook is sometimes saved under a name that ends in .csv.
    if container := container_of(file, "table.xlsx"):
        version = f"{status.st_dev}:{status.st_ino}:{status.st_ctime_ns}:{status.st_size}"
        return named_cells(_sheet_rows(Document(file, name, container, version)), name)
    text, suffix = "".join(text_chunks(file, name, encodings)), Path(name).suffix.lower()
    if suffix in _JSON_SUFFIXES or _JSON_START.match(text):
        return _json_rows(text, name)
    if re.match(r"\s*<(!doctype|html|table|\?xml)", text, re.IGNORECASE):
        raise ConfigError(f"{name} holds HTML or XML. Open it and save it as .xlsx or CSV.")
    return named_cells(delimited_rows(text, name), name)


def _json_rows(text: str, name: str) -> Iterator[PlacedRow]:
    if text.lstrip().startswith("["):
        values = ((f"item {n}", each) for n, each in enumerate(_loaded(text, name, 1), 1))
    else:
        lines = ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        values = ((f"line {n}", _loaded(line, name, n)) for n, line in lines)
    for place, value in values:
        if not isinstance(value, dict):
            raise ConfigError(f'{name}, {place}, is not an object such as {{"text": "…"}}.')
        yield place, json.loads(well_formed(json.dumps(value, ensure_ascii=False)))


def _loaded(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # pandas writes NaN for a gap
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{name}, line {first_line + error.lineno - 1}, is not valid JSON ({error.msg}). "
            "Give a list of objects, or one object on each line."
        ) from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{name} has JSON nested too deeply, or a number too long.") from None


def _sheet_rows(document: Document) -> list[NumberedRow]:
    """The rows of the one sheet that has any, with each cell as Read shows it."""
    parsed, name = DOCUMENTS.parse(document), document.name
    if not any(place.startswith("sheet ") for _, place in parsed.places):
        raise ConfigError(f"{name} is {parsed.kind}, not a table. {_FORMATS}")
    if note := next((each for each in parsed.unread if each.startswith(_PARTLY_READ)), None):
        cause = note.partition(". ")[0].rstrip(".")
        raise ConfigError(f"{name} could not be read whole ({cause}). Save the sheet as CSV.")
    lines = parsed.text.split("\n")
    hidden = {place for line, place in parsed.places if lines[line - 1].endswith("(hidden) ---")}
    sheets: dict[str, list[NumberedRow]] = {}
    for number, line in enumerate(lines, 1):
        if (row := _SHEET_ROW.fullmatch(line)) and (place := parsed.place_of(number)):
            sheets.setdefault(place, []).append((int(row[1]), _cells(row[2])))
    shown = [place for place in sheets if place not in hidden] or list(sheets)
    if len(shown) > 1:
        names = ", ".join(repr(place.removeprefix("sheet ")) for place in shown)
        raise ConfigError(
            f"{name} has data on {len(shown)} sheets ({names}), so it is unclear which rows you "
            "mean. Save that sheet as a file of its own, or hide the others."
        )
    return sheets[shown[0]] if shown else []


def _cells(line: str) -> list[str]:
    cells: list[str] = []
    for cell in line.split(" | "):
        if far := _FAR_CELL.match(cell):
            cells += [""] * (column_number(far[1]) - 1 - len(cells))
            cell = cell[far.end() :]
        cells.append(_SPAN.sub("", cell).replace("\\|", "|").replace("<br>", "\n"))
    return cells
