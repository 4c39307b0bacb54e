"""The single values within a JSON value."""

from collections.abc import Iterator
from typing import Any

ValuePath = tuple[str, ...]  # joined with dots, it is the key of the value's source


def leaves(value: Any, path: ValuePath = ()) -> Iterator[tuple[ValuePath, Any]]:
    """Each text, number and truth value, in order. Nulls and blank texts are left out."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, str(key)))
    elif value is not None and str(value).strip():
        yield path, value


def leaves_by_key(value: Any) -> dict[str, Any]:
    """The same, by the key that each one's source has."""
    return {".".join(path): leaf for path, leaf in leaves(value)}
