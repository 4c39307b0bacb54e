"""Changing the texts inside a JSON value."""

from collections.abc import Callable
from typing import Any


def map_texts(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_texts(item, change, keys=keys) for item in value]
    if isinstance(value, dict):
        return {
            change(name) if keys else name: map_texts(item, change, keys=keys)
            for name, item in value.items()
        }
    return value
