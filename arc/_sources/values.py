"""Finds where each value of a typed answer came from."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from arc._core.leaves import ValuePath, leaves
from arc._core.records import ValueSource
from arc._core.transcript import FinishedCall
from arc._sources.characters import letters
from arc._sources.quotes import Quotes, is_miscopied, swapped, with_a_digit_changed
from arc._sources.search import Scalar, TextSearch, as_moment, as_number
from arc._sources.shown import ShownFile, shown_files, without_notes
from arc._tools.local.workspace import Workspace

_MOST_COMPARED = 200  # of a value's occurrences, by the words around each
_SHORTEST_IN_NAME = 3
_TELLING_DIGITS = 4  # a number with fewer is too like others to say where it came from
_NAME_WORD = re.compile(r"[A-Z]?[^\WA-Z\d_]{3,}|[A-Z]{3,}")
_JSON_KEY = re.compile(r'"[^"\n]{1,100}"\s*:')


class _Occurrence(NamedTuple):
    file: int
    start: int
    end: int


def find_sources(
    output: Any,
    quotes: Mapping[str, Any],
    calls: Sequence[FinishedCall],
    workspace: Workspace,
    table_row: str | None = None,
) -> dict[str, ValueSource]:
    """A source for each value of `output` that is not empty, by its dotted path. It blocks.

    `calls` are all that the thread was shown. `table_row` is a JSON object, and a value from one of
    its cells gets no path or place.
    """
    finder = _SourceFinder(shown_files(calls, workspace), table_row, Quotes(quotes, output))
    wanted = list(leaves(output))
    siblings: dict[ValuePath, dict[ValuePath, Scalar]] = {}
    for path, value in wanted:
        siblings.setdefault(path if path and path[-1].isdigit() else path[:-1], {})[path] = value
    sources: dict[ValuePath, ValueSource] = {}
    for parent, values in siblings.items():
        sources |= finder.sources_of(values, is_element=any(map(str.isdigit, parent)))
    return {".".join(path): sources[path] for path, _ in wanted}


class _SourceFinder:
    """Searches one thread's files for one answer's values."""

    def __init__(self, files: list[ShownFile], table_row: str | None, quotes: Quotes) -> None:
        self._cells = [str(v) for _, v in leaves(json.loads(table_row))] if table_row else []
        row = ShownFile("")
        if self._cells:
            row.add("\n\0\n".join(self._cells), 1, "", is_document=False)
        self._files = [row, *files] if self._cells else files
        self._searches = [TextSearch(file.text) for file in self._files]
        self._quotes = quotes
        self._occurrences: dict[tuple[bool, Scalar], list[_Occurrence]] = {}
        self._passages: dict[str, list[_Occurrence]] = {}
        self._last_element = _Occurrence(0, -1, -1)

    def sources_of(
        self, values: dict[ValuePath, Scalar], is_element: bool
    ) -> dict[ValuePath, ValueSource]:
        """For the values of one object. The rarest goes first, and shows where the rest are."""
        found = {path: self._find(value) for path, value in values.items()}
        sources: dict[ValuePath, ValueSource] = {}
        anchor: _Occurrence | None = None
        certain: _Occurrence | None = None
        for path in sorted(values, key=lambda p: (len(found[p]), -len(str(values[p])))):
            if not found[path]:
                continue
            chosen = self._choose(path, found[path], anchor, is_element)
            sources[path] = self._source("found", chosen)
            if is_element and not anchor:
                anchor = self._last_element = chosen
                is_telling = len(letters(str(values[path]))) > _TELLING_DIGITS
                certain = chosen if is_telling and len(found[path]) == 1 else None
        for path, value in values.items():
            if path not in sources:
                sources[path] = (
                    self._in_a_name(value)
                    or self._quoted(path, value)
                    or self._in_a_picture(value, certain)
                    or ValueSource(status="unverified")
                )
        return sources

    def _find(self, value: Scalar) -> list[_Occurrence]:
        if isinstance(value, bool):
            return []
        if (key := (isinstance(value, str), value)) not in self._occurrences:
            self._occurrences[key] = [
                _Occurrence(index, *span)
                for index, search in enumerate(self._searches)
                for span in search.value(value)
            ]
        return self._occurrences[key]

    def _choose(
        self,
        path: ValuePath,
        found: list[_Occurrence],
        anchor: _Occurrence | None,
        is_element: bool,
    ) -> _Occurrence:
        """The one in the model's passage, else by its siblings, else by the field's name."""
        if len(found) == 1:
            return found[0]
        for passage in self._quotes.of(path):
            if inside := [
                each
                for file, start, end in self._find_passage(passage)
                for each in found[
                    bisect_left(found, (file, start)) : bisect_left(found, (file, end))
                ]
            ]:
                found = inside
                break
        if anchor:
            index = bisect_left(found, anchor)
            near = found[max(index - 2, 0) : index + 3]
            return min(near, key=lambda each: self._distance(anchor, each))
        if is_element:  # a list mostly keeps the document's order
            last = self._last_element
            return found[bisect_left(found, (last.file, last.start + 1)) % len(found)]
        words = [letters(word) for word in _NAME_WORD.findall(" ".join(path))]
        return max(found[:_MOST_COMPARED], key=lambda each: self._label_score(words, each))

    def _distance(self, anchor: _Occurrence, other: _Occurrence) -> tuple[bool, int, bool, int]:
        if anchor.file != other.file:
            return True, 0, False, 0
        file = self._files[anchor.file]
        lines = abs(file.line_at(anchor.start) - file.line_at(other.start))
        is_inside = anchor.start <= other.start < anchor.end
        return False, lines, is_inside, abs(anchor.start - other.start)

    def _label_score(self, words: list[str], at: _Occurrence) -> int:
        """How much of the field's name stands before the value or, for less, in the line above."""
        lines = self._files[at.file].text[max(at.start - 300, 0) : at.start].split("\n")
        own, above = letters(lines[-1]), letters("".join(lines[-2:-1]))
        return sum(2 if word in own else word in above for word in words)

    def _find_passage(self, passage: str) -> list[_Occurrence]:
        """Its parts, in the first file that has them all."""
        if passage not in self._passages:
            self._passages[passage] = next(self._files_with(passage), [])
        return self._passages[passage]

    def _files_with(self, passage: str) -> Iterator[list[_Occurrence]]:
        for index, (file, search) in enumerate(zip(self._files, self._searches, strict=True)):
            # A model copies what it was shown: Arc's notes too, and a row's keys.
            bare = without_notes(f"\n{passage}") if file.path else _JSON_KEY.sub("…", passage)
            is_cell = not file.path and letters(bare) in map(letters, self._cells)
            if spans := search.passage(bare, is_cell) or search.passage(passage):
                yield [_Occurrence(index, *span) for span in spans]

    def _quoted(self, path: ValuePath, value: Scalar) -> ValueSource | None:
        for passage in self._quotes.of(path):
            parts = self._find_passage(passage)
            if parts and (isinstance(value, bool) or not is_miscopied(value, passage)):
                return self._source("quoted", *parts)
        return None

    def _in_a_name(self, value: Scalar) -> ValueSource | None:
        if isinstance(value, bool) or len(str(value).removesuffix(".0")) < _SHORTEST_IN_NAME:
            return None
        for path, search in self._names:
            if value == path or search.value(value):
                name = PurePosixPath(path).name
                return ValueSource(status="found", path=path, place="file name", passage=name)
        return None

    def _in_a_picture(self, value: Scalar, sibling: _Occurrence | None) -> ValueSource | None:
        """A picture that it may be from, unless the signs are that it was misread from text."""
        file = next((file for file in self._files if file.has_pictures), None)
        if sibling and self._is_pictured(sibling):
            file = self._files[sibling.file]
        elif sibling:
            return None  # its list element stands on a page that is all text
        if not file or not all(map(self._is_pictured, self._near_misses(value))):
            return None
        pages = ", ".join(map(str, sorted(file.pictured_pages)))
        place = pages and f"page{'s' * (len(file.pictured_pages) > 1)} {pages}"
        if sibling and pages:
            place = file.place_at(sibling.start)
        return ValueSource(status="image", path=file.path, place=place)

    def _near_misses(self, value: Scalar) -> Iterator[_Occurrence]:
        if isinstance(value, bool):
            return
        moment, number = as_moment(value), as_number(value)
        for index, search in enumerate(self._searches):
            if moment and (other := swapped(moment.date())):
                yield from (_Occurrence(index, *span) for span in search.day(other))
            elif number and len(number.normalize().as_tuple().digits) >= _TELLING_DIGITS:
                for each in with_a_digit_changed(number):
                    yield from (_Occurrence(index, *span) for span in search.number(each))

    def _is_pictured(self, at: _Occurrence) -> bool:
        file = self._files[at.file]
        page = re.fullmatch(r"(?:page|slide) (\d+)", file.place_at(at.start))
        return int(page[1]) in file.pictured_pages if page else file.has_pictures

    def _source(self, status: Literal["found", "quoted"], *parts: _Occurrence) -> ValueSource:
        file = self._files[parts[0].file]
        passage = file.passage_at([(part.start, part.end) for part in parts])
        place = file.path and file.place_at(parts[0].start)
        return ValueSource(status=status, path=file.path, place=place, passage=passage)

    @cached_property
    def _names(self) -> list[tuple[str, TextSearch]]:
        paths = [file.path for file in self._files if file.path]
        return [(path, TextSearch(PurePosixPath(path).name.replace("_", "  "))) for path in paths]
