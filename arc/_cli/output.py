"""Prints for every command, and formats costs, times and labels the same way in each.

Results go to stdout and all else to stderr, with terminal control characters spelled out.
"""

import os
import re
import sys
from datetime import datetime
from typing import Any, TextIO

from arc._core.text import exact, one_line

# Controls other than tab and newline, direction marks, line separators and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_STATUS_STYLES = {"completed": "green", "reused": "green", "failed": "red", "running": "cyan"}
_MAIN_ARGUMENTS = ("command", "code", "pattern", "path", "query", "question", "episode_id")


def visible(text: str) -> str:
    """Spell out the characters that could move the cursor or reorder a line."""
    return _UNSAFE.sub(lambda match: exact(match[0]), text.replace("\r\n", "\n"))


def emit(text: str) -> None:
    """Print a result on stdout."""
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
    """Print a message on stderr."""
    try:
        print(visible(text), file=sys.stderr, flush=True)
    except BrokenPipeError:
        discard(sys.stderr)  # the work matters more than its progress


def discard(stream: TextIO) -> None:
    """Point a closed pipe at nothing, or Python complains when it flushes at exit."""
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, stream.fileno())
    os.close(nothing)


def cost(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if usd < 1 else f"${usd:,.2f}"


def estimate(usd: float) -> str:
    """Explain the part of a cost that is an estimate."""
    return f"{cost(usd)} of that is the most that requests with no reported usage can have cost"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in by_name.items()) or "nothing"


def label(text: str, limit: int = 100) -> str:
    """Untrusted text as one short line that is safe to print."""
    return visible(one_line(text, limit))


def stage_label(name: str, number: int) -> str:
    return f"stage {label(name)}" + f", visit {number}" * (number > 1)


def tool_label(name: str, arguments: dict[str, Any]) -> str:
    subject = next((arguments[key] for key in _MAIN_ARGUMENTS if key in arguments), "")
    return label(f"{name} {subject}")


def status_style(status: str) -> str:
    return _STATUS_STYLES.get(status, "yellow")
