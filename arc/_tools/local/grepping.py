"""Finding the lines of a streamed text that match a regular expression, in bounded time."""

import math
from collections.abc import Iterator

import regex

from arc._core.errors import ToolError
from arc._tools.local.globbing import MAX_PATTERN, Deadline
from arc._tools.local.masking import MARGIN, MaskedText
from arc._tools.secrets import Masker

_SHOWN_CHARS = 300
_LONGEST_LINE = 16_000_000  # a longer one is searched in parts
_MAX_UNROLLED = 1_000_000
# Such a pattern cannot look past a line's end, so one search can rule out a whole block.
_STAYS_ON_LINE = regex.compile(r"""(?:\(\?i\))?(?:[\w |.,:;'"=/@#<>*+^$-]|\\[dwb.()])*""")
_COUNT = regex.compile(r"\{(\d+)")
_GROUP_COUNT = regex.compile(r"\)(?:\{(\d+)|\+)")


class LineSearch:
    def __init__(self, pattern: str, masker: Masker, deadline: Deadline) -> None:
        self._pattern = _compile(pattern)
        self._can_skip_blocks = bool(_STAYS_ON_LINE.fullmatch(pattern))
        self._masker = masker
        self._deadline = deadline

    def matches(self, chunks: Iterator[str]) -> Iterator[tuple[int, str]]:
        """Each matching line's number, and its masked text around the match."""
        number = 1
        for before, block, after in _blocks(chunks):
            if not self._can_skip_blocks or self._search(block):
                yield from self._matches_in(before, block, after, number)
            number += block.count("\n")

    def _matches_in(
        self, before: str, block: str, after: str, first: int
    ) -> Iterator[tuple[int, str]]:
        masked, position = None, len(before)
        for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
            if match := self._search(line):
                masked = masked or MaskedText(before + block + after, self._masker)
                start = max(min(match.start() - _SHOWN_CHARS // 3, len(line) - _SHOWN_CHARS), 0)
                end = min(start + _SHOWN_CHARS, len(line))
                text = masked.between(position + start, position + end)
                opening = f"[from column {start + 1}] …" if start else ""
                yield number, opening + text + ("…" if end < len(line) else "")
            position += len(line) + 1

    def _search(self, text: str) -> "regex.Match[str] | None":
        return self._pattern.search(text, timeout=self._deadline.remaining(), concurrent=True)


def _blocks(chunks: Iterator[str]) -> Iterator[tuple[str, str, str]]:
    """Runs of whole lines, each between the margins that masking needs."""
    before = held = ""
    for chunk in chunks:
        held += chunk
        usable = max(len(held) - MARGIN, 0)
        cut = held.rfind("\n", 0, usable) + 1 or (usable if usable > _LONGEST_LINE else 0)
        if cut:
            block, held = held[:cut], held[cut:]
            yield before, block, held[:MARGIN]
            before = (before + block[-MARGIN:])[-MARGIN:]
    if held:
        yield before, held, ""


def _compile(pattern: str) -> "regex.Pattern[str]":
    # Compiling has no timeout, and it copies a repeated part once for each required repeat.
    if len(pattern) > MAX_PATTERN or len(pattern) * _most_copies(pattern) > _MAX_UNROLLED:
        raise ToolError("The pattern is too large. Shorten it, or use smaller {counts}.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(
            f"The pattern is not a valid regular expression: {error}. "
            "Put a backslash before special characters to match them literally."
        ) from None


def _most_copies(pattern: str) -> int:
    """An upper bound, which takes every repeated group to be nested in the others."""
    if regex.search(r"\(\?[a-zA-Z01]*x", pattern):  # comments can part a group from its count
        counts = _COUNT.findall(regex.sub(r"\s", "", pattern))
        return math.prod(int(count) + 1 for count in counts) << pattern.count("+")
    groups = math.prod(int(count or 1) + 1 for count in _GROUP_COUNT.findall(pattern))
    return groups * max(map(int, regex.findall(r"(?<!(?<!\\)\))\{(\d+)", pattern)), default=1)
