"""Finds where each value of a typed answer came from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arc._core.records import ValueSource
from arc._core.transcript import FinishedCall
from arc._sources.shown import shown_files
from arc._tools.local.workspace import Workspace


def find_sources(
    output: Any,
    quotes: Mapping[str, Any],
    calls: Sequence[FinishedCall],
    workspace: Workspace,
    table_row: str | None = None,
) -> dict[str, ValueSource]:
    """A source for each value of `output` that is not empty, by its dotted path."""
    files = shown_files(calls, workspace)
    pictured = [ValueSource(status="image", path=f.path) for f in files if f.has_pictures]

    def find(text: Any, status: Any) -> ValueSource | None:
        pattern = re.compile(rf"(?<!\w){re.escape(str(text))}(?!\w)", re.IGNORECASE)
        if table_row and pattern.search(table_row):
            return ValueSource(status=status, passage=str(text))
        for file in files:
            if match := pattern.search(file.text):
                place, passage = file.place_at(match.start()), file.passage_at(*match.span())
                return ValueSource(status=status, path=file.path, place=place, passage=passage)
        return None

    return {
        path: (None if isinstance(value, bool) else find(value, "found"))
        or (find(quotes[path], "quoted") if quotes.get(path) else None)
        or next(iter(pictured), ValueSource(status="unverified"))
        for path, value in _leaves(output, ())
    }


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, str(key)))
    elif value is not None and str(value).strip():
        yield ".".join(path), value
