"""What a turn's calls showed a model, and which numbers in that the model had typed itself."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from arc._core.records import Figure
from arc._core.transcript import FinishedCall, Turn
from arc._sources.figures_search import SourceText
from arc._sources.figures_written import LONG, WrittenFigure, sizes_of, typed_in
from arc._sources.numbers import NumberInText
from arc._sources.shown import shown_files
from arc._tools.local.workspace import Workspace

NOTE = "a recalled note"
RUNS_CODE = ("Bash", "Python")
WRITES_TEXT = ("Write", "Edit", "WriteSandbox")
_SHOWS_DATA = (*RUNS_CODE, "Read", "Grep", "ReadSandbox", "WebFetch", "WebSearch")
_GIVES = {"AskUser": "the user's answer", "Recall": NOTE}
_GIVEN_SECTIONS = {"<recalled_notes>": NOTE, "<instruction_files>": "instructions"}
_EXIT = re.compile(r"^\[(?:exit code -?\d+|The command timed out .*)\]$", re.MULTILINE)
_FOOTNOTE = re.compile(r"\[(?![-\d'\"({\[])[^\n]*[A-Za-z] [A-Za-z\d(][^\n]*\]")
_CUT = re.compile(r"\[Cut here: .*\]")
_FRAME = re.compile(r'File "[^"\n]*", line \d+|Cell In ?\[\d+\], line \d+')


class TypedCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    at: float


@dataclass
class TypedNumbers:
    """The numbers that these calls could have printed or saved without computing them."""

    calls: Sequence[TypedCall]

    def has(self, number: NumberInText, by: float = float("inf")) -> bool:
        """Whether it had been typed by this time, perhaps with more digits."""
        is_small_count = number.precision == 1 and abs(number.value) < 100 and not number.is_percent
        reach = 0 if is_small_count else number.precision / 2
        for size, scale in zip(sizes_of(number), (1, 100), strict=False):
            low = bisect_left(self._typed, (size - reach / Decimal(scale), 0.0))
            high = bisect_right(self._typed, (size + reach / Decimal(scale), by))
            if any(self._typed[each][1] <= by for each in range(low, high)):
                return True
        return False

    @cached_property
    def _typed(self) -> list[tuple[Decimal, float]]:
        """Each size with its time, in order."""
        return sorted(
            {
                (size, call.at)
                for call in self.calls
                for figure in filter(_may_be_passed_on, typed_in(call.tool, call.arguments))
                for reading in figure.readings
                for size in sizes_of(reading)
            }
        )


def _may_be_passed_on(figure: WrittenFigure) -> bool:
    if figure.role == "value":  # but a counter starts at 0 or 1
        return figure.text not in ("0", "1")
    is_long = figure.digits >= LONG - 1 and not figure.is_ordinary
    return figure.role == "text" or (figure.role == "setting" and is_long)


def typed_calls(calls: Sequence[FinishedCall], builtin: Container[str]) -> list[TypedCall]:
    return [
        TypedCall(call["name"], call["input"], result.at)
        for call, result in calls
        if call["name"] in RUNS_CODE + WRITES_TEXT or call["name"] not in builtin
    ]


def outputs_of(
    turn: Turn,
    episode_id: str | None,
    builtin: Container[str],
    workspace: Workspace,
    typed: TypedNumbers,
    written: Container[str],
) -> Iterator[SourceText]:
    """`written` are the files that may hold what was `typed`."""
    prepared = [each for each in turn.prepared if each[0]["purpose"] != "check"]
    for call, result in (*prepared, *turn.calls):
        tool, read = call["name"], result.evidence.read if result.evidence else []
        has_run = tool in RUNS_CODE and result.exit_code is not None
        if (tool in builtin and tool not in _SHOWS_DATA) or (result.is_error and not has_run):
            continue
        origin = Figure(
            text="", status="observed", episode_id=episode_id, call_id=call["id"], tool=tool
        )
        details: dict[str, Any] = {"at": result.at, "is_echo": partial(typed.has, by=result.at)}
        if tool in builtin and (tool == "Grep" or (tool == "Read" and read)):
            if not any(path in written for path in read):
                del details["is_echo"]
            load = partial(shown_files, [(call, result)], workspace)
            yield SourceText(origin, result.text, load, **details)
        else:
            text = _without_notes(result.text, has_footer=tool in builtin)
            yield SourceText.of(origin, text, **details)


def _without_notes(text: str, has_footer: bool) -> str:
    """A tool's own output. Its lines keep their numbers."""
    if has_footer:
        if exits := list(_EXIT.finditer(text, max(len(text) - 4_000, 0))):
            text = text[: exits[-1].start()]
        while not exits and _FOOTNOTE.fullmatch(text, text.rfind("\n") + 1):
            text = text.rpartition("\n")[0]
    if "Traceback" in text:
        text = _FRAME.sub("", text)
    return _CUT.sub("", text)


def given_text(text: str, by: str) -> SourceText:
    return SourceText.of(Figure(text="", status="given", place=by), text)


def given_in(turn: Turn, builtin: Container[str]) -> Iterator[SourceText]:
    """The notes, instructions and answers that a turn was given."""
    for block in turn.opening[:-1]:
        for tag, name in _GIVEN_SECTIONS.items():
            if (text := block.get("text", "")).startswith(tag):
                yield given_text(text, name)
    for call, result in turn.calls:
        if call["name"] in _GIVES and call["name"] in builtin and not result.is_error:
            yield given_text(result.text, _GIVES[call["name"]])
