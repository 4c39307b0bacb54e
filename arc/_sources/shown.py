"""The text and pictures of files that a thread was shown, taken from its Read and Grep results.

Those have passed the hooks and masking, so no file is opened here.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from arc._core.entries import ToolResultEntry
from arc._core.errors import ToolError
from arc._core.evidence import Span
from arc._core.transcript import FinishedCall
from arc._tools.documents.kinds import named_kind
from arc._tools.local.reading import TextPosition
from arc._tools.local.workspace import Workspace

BREAK = "\0"  # stands between texts that do not follow each other, so that no match spans them
_PASSAGE_CHARS = 200

_OPENING_NOTE = re.compile(
    r"\[(?:The content does not match|Read as |This starts in |Its scanned pages|The images? "
    r"(?:is|are) of page|The file is empty|[A-Z0-9]+ image, \d+x\d+|.* has \d+ pages?\. The image)"
    r".*\](?:\n|\Z)"
)
_FOOTER = re.compile(r"\n\[(?:Lines|Part of line) (\d+).*Continue with offset=.*\]\Z")
_PICTURED = re.compile(r"The images? (?:is|are) of pages? (\d+(?:[-,]\d+)*)")
_STARTS_IN = re.compile(r"\[This starts in (.*)\.\]")
_ANY_NOTE = re.compile(r"\[(?:masked secret |from column |[\d,]+ characters )[^\]\n]{0,200}\]")
_MARKER = re.compile(
    r"\n--- (?:(Page|Slide|Part) (\d+) of \d+.*|Sheet \d+ of \d+: (.*?)(?: \(hidden\))?"
    r"|(?:Table|View)\b.*(?:rows?|not counted)"
    r"|(?:End of a|A)ttached message|Headers|Footers|Footnotes|Endnotes|Comments) ---(?=\n|\Z)"
)
_HEADING = re.compile(r"\n#{1,6} (.+)")
_ROW_NUMBER = re.compile(r"\n\d+ (?:\(hidden\) )?(?=\|)|\nAt [A-Z]+\d+: ")
# A note that is all Arc's, or else the label of one that holds the document's own words.
_DOCUMENT_NOTE = re.compile(
    r"""\[(?:
        [^\[\]\n]{0,200}See\ it\ with\ pages="\d+"\.\]
      | (?:Scanned\ page|This\ (?:page|document)\ |The\ (?:document|slide|sheet|database)\ |Cut\ at
          |Blank\ page|No\ mail\ headers|These\ notes|Only\ in\ the\ plain|Chart,|Equation,
          |spans\ \d|merged\ with\ row|column\ [A-Z]|cells\ |page\ number|number\ of\ pages
          |table\ of\ contents,|Picture\ or|Stopped\ )[^\]\n]{0,400}\]
      | (?:Picture|Diagram|Chart|Control|Ink\ drawing|Linked\ data|Unknown\ symbol|unreadable|merged
          |empty\ field|automatic\ number|text\ missing|pages?|date|time|file|sheet)\]
      | (?:Picture|Drawing|Shape|Text\ box|Table|Link|Object|Formula|Axes|Labels|Connector|Watermark
          |WordArt|Rotated\ text|Off\ the\ slide|From\ the\ layout|Shown\ in\ the\ message|hidden
          |Chart(?:\ text|\ \([^)\n]{0,40}\))?|Printed\ \w+|Comment|struck\ out|placeholder
          |highlighted|inner\ row|inserted|deleted)(?::|\ by(?=\ ))
      | (?:comment|footnote|endnote)\ \d+(?:\]|(?=,|\ by\ ))
    )
    | ,\ replying\ to\ comment\ \d+""",
    re.VERBOSE,
)
_QUOTED_OR_COMMA = re.compile(r'("[^"]*")|,')
_QUOTED = re.compile(r'"[^"]*"')
_GREP_LINE = re.compile(r"([:-])(\d+)\1")
_GREP_PLACE = re.compile(r"\[((?:page|slide|part) \d+|(?:sheet|section|table|view|mail).*?)\] ")


class _Run(NamedTuple):
    """Lines that follow each other in one place."""

    start: int
    line: int
    place: str


@dataclass
class ShownFile:
    """What was shown of one file. `text` is `raw` with Arc's own words blanked."""

    path: str
    raw: str = ""
    text: str = ""
    has_pictures: bool = False
    pictured_pages: set[int] = field(default_factory=set)
    _runs: list[_Run] = field(default_factory=list)

    def add(self, raw: str, line: int, place: str, is_document: bool) -> None:
        """Append text that starts at this line of the file."""
        start, raw = len(self.raw), f"\n{raw}"
        self._runs.append(_Run(start + 1, line, place))
        if is_document:
            previous = 1
            for position, name in _places(raw, place):
                line, previous = line + raw.count("\n", previous, position), position
                self._runs.append(_Run(start + position, line, name))
        text = without_notes(raw) if is_document else _ANY_NOTE.sub(_blank, raw)
        if not is_document and _is_comma_separated(self.path, raw):
            text = _QUOTED_OR_COMMA.sub(lambda m: m[1] or "|", text)
        self.raw += f"{raw}\n{BREAK}"
        self.text += f"{text}\n{BREAK}"

    def place_at(self, position: int) -> str:
        run = self._runs[bisect_right(self._runs, position, key=lambda run: run.start) - 1]
        if run.place:
            return run.place
        return f"line {run.line + self.line_at(position) - self.line_at(run.start)}"

    def line_at(self, position: int) -> int:
        """Which of the lines that were shown holds a position."""
        return bisect_left(self._line_ends, position)

    def passage_at(self, spans: Sequence[Span]) -> str:
        """The words of these spans and around them on their lines, with single spaces."""
        start, end, reach = spans[0][0], spans[-1][1], 4 * _PASSAGE_CHARS
        words = " … ".join(self.raw[a:b] for a, b in spans)
        before = self.raw[max(start - reach, 0) : start].rpartition("\n")[2]
        after = self.raw[end : end + reach].partition("\n")[0]
        before, match, after = (re.sub(r"[\s\0]+", " ", part) for part in (before, words, after))
        if (room := _PASSAGE_CHARS - len(match)) < 2:
            return match if room >= 0 else match[: _PASSAGE_CHARS - 1] + "…"
        if len(before) > (most := max(room * 2 // 3, room - len(after))):
            before = "…" + before[len(before) - most + 1 :]
        if len(after) > (most := room - len(before)):
            after = after[: most - 1] + "…"
        return (before + match + after).strip()

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.raw)]


def shown_files(calls: Sequence[FinishedCall], workspace: Workspace) -> list[ShownFile]:
    """In the order first seen, without those that the thread wrote or changed."""
    files: dict[str, ShownFile] = {}
    written = {path for _, result in calls if result.evidence for path in result.evidence.modified}
    for call, result in calls:
        # Kept output, a skill's file and a change that waits in a sandbox leave no evidence.
        if result.is_error or not (result.evidence and result.evidence.read):
            continue
        if call["name"] == "Read":
            path = result.evidence.read[0]
            _add_read(files.setdefault(path, ShownFile(path)), call["input"].get("offset"), result)
        elif call["name"] == "Grep":
            paths = {workspace.shown(path): path for path in result.evidence.read}
            for path, line, place, lines in _grep_runs(result.text, paths):
                file = files.setdefault(path, ShownFile(path))
                file.add("\n".join(lines), line, place, bool(place) or _is_document(path))
    return [file for path, file in files.items() if path not in written]


def without_notes(text: str) -> str:
    """A document's text with spaces for what Arc added. It must start with a line break."""
    for notes in (_MARKER, _ROW_NUMBER, _DOCUMENT_NOTE, _ANY_NOTE):
        text = notes.sub(_blank, text)
    return text.replace("<br>", "    ")


def _blank(match: re.Match[str]) -> str:
    return ("\n" if match[0][0] == "\n" else " ") + " " * (len(match[0]) - 1)


def _add_read(file: ShownFile, offset: object, result: ToolResultEntry) -> None:
    text, start = result.text, 0
    while note := _OPENING_NOTE.match(text, start):
        start = note.end()
    notes, text = text[:start], text[start:]
    if not isinstance(result.content, str) and any(b["type"] == "image" for b in result.content):
        file.has_pictures = True
        for run in pages[1].split(",") if (pages := _PICTURED.search(notes)) else ():
            first, _, last = run.partition("-")
            file.pictured_pages.update(range(int(first), int(last or first) + 1))
    if footer := _FOOTER.search(text, max(len(text) - 200, 0)):
        text, offset = text[: footer.start()], footer[1]
    try:
        line = TextPosition.parse(str(offset)).line
    except ToolError:
        line = 1
    place = found[1] if (found := _STARTS_IN.search(notes)) else ""
    is_plain = "it is plain text" in notes
    is_document = place or _is_document(file.path) or _MARKER.match(f"\n{text[:300]}")
    file.add(text, line, place, bool(is_document) and not is_plain)


def _is_document(path: str) -> bool:
    return bool(named_kind(path)) or path.lower().endswith((".eml", ".msg", ".rtf"))


def _places(text: str, first: str) -> list[tuple[int, str]]:
    """Where each page, slide or sheet begins or, in a document with none, each heading."""
    places = [
        (match.start() + 1, f"{match[1].lower()} {match[2]}" if match[1] else f"sheet {match[3]}")
        for match in _MARKER.finditer(text)
        if match[1] or match[3]
    ]
    if places or first.startswith(("page", "slide", "sheet")):
        return places
    return [(match.start() + 1, f'section "{match[1][:60]}"') for match in _HEADING.finditer(text)]


def _is_comma_separated(path: str, text: str) -> bool:
    """Whether a bare comma parts two values here, so that `3,12` is not one number."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix != ".csv":
        return suffix in (".json", ".jsonl")
    first = _QUOTED.sub("", text[:2000].lstrip().partition("\n")[0])
    return "," in first and ";" not in first and "\t" not in first


def _grep_runs(text: str, paths: dict[str, str]) -> Iterator[tuple[str, int, str, list[str]]]:
    """Each run of lines that follow each other: its file, first line, place and text."""
    path, first, place, lines = "", 0, "", list[str]()
    for line in text.split("\n"):
        hit = next((m for m in _GREP_LINE.finditer(line) if line[: m.start()] in paths), None)
        if not hit:
            continue
        name, number, rest = paths[line[: hit.start()]], int(hit[2]), line[hit.end() :]
        is_cited = hit[1] == ":" and _is_document(name)
        cited = _GREP_PLACE.match(rest) if is_cited else None
        follows = (name, number) == (path, first + len(lines))
        if not follows or (cited and place not in ("", cited[1])):
            if lines:
                yield path, first, place, lines
            path, first, place, lines = name, number, "", []
        if cited:
            rest = rest[cited.end() :]
            if not place and _MARKER.search("\n".join(["", *lines, rest])):
                yield path, first, "", lines  # these may be of the page before
                first, lines = number, []
            place = cited[1]
        lines.append(rest)
    if lines:
        yield path, first, place, lines
