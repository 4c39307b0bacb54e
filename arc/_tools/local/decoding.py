"""A user's file as text, in whichever of the configured encodings it was saved."""

import codecs
import io
import os
import stat
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from arc._core.errors import ConfigError, ToolError

BOM = "\ufeff"
_BLOCK = 1 << 18
_UTF8_CONTINUATION = range(0x80, 0xC0)
_UTF16_LOW_SURROGATE = range(0xDC, 0xE0)


class NotTextError(ToolError):
    """The file is binary, or in none of the configured encodings."""


def check_encodings(encodings: Sequence[str]) -> None:
    for encoding in encodings:
        try:
            codecs.lookup(encoding)
        except (LookupError, ValueError):
            raise ConfigError(
                f"Wrong setting. encodings: {encoding!r} is unknown. "
                "Use Python's names, such as utf_8, cp1250 or shift_jis."
            ) from None


def open_regular(path: Path, name: str) -> io.BufferedReader:
    """Open a file without ever waiting on a pipe or a device."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{name} is a folder. List its files with Glob.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{name} is a pipe, socket or device, not a regular file.")
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def codec_of(file: BinaryIO, name: str, encodings: Sequence[str]) -> str:
    """The codec for the whole file. It decodes a byte order mark as `BOM`, so none is lost."""
    file.seek(0)
    # ASCII says nothing about the encoding, so judge by the first block that has more.
    sample = next((block for block in _blocks(file) if not block.isascii()), None)
    return "utf_8" if sample is None else _judge(sample + _rest_of_character(file), name, encodings)


def text_chunks(file: BinaryIO, name: str, encodings: Sequence[str]) -> Iterator[str]:
    """The text a piece at a time, with no byte order mark and every line ending as LF."""
    file.seek(0)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    decoder = None
    for index, block in enumerate(_blocks(file)):
        if decoder is None and not block.isascii():
            block += _rest_of_character(file)
            decoder = codecs.getincrementaldecoder(_judge(block, name, encodings))("replace")
        text = decoder.decode(block) if decoder else block.decode("ascii")
        if index == 0:
            require_text(text, name)
            text = text.removeprefix(BOM)
        yield newlines.decode(text)
    yield newlines.decode(decoder.decode(b"", final=True) if decoder else "", final=True)


def in_chunks(text: str) -> Iterator[str]:
    return (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK))


def require_text(text: str, name: str) -> None:
    if text.startswith("%PDF-") or "\0" in text[:8192]:
        raise NotTextError(f"{name} is a binary file, not text. Open it with a program, in Bash.")


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, _BLOCK), b"")


def _rest_of_character(file: BinaryIO) -> bytes:
    """The bytes up to the next place where both UTF-8 and UTF-16 can be cut."""
    rest = b""
    while len(rest) < 256 and (pair := file.read(2)):
        if pair[0] not in _UTF8_CONTINUATION and not any(b in _UTF16_LOW_SURROGATE for b in pair):
            file.seek(-len(pair), os.SEEK_CUR)
            break
        rest += pair
    return rest


def _judge(sample: bytes, name: str, encodings: Sequence[str]) -> str:
    from charset_normalizer import from_bytes

    # Data files look like noise to the library, so no reading is dropped for being untidy.
    matches = from_bytes(
        sample, cp_isolation=list(encodings), threshold=float("inf"), preemptive_behaviour=False
    )
    fitting = {codecs.lookup(e).name for match in matches for e in match.could_be_from_charset}
    codec = next((c for c in (codecs.lookup(e).name for e in encodings) if c in fitting), None)
    if codec is None:
        raise NotTextError(
            f"{name} is a binary file, or text in an encoding other than {', '.join(encodings)} "
            "(the setting `encodings`). Open it with a program, in Bash."
        )
    if codec in ("utf-16", "utf-32"):
        return f"{codec}-{'le' if sample.startswith(codecs.BOM_LE) else 'be'}"
    return codec
