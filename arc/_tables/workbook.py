"""A map's workbook: the rows, a sheet for each list, the values' sources, and a legend."""

from collections.abc import Iterator, Sequence
from typing import Any

from arc._core.leaves import leaves_by_key
from arc._core.records import MapRow
from arc._tables.columns import (
    FieldColumn,
    RowLayout,
    Schema,
    as_text,
    field_columns,
    owner_of,
    paths_with,
)
from arc._tables.headers import unused
from arc._tables.sheets import MarkedValue, SheetWriter, typed

_MARKS = ("unverified", "image")  # the less certain first
_MARK_COLUMNS = ("unverified", "from_image")
_KEY_CHARS = 200
_LEGEND = {
    "unverified": "Not found in the source, and no passage there supports it. Check it.",
    "image": "Seen only in an image, so it could not be checked against any text.",
    "failed": "The item gave no row. The error column says why.",
    "found": "The value is in the source, at the place that the Sources sheet gives.",
    "quoted": "A judgement or a computed value. The passage that it rests on is in the source.",
}


def workbook_bytes(rows: Sequence[MapRow], schema: Schema) -> bytes:
    return _MapWorkbook(rows, schema).content()


class _MapWorkbook:
    def __init__(self, rows: Sequence[MapRow], schema: Schema) -> None:
        self._rows, self._schema = rows, schema
        self._layout = layout = RowLayout(rows, schema)
        self._writer = SheetWriter()
        self._marked = [{mark: paths_with(row, mark) for mark in _MARKS} for row in rows]
        self._has_sources = any(row.sources for row in rows)
        self._lists = [field for field in layout.fields if field.kind == "list"]

        # Other sheets name an item by its first column, or by a number if that would be unclear.
        self._key_name = layout.item_names[0]
        self._keys = [layout.item_values(row)[0] for row in rows]
        distinct = {text for text in map(as_text, self._keys) if 0 < len(text) <= _KEY_CHARS}
        self._is_numbered = len(distinct) < len(rows) and bool(self._lists or self._has_sources)
        if self._is_numbered:
            [self._key_name] = layout.own_names("item_number")
            self._keys = list(range(1, len(rows) + 1))

    def content(self) -> bytes:
        writer, layout = self._writer, self._layout
        results, sources, legend = map(writer.title, ("Results", "Sources", "Legend"))
        header = [*layout.item_names, *(field.name for field in layout.fields)]
        header += layout.own_names("status", "error", *_MARK_COLUMNS, "reused_from")
        writer.add(results, header + [self._key_name] * self._is_numbered, self._results)
        for field in self._lists:
            self._add_list(field)
        if self._has_sources:
            header = ["item", "field", "value", "status", "file", "place", "passage"]
            writer.add(sources, header, self._sources)
        if self._has_sources or any(row.status != "completed" for row in self._rows):
            meanings = [(_with_mark(name, name), meaning) for name, meaning in _LEGEND.items()]
            writer.add(legend, ["mark", "meaning"], lambda: meanings)
        return writer.content()

    def _results(self) -> Iterator[list[Any]]:
        for row, key, marked in zip(self._rows, self._keys, self._marked, strict=True):
            cells = self._layout.item_values(row)
            for field in self._layout.fields:
                value = field.value(row.output)
                shown = _summary(value) if field.kind == "list" else typed(value, field.kind)
                cells.append(_with_mark(shown, _mark_at(field.keys, marked)))
            cells += [_with_mark(row.status, "failed" * (row.status != "completed")), row.error]
            cells += [", ".join(marked[mark]) for mark in _MARKS]
            yield [*cells, row.episode_id if row.reused else None, *[key] * self._is_numbered]

    def _add_list(self, field: FieldColumn) -> None:
        elements = [each for row in self._rows for each in field.value(row.output) or ()]
        columns = field_columns(field.element, self._schema, elements, field.name)
        taken = {column.name.casefold() for column in columns}
        key_name, *own = (
            unused(f"{owner}.{name}" if name.casefold() in taken else name, taken)
            for owner, name in [
                (owner_of(self._key_name), self._key_name),
                *(("arc", n) for n in _MARK_COLUMNS),
            ]
        )

        def rows() -> Iterator[list[Any]]:
            for row, key, marked in zip(self._rows, self._keys, self._marked, strict=True):
                for index, element in enumerate(field.value(row.output) or ()):
                    marks = {
                        c.name: _mark_at((*field.keys, index, *c.keys), marked) for c in columns
                    }
                    cells = [
                        _with_mark(typed(c.value(element), c.kind), marks[c.name]) for c in columns
                    ]
                    names = [", ".join(n for n in marks if marks[n] == mark) for mark in _MARKS]
                    yield [key, *cells, *names]

        header = [key_name, *(column.name for column in columns), *own]
        self._writer.add(self._writer.title(field.name), header, rows)

    def _sources(self) -> Iterator[list[Any]]:
        for row, key in zip(self._rows, self._keys, strict=True):
            for path, value in leaves_by_key(row.output).items():
                if source := row.sources.get(path):
                    status = _with_mark(source.status, source.status)
                    facts = [source.path, source.place, source.passage]
                    yield [key, path, as_text(value), status, *facts]


def _mark_at(keys: Sequence[str | int], marked: dict[str, list[str]]) -> str:
    """The mark of the least certain value at or within a path."""
    for mark, paths in marked.items():
        if paths:
            start = "".join(f"{key}." for key in keys)
            if any(f"{path}.".startswith(start) for path in paths):
                return mark
    return ""


def _with_mark(value: Any, mark: str) -> Any:
    return MarkedValue(value, mark) if mark in (*_MARKS, "failed") else value


def _summary(elements: list[Any] | None) -> str | None:
    """What stands in the first sheet for a list, which has its own."""
    if not elements:
        return None
    if any(isinstance(element, dict | list) for element in elements):
        return f"{len(elements):,} row{'s' * (len(elements) != 1)}"
    return "; ".join(map(as_text, elements))
