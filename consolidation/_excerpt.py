"""Cutting a long text down to the lines that bear on a query."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from arc.consolidation._wording import terms

_CUT = "  [cut: other lines]"


def excerpt(lines: Sequence[str], wanted: frozenset[str], room: int) -> list[str]:
    """Lines in their order, within `room` characters when each is followed by a line break."""
    if sum(len(line) + 1 for line in lines) <= room:
        return list(lines)
    room -= len(_CUT) + 1
    matches = [terms(line) & wanted for line in lines]
    spread = Counter(term for match in matches for term in match)
    scores = [sum(1 / spread[term] for term in match) for match in matches]
    ranked = sorted(range(len(lines)), key=lambda position: -scores[position])
    kept: dict[int, str] = {}
    for position in [position for position in ranked if scores[position]] or ranked:
        line = lines[position]
        if len(line) >= room:
            if kept:
                continue
            line = _around_the_match(line, matches[position], room - 1)
        kept[position] = line
        room -= len(line) + 1
    chosen = [kept[position] for position in sorted(kept)]
    return chosen if len(chosen) == len(lines) else [*chosen, _CUT]


def _around_the_match(line: str, wanted: frozenset[str], room: int) -> str:
    """A stretch of whole words, as half a figure would read as another figure."""
    words = line.split()
    matches = [terms(word) & wanted for word in words]
    spread = Counter(term for match in matches for term in match)
    rarest = max(range(len(words)), key=lambda at: sum(1 / spread[term] for term in matches[at]))
    offsets = [0, *accumulate(len(word) + 1 for word in words)]
    start = next(at for at in range(rarest + 1) if offsets[rarest] - offsets[at] <= room // 3)
    text = ("  … " if start else "  ") + " ".join(words[start:])
    if len(text) <= room:
        return text
    cut = text[: room - 1]
    whole = cut.rpartition(" ")[0]
    return f"{whole} …" if whole.strip(" …") else f"{cut}…"
