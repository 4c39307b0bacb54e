"""Writes a map's rows as CSV, JSON Lines or a workbook."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from arc._core.records import MapRow
from arc._core.text import well_formed
from arc._tables.columns import RowLayout, Schema, as_text, paths_with

SUFFIXES = (".csv", ".jsonl", ".xlsx")

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")
_NUMBER = re.compile(r"-\d[\d.,]*")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # to `splitlines`


def table_bytes(suffix: str, rows: Sequence[MapRow], schema: Schema) -> bytes:
    """The content of a file with one of `SUFFIXES`. `schema` describes each row's output."""
    if suffix.lower() == ".xlsx":
        from arc._tables.workbook import workbook_bytes

        return workbook_bytes(rows, schema)
    return {".csv": _csv_bytes, ".jsonl": _jsonl_bytes}[suffix.lower()](rows, schema)


def _csv_bytes(rows: Sequence[MapRow], schema: Schema) -> bytes:
    layout, file = RowLayout(rows, schema), io.StringIO()
    writer = csv.writer(file)
    own = layout.own_names("status", "error", "unverified", "from_image", "reused_from")
    writer.writerow(map(_inert, [*layout.item_names, *(f.name for f in layout.fields), *own]))
    for row in rows:
        values = [field.value(row.output) for field in layout.fields]
        marks = [", ".join(paths_with(row, status)) for status in ("unverified", "image")]
        facts = [row.status, row.error, *marks, row.episode_id if row.reused else None]
        writer.writerow(map(_inert, [*layout.item_values(row), *values, *facts]))
    text = well_formed(file.getvalue())
    # Excel needs the mark to read UTF-8. Other programs trip on it, so ASCII goes without.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _inert(value: Any) -> str:
    """A cell's text, behind an apostrophe if a spreadsheet would run it as a formula."""
    text = as_text(value)
    is_formula = isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _jsonl_bytes(rows: Sequence[MapRow], schema: Schema) -> bytes:
    layout, file = RowLayout(rows, schema, nested=True), io.BytesIO()
    own = layout.own_names("status", "error", "unverified", "reused", "episode_id", "sources")
    names = [*layout.item_names, *(field.name for field in layout.fields), *own]
    for row in rows:
        values = [field.value(row.output) for field in layout.fields]
        sources = {path: source.model_dump() for path, source in row.sources.items()}
        unverified = paths_with(row, "unverified")
        facts = [row.status, row.error, unverified, row.reused, row.episode_id, sources]
        line = as_text(dict(zip(names, [*layout.item_values(row), *values, *facts], strict=True)))
        file.write(well_formed(line if line.isascii() else line.translate(_LINE_BREAKS)).encode())
        file.write(b"\n")
    return file.getvalue()
