"""Words, figures and tables for the report. Text from a file always goes through `code`."""

import re
from collections.abc import Iterable, Sequence

_JOINERS = "\u200c\u200d"  # invisible, but part of words and emoji


def one_line(text: str, limit: int) -> str:
    line = " ".join(text.split())
    if len(line) > limit:
        line = line[: limit - 1] + "…"
    return "".join(char if char.isprintable() or char in _JOINERS else "\ufffd" for char in line)


def code(text: str, limit: int = 60) -> str:
    """A one-line code span, in which no markup, link or terminal escape takes effect."""
    line = one_line(text, limit) or " "
    if "`" not in line:
        return f"`{line}`"
    fence = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{fence} {line} {fence}"


def figure(value: float) -> str:
    if abs(value) >= 1e15 or 0 < abs(value) < 1:
        return f"{value:.3g}"
    return f"{value + 0.0:,.2f}".removesuffix(".00")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(texts: Sequence[str], limit: int = 4) -> str:
    shown = ", ".join(map(code, texts[:limit]))
    return f"{shown} and {len(texts) - limit:,} more" if len(texts) > limit else shown


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )
