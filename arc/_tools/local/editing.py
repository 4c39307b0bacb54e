"""Replacing one passage of a file while every other byte stays as it was."""

import io
import re
from collections.abc import Sequence
from itertools import chain, repeat

from arc._core.errors import ToolError
from arc._tools.local.decoding import codec_of, require_text, with_lf
from arc._tools.local.masking import refuse_new_masks

_LINE_ENDING = re.compile(r"\r\n|\r|\n")


def edited(
    data: bytes, old: str, new: str, name: str, encodings: Sequence[str]
) -> tuple[bytes, int]:
    """The new content, and the line where the passage starts."""
    codec = codec_of(io.BytesIO(data), name, encodings)
    try:
        text = data.decode(codec)
    except UnicodeDecodeError as error:
        raise ToolError(
            f"{name} starts as {codec}, but byte {error.start} is not valid in it. "
            "Change it with a program, in Bash."
        ) from None
    require_text(text, name)
    refuse_new_masks(f"{old}\n{new}", text, name)

    plain, old, new = with_lf(text), with_lf(old), with_lf(new)
    found = _find_once(plain, old, name)
    start, end = _original_position(text, found), _original_position(text, found + len(old))
    try:
        replacement = _with_local_endings(new, text, start, end).encode(codec)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{name} is saved as {codec}, which cannot hold {error.object[error.start]!r}. "
            "Use another character, or Write the whole file, which saves it as UTF-8."
        ) from None
    head, tail = len(text[:start].encode(codec)), len(text[:end].encode(codec))
    return data[:head] + replacement + data[tail:], _line_at(plain, found)


def _find_once(text: str, old: str, name: str) -> int:
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or create a file with Write.")
    first = text.find(old)
    if first < 0:
        raise ToolError(f"old_text is not in {name}. {_hint(text, old)}")
    if (second := text.find(old, first + 1)) >= 0:
        raise ToolError(
            f"old_text occurs {max(text.count(old), 2)} times in {name}, first at lines "
            f"{_line_at(text, first)} and {_line_at(text, second)}. "
            "Include more of the text around it, so that it matches once."
        )
    return first


def _hint(text: str, old: str) -> str:
    opening = old.strip().partition("\n")[0].strip()
    if opening and (found := text.find(opening)) >= 0:
        return (
            f"Its first line is at line {_line_at(text, found)}, but spacing or a later line "
            "differs. Read from there and copy the text exactly."
        )
    return "The file may have changed: Read it and copy the text exactly, spacing included."


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _original_position(text: str, position: int) -> int:
    """Turn a position in `with_lf(text)` into one in `text`."""
    for pair in re.finditer("\r\n", text):
        if pair.start() >= position:
            break
        position += 1
    return position


def _with_local_endings(new: str, text: str, start: int, end: int) -> str:
    """Reuse the passage's own line endings in order, then that of the line where it stands."""
    nearby = _LINE_ENDING.search(text, start) or _LINE_ENDING.search(text)
    endings = chain(_LINE_ENDING.findall(text, start, end), repeat(nearby[0] if nearby else "\n"))
    return re.sub("\n", lambda _: next(endings), new)
