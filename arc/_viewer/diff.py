"""The lines that differ between two texts, in time that stays bounded."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, takewhile

from arc._core.text import clip
from arc._viewer.overview import Json

MAX_ROWS = 1_000
_LINE_CHARS = 1_000
_CONTEXT = 3
_MAX_COMPARED_PAIRS = 2_000_000  # matching takes time in proportion, or worse

# A sign (" ", "-", "+", or "…" for a gap), the line's number before and after, and its text.
Row = tuple[str, int | None, int | None, str]
_Change = tuple[int, int, int, int]  # these lines of the old text became those of the new


def diff(before: str, after: str) -> Json:
    old, new = before.splitlines(), after.splitlines()
    changes = _changes(old, new)
    rows = list(islice(_rows(old, new, changes), MAX_ROWS + 1))
    return {
        "rows": rows[:MAX_ROWS],
        "is_cut": len(rows) > MAX_ROWS,
        "removed": sum(end - start for start, end, _, _ in changes),
        "added": sum(end - start for _, _, start, end in changes),
    }


def _changes(old: Sequence[str], new: Sequence[str]) -> list[_Change]:
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    ours, theirs = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(ours) * len(theirs) > _MAX_COMPARED_PAIRS:
        return [(head, head + len(ours), head, head + len(theirs))]
    codes = SequenceMatcher(None, ours, theirs).get_opcodes()
    return [(head + a, head + b, head + c, head + d) for tag, a, b, c, d in codes if tag != "equal"]


def _common_start(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _rows(old: Sequence[str], new: Sequence[str], changes: Sequence[_Change]) -> Iterator[Row]:
    shown = 0  # so many lines of the old text are behind us
    for place, (start, end, new_start, new_end) in enumerate(changes):
        if start - _CONTEXT > shown:
            yield "…", None, None, ""
        for at in range(max(shown, start - _CONTEXT), start):
            yield " ", at + 1, at + 1 + new_start - start, clip(old[at], _LINE_CHARS)
        for at in range(start, end):
            yield "-", at + 1, None, clip(old[at], _LINE_CHARS)
        for at in range(new_start, new_end):
            yield "+", None, at + 1, clip(new[at], _LINE_CHARS)
        shown = min(end + _CONTEXT, changes[place + 1][0] if place + 1 < len(changes) else len(old))
        for at in range(end, shown):
            yield " ", at + 1, at + 1 + new_end - end, clip(old[at], _LINE_CHARS)
