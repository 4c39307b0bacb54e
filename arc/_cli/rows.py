"""A map's rows and their sources, laid out for a terminal in a bounded number of lines."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from arc._cli.layout import Line, section, table
from arc._cli.output import count, label
from arc._core.leaves import leaves_by_key
from arc._core.records import MapRow, ValueSource

ROWS_SHOWN = 20
_VALUES_SHOWN = 60
_CELL_CHARS = (60, 40, 30, 22, 16)  # the first at which the table fits is taken
_MARKS = {"unverified": "[?]", "image": "[img]"}
_STYLES = {"unverified": "bold yellow", "image": "cyan"}
_HEADINGS = {"unverified": "Unverified", "image": "Seen only in an image"}


def row_table(rows: Sequence[MapRow]) -> Iterator[Line]:
    """The first rows, in as many columns as fit."""
    shown, room = rows[:ROWS_SHOWN], shutil.get_terminal_size((160, 24)).columns - 2
    names = list(dict.fromkeys(name for row in shown for name in _by_field(row.output)))
    for chars in _CELL_CHARS:
        headers = ["ITEM", "STATUS", *(label(name, chars) for name in names)]
        cells = [[Text(h) for h in headers], *(_cells(row, names, chars) for row in shown)]
        widths = [max(cell_len(c.plain) for c in column) + 2 for column in zip(*cells, strict=True)]
        if sum(widths) - 2 <= room:
            break
    kept = max(sum(sum(widths[: n + 1]) - 2 <= room for n in range(len(widths))), 3)
    yield from table(headers[:kept], [row[:kept] for row in cells[1:]])
    left_out = {"more row": len(rows) - len(shown), "more column": len(headers) - kept}
    if more := [count(number, what) for what, number in left_out.items() if number > 0]:
        yield f"… and {' and '.join(more)}"


def cells_to_check(rows: Sequence[MapRow]) -> Iterator[Line]:
    """The values that Arc could not check, each with its item."""
    for status, heading in _HEADINGS.items():
        found = [
            (row, path, value)
            for row in rows
            if any(source.status == status for source in row.sources.values())
            for path, value, source in _sourced(row.output, row.sources)
            if source.status == status
        ]
        lines = [
            [_item(row.item, 60), label(path, 40), _value(value, 60)]
            for row, path, value in found[:ROWS_SHOWN]
        ]
        title = f"{heading} {_MARKS[status]}: {count(len(found), 'value')}"
        yield from section(title, _bounded(["ITEM", "FIELD", "VALUE"], lines, len(found)))


def source_table(output: Any, sources: Mapping[str, ValueSource]) -> Iterator[Line]:
    """Where each value of one output came from."""
    found = _sourced(output, sources)
    lines = [_source_cells(*each) for each in found[:_VALUES_SHOWN]]
    return _bounded(["FIELD", "VALUE", "STATUS", "SOURCE", "PASSAGE"], lines, len(found))


def sources_of_rows(rows: Sequence[MapRow]) -> Iterator[Line]:
    """The sources of the first rows, each under its item and the episode that has them all."""
    lines = 0
    for position, row in enumerate(rows):
        if lines >= _VALUES_SHOWN:
            yield f"… and {count(len(rows) - position, 'more row')}"
            return
        origin = f"{'reused from' if row.reused else 'episode'} {row.episode_id}"
        own = list(source_table(row.output, row.sources))
        yield f"{_item(row.item, 60)} ({origin})"
        yield from (Text.assemble("  ", line) for line in own)
        lines += len(own) + 1


def _bounded(headers: list[str], lines: Sequence[Sequence[Line]], total: int) -> Iterator[Line]:
    yield from table(headers, lines)
    if total > len(lines):
        yield f"… and {total - len(lines):,} more"


def _source_cells(path: str, value: Any, source: ValueSource) -> list[Line]:
    status = Text(source.status, _STYLES.get(source.status, ""))
    where = label(", ".join(filter(None, (source.path, source.place))), 200)
    return [label(path, 40), _value(value, 40), status, where, label(source.passage, 80)]


def _cells(row: MapRow, names: Sequence[str], chars: int) -> list[Text]:
    cells = [Text(_item(row.item, chars)), Text("reused" if row.reused else row.status)]
    values = _by_field(row.output)
    for name in names:
        text, source = _value(values.get(name), chars), row.sources.get(name)
        if source and source.status in _MARKS:
            cells.append(Text(f"{text} {_MARKS[source.status]}", _STYLES[source.status]))
        else:
            cells.append(Text(text))
    return cells


def _by_field(output: Any) -> dict[str, Any]:
    return output if isinstance(output, dict) else {} if output is None else {"output": output}


def _sourced(output: Any, sources: Mapping[str, ValueSource]) -> list[tuple[str, Any, ValueSource]]:
    return [(key, v, sources[key]) for key, v in leaves_by_key(output).items() if key in sources]


def _item(item: Any, chars: int) -> str:
    """A path keeps its end, which tells it from the others."""
    if isinstance(item, dict):
        return label(", ".join(_value(cell, chars) for cell in item.values()), chars)
    text = str(item)
    return label(text if len(text) <= chars else f"…{text[1 - chars :]}", chars)


def _value(value: Any, chars: int) -> str:
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        return count(len(value), "row")
    if isinstance(value, list):
        return label("; ".join(_value(each, chars) for each in value[:chars]), chars)
    if value is None or isinstance(value, str):
        return label(value or "", chars)
    return label(json.dumps(value, ensure_ascii=False), chars)
