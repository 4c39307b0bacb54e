"""Footnotes, endnotes and comments: the label that ties each to where it stands."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from arc._tools.documents.package import Element, attribute
from arc._tools.documents.word.numbering import number_format
from arc._tools.documents.word.numerals import numeral
from arc._tools.documents.word.properties import child, integer, value
from arc._tools.documents.word.spans import Marks


class Footnotes:
    """Footnotes or endnotes. Word numbers them in the order of their references, not by id."""

    def __init__(self, kind: str, settings: Element | None) -> None:
        self.kind = kind
        self.labels: dict[str, str] = {}  # by id
        self.marks: dict[str, Marks] = {}  # the tracked change of each one's reference
        self._defaults = child(settings, f"{kind}Pr")
        self._count = 0
        self._uses: Counter[str] = Counter()
        self.begin_section(None)

    def begin_section(self, section: Element | None) -> None:
        own = child(section, f"{self.kind}Pr")
        usual = "decimal" if self.kind == "footnote" else "lowerRoman"
        self._form = number_format(own) or number_format(self._defaults) or usual
        self._start = integer(value(own, "numStart") or value(self._defaults, "numStart"), 1)
        if (value(own, "numRestart") or value(self._defaults, "numRestart")) == "eachSect":
            self._count = 0

    def reference(self, note: str, marks: Marks, custom_mark: str) -> str:
        if note not in self.labels:
            if marks.removed:
                label = f"removed {self.kind}"
            elif custom_mark:
                label = f"{self.kind} {custom_mark}"
            else:
                label = f"{self.kind} {numeral(self._start + self._count, self._form)}"
                self._count += 1
            self._uses[label] += 1
            if self._uses[label] > 1:
                label += f", {numeral(self._uses[label], 'ordinal')} use"
            self.labels[note] = label
            self.marks[note] = Marks(marks.added, marks.removed)
        return f"[{self.labels[note]}]"


@dataclass
class Comments:
    numbers: dict[str, int] = field(default_factory=dict)  # by id
    # The text that each is about, in pieces, with whether a tracked change removed the piece.
    _quotes: dict[str, list[tuple[str, bool]]] = field(default_factory=dict)
    _open: dict[str, list[tuple[str, bool]]] = field(default_factory=dict)

    def begin_range(self, start: Element) -> None:
        comment = attribute(start, "id")
        self._open[comment] = self._quotes[comment] = []

    def end_range(self, end: Element) -> None:
        self._open.pop(attribute(end, "id"), None)

    def quote(self, text: str, is_removed: bool = False) -> None:
        for pieces in self._open.values():
            pieces.append((text, is_removed))

    def quoted(self, comment: str) -> str:
        """What a comment is about. Removed text is marked: 30 changed to 45 is not 3045."""
        parts = []
        for is_removed, pieces in groupby(self._quotes.get(comment, ()), lambda piece: piece[1]):
            text = "".join(text for text, _ in pieces)
            parts.append(f"[deleted: {text}]" if is_removed else text)
        return "".join(parts)

    def label(self, comment: str) -> str:
        self._open.pop(comment, None)
        return f"comment {self.numbers.setdefault(comment, len(self.numbers) + 1)}"
