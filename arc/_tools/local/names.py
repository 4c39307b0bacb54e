"""File names and sizes as text that is safe to show and to store."""

import os
import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]")
_ESCAPE = re.compile(r"\\x([01][0-9a-f]|7f|[89a-f][0-9a-f])")


def printable(name: str) -> str:
    r"""Spell control characters and undecodable bytes as `\xe9`."""
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def unescaped(name: str) -> str:
    """The reverse of `printable`."""
    return _ESCAPE.sub(lambda match: os.fsdecode(bytes.fromhex(match[1])), name)


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def readable_size(size: float) -> str:
    if size < 1000:
        return f"{size} B"
    for unit in ("KB", "MB", "GB"):
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"
