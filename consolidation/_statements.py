"""Splitting a report, which is often Markdown, into statements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_BULLET = re.compile(r"^(?:[-*+•>]|\d{1,3}[.)])\s+")
_HEADING = re.compile(r"#{1,6}\s+(.+)|\*\*([^*\d]+)\*\*:?|(.+):\**")
# Not after an abbreviation such as "No." or "e.g.". A sentence may open with a file name.
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bvs\.)"
    r"\s+(?=[A-Z@`*]|[\w/-]+\.[a-z]{2})|(?<=。)"
)
_BOLD = re.compile(r"\*\*(?=\S)([^*]+)\*\*")
_OUTPUT_FENCES = ("", "text", "txt", "output")


@dataclass(frozen=True)
class Statement:
    text: str
    heading: str = ""  # what it stood under


def sentences(line: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(line) if (sentence := part.strip())]


def statements(report: str) -> Iterator[Statement]:
    """Sentences, list items and table rows. A row's cells are named by their columns."""
    title = lead_in = ""
    columns: list[str] = []
    in_list = False
    for line in _outside_code(report):
        was_in_list, in_list = in_list, line.startswith("|") or bool(_BULLET.match(line))
        if was_in_list and not in_list:
            lead_in = ""
        if line.startswith("|"):
            cells = [cell.strip(" *") for cell in line.strip("|").split("|")]
            if not columns:
                columns = cells
            elif line.strip("|-: "):
                pairs = zip(columns, cells, strict=False)
                row = "; ".join(f"{name}: {cell}".lstrip(": ") for name, cell in pairs if cell)
                yield Statement(row, _path(title, lead_in))
            continue
        columns = []
        text = _BULLET.sub("", line)
        if heading := _HEADING.fullmatch(text):
            *before, name = sentences(heading[heading.lastindex or 0].replace("**", "")) or [""]
            yield from (Statement(sentence, title) for sentence in before)
            title, lead_in = (title, name) if heading[3] else (name, "")
            continue
        parts = sentences(_BOLD.sub(r"\1", text))
        yield from (Statement(part, _path(title, lead_in)) for part in parts)


def _path(*headings: str) -> str:
    return ", ".join(filter(None, headings))


def _outside_code(report: str) -> Iterator[str]:
    fence: str | None = None
    for line in map(str.strip, report.splitlines()):
        if line.startswith("```"):
            fence = line.strip("` ").lower() if fence is None else None
        elif line and (fence is None or fence in _OUTPUT_FENCES):
            yield line
