"""Splitting a report, which is often Markdown, into statements."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

_BULLET = re.compile(r"^(?:[-*+•>]|\d{1,3}[.)])\s+")
_HEADING = re.compile(r"#{1,6}\s+(.+)|\*\*([^*\d]+)\*\*:?|(.+):\**")
# Not after an abbreviation such as "No." or "e.g.". A sentence may open with a file name.
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bvs\.)"
    r"\s+(?=[A-Z@`*]|[\w/-]+\.[a-z]{2})|(?<=[。\uff01\uff1f])"
)
_BOLD = re.compile(r"\*\*(?=\S)([^*]+)\*\*")
_OUTPUT_FENCES = ("", "text", "txt", "output")
_JSON_START = re.compile(r"""\{\s*["'}]|(?<!\S)\[\s*["{\[]|^[ \t]*\[(?=\s*[-\d])""", re.MULTILINE)
_JSON_LINE = re.compile(r"""[\]}]|[\[{]$|["'][^"']*["']\s*(?::|,?$)|\S+,$""")
CJK_CHARACTER = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")  # Chinese and Japanese
_LEANS_ON_CONTEXT = re.compile(
    r"(?:it|its|they|their|this|that|these|those|both|yes|no|however|otherwise|therefore|here"
    r"|there(?!.* in \S+\.[a-z]{2})|the file(?! \S+\.[a-z]{2})"
    r"|the (?:column|table|data|dataset|value|result|answer|total|mean|count))\b|[它这该共]|是的",
    re.IGNORECASE,
)
_LABELLED = re.compile(r"[:=]\s|\w=|\w\[|\uff1a")


@dataclass(frozen=True)
class Statement:
    text: str
    heading: str = ""  # what it stood under


def sentences(line: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(line) if (sentence := part.strip())]


def is_sentence(text: str) -> bool:
    """Whether it names its own subject, unlike "42 rows" or "It is empty"."""
    has_words = len(text.split()) > 2 or len(CJK_CHARACTER.findall(text)) > 2
    has_subject = has_words and (text[0].isalpha() or bool(re.match(r"`|\d+年", text)))
    return has_subject and not (_LABELLED.search(text) or _LEANS_ON_CONTEXT.match(text))


def statements(report: str) -> Iterator[Statement]:
    """Sentences, list items and table rows. A row's cells are named by their columns.

    Code and JSON are left out: a piece of either means nothing alone.
    """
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
    for line in map(str.strip, _without_json(report).splitlines()):
        if line.startswith("```"):
            fence = line.strip("` ").lower() if fence is None else None
        elif line and (fence is None or fence in _OUTPUT_FENCES) and not _JSON_LINE.match(line):
            yield line


def _without_json(report: str) -> str:
    """Without each document and the start of its sentence. Of a broken one, without that line."""
    kept, at = [], 0
    while start := _JSON_START.search(report, at):
        opening = start.end() - len(start[0].lstrip())
        try:
            end = json.JSONDecoder().raw_decode(report, opening)[1]
        except (ValueError, RecursionError):
            end = opening
        earlier_lines, _, lead = report[at:opening].rpartition("\n")
        kept += [earlier_lines, *_SENTENCE_END.split(f"{lead}X")[:-1]]
        at = report.find("\n", end) + 1 or len(report)
    return "\n".join([*kept, report[at:]])
