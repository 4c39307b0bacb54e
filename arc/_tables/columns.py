"""Lays a map's rows out as columns: the item's, then the fields', then Arc's own."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from arc._core.leaves import leaves_by_key
from arc._core.records import MapRow
from arc._tables.headers import unused

Schema = dict[str, Any]


@dataclass(frozen=True)
class FieldColumn:
    """One value of an output, or of an element of one of its lists."""

    name: str
    keys: tuple[str, ...]
    kind: str  # "list", "decimal", "boolean", a JSON Schema format such as "date", or nothing
    element: Schema  # of a list
    default: Any = None  # what the type gives a field that the answer leaves out

    def value(self, holder: Any) -> Any:
        for key in self.keys:
            if not isinstance(holder, dict):
                return None
            holder = holder.get(key, self.default)
        return holder


class RowLayout:
    """The headers of a table. Fields keep their names, and any other column gives way."""

    def __init__(self, rows: Sequence[MapRow], schema: Schema, *, nested: bool = False) -> None:
        outputs = [row.output for row in rows]
        self.fields = field_columns(schema, schema, outputs, "output", depth=1 if nested else 20)
        self._taken = {field.name.casefold() for field in self.fields}
        keys = dict.fromkeys(key for row in rows for key in _item_cells(row)) or {"item": None}
        self._item_keys = list(keys)
        self.item_names = [self._free(str(key), owner_of(key)) for key in keys]

    def item_values(self, row: MapRow) -> list[Any]:
        cells = _item_cells(row)
        return [cells.get(key) for key in self._item_keys]

    def own_names(self, *names: str) -> list[str]:
        return [self._free(name, "arc") for name in names]

    def _free(self, name: str, owner: str) -> str:
        return unused(f"{owner}.{name}" if name.casefold() in self._taken else name, self._taken)


def field_columns(
    schema: Schema, root: Schema, values: Sequence[Any], whole: str, depth: int = 20
) -> list[FieldColumn]:
    """A column for each value within `depth` objects. `whole` names one that is no object."""

    def walk(
        schema: Schema, values: Sequence[Any], keys: tuple[str, ...], above: list[Schema]
    ) -> Iterator[FieldColumn]:
        options = list(_options(schema, root))
        values = [value for value in values if value is not None]
        known = {k: v for option in options for k, v in option.get("properties", {}).items()}
        is_object = all(isinstance(value, dict) for value in values) and len(keys) < depth
        is_endless = known in above and not values
        if is_object and not is_endless and (known or (not keys and any(values))):
            for key in dict.fromkeys([*known, *(key for value in values for key in value)]):
                inner = [value.get(key) for value in values]
                yield from walk(known.get(key, {}), inner, (*keys, key), [*above, known])
        else:
            element: Schema = next(
                (o["items"] for o in options if isinstance(o.get("items"), dict)), {}
            )
            default = schema.get("default") if isinstance(schema, dict) else None
            name = unused(".".join(keys) or whole, taken)
            yield FieldColumn(name, keys, _kind(options, values), element, default)

    taken: set[str] = set()
    return list(walk(schema, values, (), []))


def owner_of(item_column: str) -> str:
    """What is put before an item's column whose name a field has."""
    return "arc" if item_column == "item" else "item"


def paths_with(row: MapRow, status: str) -> list[str]:
    """The paths of a row's single values whose source has this status."""
    paths = {path for path, source in row.sources.items() if source.status == status}
    return [path for path in leaves_by_key(row.output) if path in paths] if paths else []


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _item_cells(row: MapRow) -> dict[str, Any]:
    return row.item if isinstance(row.item, dict) else {"item": row.item}


def _options(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The alternatives that a schema allows, other than null."""
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        if reference not in followed:
            target = root.get("$defs", {}).get(reference.rpartition("/")[2])
            yield from _options(root if reference == "#" else target, root, (*followed, reference))
    elif inner := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        for each in inner:
            yield from _options(each, root, followed)
    elif schema.get("type") != "null":
        yield schema


def _kind(options: Sequence[Schema], values: Sequence[Any]) -> str:
    is_array = any(option.get("type") == "array" for option in options)
    if is_array and all(isinstance(value, list) for value in values):
        return "list"
    # A Decimal is described as a number or text. And pydantic takes "12.5" for any number.
    types = [option.get("type") for option in options]
    if types in (["number", "string"], ["number"], ["integer"]):
        return "decimal"
    if types == ["boolean"]:
        return "boolean"
    return next((option["format"] for option in options if "format" in option), "")
