"""Results go to stdout and all else to stderr, with nothing in them that a terminal obeys."""

import os
import re
import sys
from typing import TextIO

from arc._core.text import exact

# Controls other than tab and newline, direction marks, line separators and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """Spell out the characters that could move the cursor or reorder a line."""
    return _UNSAFE.sub(lambda match: exact(match[0]), text.replace("\r\n", "\n"))


def emit(text: str) -> None:
    print(visible(text).removesuffix("\n"), flush=True)


def emit_json(value: object) -> None:
    """Print one line of ASCII, which is safe on a terminal and loses no character."""
    import json

    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, inf_nan_mode="null")), flush=True)


def emit_result(value: object, as_json: bool, text: str | None = None) -> None:
    """Print a value as JSON, or else `text`, which defaults to how the value reads."""
    if as_json:
        emit_json(value)
    else:
        emit(str(value) if text is None else text)


def note(text: str) -> None:
    try:
        print(visible(text), file=sys.stderr, flush=True)
    except BrokenPipeError:
        discard(sys.stderr)  # the work matters more than its progress


def discard(stream: TextIO) -> None:
    """Point a closed pipe at nothing, or Python complains when it flushes at exit."""
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, stream.fileno())
    os.close(nothing)
