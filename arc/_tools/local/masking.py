"""Showing part of a text without exposing a secret that crosses the part's edge."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from arc._core.errors import ToolError
from arc._tools.secrets import MASK, Masker, contains_mask

MARGIN = 20_000  # characters masked on each side of a part; more than any private key block
_MASK = re.compile(f"({MASK.pattern})")  # a group, so that splitting keeps the masks


class _Piece(NamedTuple):
    start: int
    end: int
    text: str
    is_mask: bool


class MaskedText:
    """Text that was masked whole, and is cut by its original positions.

    Every character it returns comes from the masker's output, so no cut can reveal more.
    """

    def __init__(self, text: str, masker: Masker) -> None:
        self._pieces = list(_align(text, masker.mask(text)))

    def between(self, start: int, end: int) -> str:
        parts = []
        first = bisect_right(self._pieces, start, key=lambda piece: piece.end)
        for index in range(first, len(self._pieces)):
            piece = self._pieces[index]
            if piece.start >= end:
                break
            inside = slice(max(start - piece.start, 0), end - piece.start)
            parts.append(piece.text if piece.is_mask else piece.text[inside])
        return "".join(parts)


def _align(text: str, masked: str) -> Iterator[_Piece]:
    first, *rest = _MASK.split(masked)
    position = len(first)
    yield _Piece(0, position, first, False)
    for index in range(0, len(rest), 2):
        mask, kept = rest[index : index + 2]
        is_last = index + 2 == len(rest)
        start = max(len(text) - len(kept) if is_last else text.find(kept, position + 1), position)
        yield _Piece(position, start, mask, True)
        position = start + len(kept)
        yield _Piece(start, position, kept, False)


def refuse_new_masks(given: str, current: str, name: str) -> None:
    """A mask stands for a secret, so writing one back would destroy that secret."""
    if contains_mask(given) and not set(_MASK.findall(given)) <= set(_MASK.findall(current)):
        raise ToolError(
            "Nothing was written: your text holds a mask, which stands for a secret and is not "
            f"in {name}. Edit around it: use Edit, and leave the mask out of old_text and new_text."
        )
