"""Finds words in a text, whatever their case, accents, spacing and punctuation."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from arc._core.evidence import Span
from arc._sources.characters import LETTERS, is_unspaced, letters, letters_by_line, narrow
from arc._sources.shown import BREAK

_ACCENTS = "".join(map(chr, range(0x300, 0x370)))
_CELL = re.compile(r"[^\s|]++(?: [^\s|]++)*+")
_TOKEN = re.compile(r"\S+")
_LONG_LINE = 400  # characters; such a line is indexed in pieces
_PIECE = re.compile(rf"[^\n]{{1,{_LONG_LINE}}}\n?|\n")
# What changes the meaning of the same letters: a fraction's mark, a minus, and signs as in C++.
_MEANINGFUL = re.compile(
    r"(?<![\d.,])\d++(?P<point>[.,])(?=\d++(?![.,]\d))|(?<![^\s(])(?P<minus>[-\u2212])(?=\d)"
    r"|(?<=[A-Za-z])(?P<sign>\+\+?|#|(?<!\w\w)-)(?![\w+]|\s*\n)"
)
_DIGITS_BEFORE = re.compile(r"\d[-.,/:']\Z")
_MINUS_BEFORE = re.compile(r"(?<![^\s(])[-\u2212]\Z")
_DIGITS_AFTER = re.compile(r"[-.,/:']\d")
_DIGITS_APART = re.compile(r"\d(?:\s*\|\s*|[ \t]{2,}+)\d")
_GROUPS = re.compile(r"(?:[A-Z\d]{2,4} ){2,}+\d{2,4}")
_NEXT_GROUP = re.compile(r" \d{1,4}(?![\d.,/:-])")


class Phrases:
    """A text's letters and digits, run together so that one `str.find` tries every spelling."""

    def __init__(self, text: str) -> None:
        self.text = text
        lines = text.split("\n")
        if max(map(len, lines)) <= _LONG_LINE:
            lengths, lines = [len(line) + 1 for line in lines], letters_by_line(text)
        else:
            pieces = _PIECE.findall(text)
            lengths, lines = list(map(len, pieces)), list(map(letters, pieces))
        self._letters = "".join(lines)
        self._starts = [0, *accumulate(lengths)]
        self._letter_starts = [0, *accumulate(map(len, lines))]
        self._positions: dict[int, list[int]] = {}

    def find(self, phrase: str) -> list[Span]:
        """Where the phrase stands as whole words, also if it wraps inside a table's column."""
        phrase = narrow(phrase).replace(BREAK, "").strip()
        if not letters(phrase):
            marks = re.finditer(re.escape(phrase), self.text) if phrase else ()
            return [match.span() for match in marks]
        spans = list(self._whole(phrase))
        if spans or len(phrase.split()) < 2 or not self._has_words_of(phrase):
            return spans
        columns, starts, origins = self._columns

        def origin(position: int) -> int:
            cell = bisect_right(starts, position) - 1
            return origins[cell] + position - starts[cell]

        return sorted((origin(a), origin(b - 1) + 1) for a, b in columns._whole(phrase))

    def lines_with(self, wanted: str) -> Iterator[Span]:
        """The whole lines whose letters and digits include these."""
        at = self._letters.find(wanted)
        while 0 <= at < len(self._letters):
            piece = bisect_right(self._letter_starts, at) - 1
            start = self.text.rfind("\n", 0, self._starts[piece]) + 1
            end = self.text.find("\n", self._starts[piece]) % (len(self.text) + 1)
            yield start, end
            following = min(bisect_right(self._starts, end), len(self._starts) - 1)
            at = self._letters.find(wanted, self._letter_starts[following])

    def _has_words_of(self, phrase: str) -> bool:
        return all(letters(word) in self._letters for word in phrase.split()[:8])

    def _whole(self, phrase: str) -> Iterator[Span]:
        wanted, marks = letters(phrase), _meaningful_marks(phrase)
        at = self._letters.find(wanted)
        while at >= 0:
            start, end = self._position(at), self._position(at + len(wanted) - 1) + 1
            is_match = self._is_whole(start, end) and self._means(phrase, marks, start, end)
            if is_match:
                yield start, end
            at = self._letters.find(wanted, at + (len(wanted) if is_match else 1))

    def _position(self, at: int) -> int:
        """Where one of the letters stands in the text."""
        piece = bisect_right(self._letter_starts, at) - 1
        if piece not in self._positions:
            tokens = _TOKEN.finditer(self.text, self._starts[piece], self._starts[piece + 1])
            self._positions[piece] = [
                position
                for token in tokens
                for position, character in enumerate(token[0], token.start())
                for _ in LETTERS[ord(character)]
            ]
        return self._positions[piece][at - self._letter_starts[piece]]

    def _is_whole(self, start: int, end: int) -> bool:
        text = self.text
        if _are_one_word(text[start - 1 : start], text[start]):
            return False
        if _are_one_word(text[end - 1], text[end : end + 3].lstrip(_ACCENTS)[:1]):
            return False
        if text[start].isdigit() and _DIGITS_BEFORE.search(text, max(start - 2, 0), start):
            return False
        return not (text[end - 1].isdigit() and _DIGITS_AFTER.match(text, end))

    def _means(self, phrase: str, marks: list[tuple[int, str]], start: int, end: int) -> bool:
        """Whether the same letters, as they are written here, say what the phrase does."""
        text, found = self.text, self.text[start:end]
        if len(phrase) <= 3 and phrase.isupper() and not found.isupper():
            return False  # "US" is not "us"
        if " " not in phrase and _DIGITS_APART.search(found):
            return False
        if _GROUPS.fullmatch(found) and _NEXT_GROUP.match(text, end):
            return False  # the start of a longer id in groups
        lead = bool(_MINUS_BEFORE.search(text, max(start - 1, 0), start))
        tail = re.split(r"(?=[^-+#\w])", text[end : end + 3])[0]
        here = _meaningful_marks(text[start - lead : end] + tail.replace("-", "-" * (tail == "-")))
        return here == marks

    @cached_property
    def _columns(self) -> tuple["Phrases", list[int], list[int]]:
        """The text with each cell under the one above it; where each starts there, and here."""
        columns: list[list[re.Match[str]]] = []
        above: list[tuple[int, int, list[re.Match[str]]]] = []
        offset = 0
        for line in self.text.split("\n"):
            row, index = [], 0
            for cell in _CELL.finditer(self.text, offset, offset + len(line)):
                left, right = cell.start() - offset, cell.end() - offset
                while index < len(above) and above[index][1] <= left:
                    index += 1
                if index < len(above) and above[index][0] < right:
                    column, index = above[index][2], index + 1
                else:
                    columns.append(column := [])
                column.append(cell)
                row.append((left, right, column))
            above, offset = row, offset + len(line) + 1
        parts = [
            (cell[0] + ("\n" if cell is not column[-1] else f"\n{BREAK}\n"), cell.start())
            for column in columns
            if len(column) > 1
            for cell in column
        ]
        starts = [0, *accumulate(len(text) for text, _ in parts)]
        return Phrases("".join(text for text, _ in parts)), starts, [start for _, start in parts]


def _are_one_word(left: str, right: str) -> bool:
    if not ((left.isalnum() or (left and left in _ACCENTS)) and right.isalnum()):
        return False
    return not (is_unspaced(left) or is_unspaced(right))


def _meaningful_marks(text: str) -> list[tuple[int, str]]:
    """Each mark that changes the meaning, and how many letters come before it."""
    marks, count, previous = [], 0, 0
    for match in _MEANINGFUL.finditer(text):
        kind = match.lastgroup or ""
        count += len(letters(text[previous : match.start(kind)]))
        previous = match.start(kind)
        marks.append((count, match["sign"] or kind))
    return marks
