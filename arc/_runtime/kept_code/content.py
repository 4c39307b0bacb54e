"""Comparing two files by their content, without the times and random ids that writers add."""

import gzip
import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_BYTES = 300_000_000  # of a file, packed or unpacked; a larger one is compared byte for byte
_MAX_DEPTH = 3  # a chart's workbook inside a presentation inside an archive
_TIMES = re.compile(
    rb"<(dcterms:created|dcterms:modified|dc:date|meta:creation-date|meta:editing-duration"
    rb"|cp:revision|cp:lastPrinted|TotalTime)\b[^>]*>[^<]*</\1>"
)
_RANDOM = re.compile(
    rb"""\s(?:w:rsid\w*|w:date|w16du:dateUtc|w14:(?:paraId|textId)|xr\d*:uid)="[^"]*"(?=[^<>]*>)"""
    rb"|<w:rsids>.*?</w:rsids>|<\w+:(?:creationId|docId|uniqueId)\b[^>]*/>"
)
_ID = re.compile(rb"""\sid="([A-Za-z]{1,6}[0-9a-f]{10}|[0-9a-f]{8}-[0-9a-f-]{27})\"""")
_PDF_NOISE = {"/Metadata", "/PieceInfo", "/M", "/NM", "/CreationDate", "/ModDate", "/LastModified"}
_PDF_NOISE |= {"/Length", "/Filter", "/DecodeParms", "/FontFile", "/FontFile2", "/FontFile3"}
_FONT_SUBSET = re.compile(r"^/[A-Z]{6}\+")
# What may hold a time or a random id, so that other bytes need not mean other content.
_STAMPED = (b"PK\x03\x04", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"\x1f\x8b")
_MARKUP = (".svg", ".html", ".htm")


def may_be_stamped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(_STAMPED) or path.suffix.lower() in _MARKUP


def same_content(one: Path, other: Path) -> bool:
    """For files whose bytes differ. One that cannot be parsed is like no other."""
    digest = content_digest(one, one.name) if may_be_stamped(one) else None
    return digest is not None and digest == content_digest(other, one.name)


def content_digest(path: Path, name: str) -> str | None:
    """`name` tells its kind. None if it is too large or cannot be parsed."""
    try:
        return (
            None if path.stat().st_size > MAX_BYTES else _digest(path.read_bytes(), name, 0).hex()
        )
    except Exception:  # the parsers raise all kinds
        return None


def _digest(data: bytes, name: str, depth: int) -> bytes:
    readers: list[Callable[[bytes], Iterator[bytes]]] = [
        lambda data: _archive(data, depth + 1),
        _pdf,
        _picture,
        _picture,
        lambda data: iter([_digest(_unpacked(data), name.removesuffix(".gz"), depth + 1)]),
    ]
    found = (read for start, read in zip(_STAMPED, readers, strict=True) if data.startswith(start))
    read = next(found, None) if depth < _MAX_DEPTH else None
    digest = hashlib.sha256()
    for part in read(data) if read else [_text(data, name.lower())]:
        digest.update(b"%d:%b" % (len(part), part))
    return digest.digest()


def _text(data: bytes, name: str) -> bytes:
    if name.endswith(("docprops/core.xml", "docprops/app.xml", "meta.xml", ".svg")):
        data = _TIMES.sub(b"", data)
    elif name.startswith(("word/", "xl/", "ppt/")) and name.endswith(".xml"):
        data = _RANDOM.sub(b"", data)
    if name.endswith(_MARKUP):
        # Only the ids that the file refers to, as a clip path's or a plot's are.
        ids = [each for each in dict.fromkeys(_ID.findall(data)) if data.count(each) > 1]
        for number, each in enumerate(ids):
            data = re.sub(rb"""(?<=["#'])%b(?=["')])""" % each, b"id-%d" % number, data)
    return data


def _unpacked(data: bytes) -> bytes:
    unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    return unpacked if len(unpacked) <= MAX_BYTES else hashlib.sha256(data).digest()


def _archive(data: bytes, depth: int) -> Iterator[bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.filename)
        if sum(member.file_size for member in members) > MAX_BYTES:
            yield data
            return
        for member in members:
            yield member.filename.encode()
            yield _digest(archive.read(member), member.filename, depth)


def _picture(data: bytes) -> Iterator[bytes]:
    from PIL import Image, ImageSequence

    with Image.open(io.BytesIO(data)) as image:
        for frame in ImageSequence.Iterator(image):
            yield f"{frame.size} {frame.mode} {frame.getpalette()}".encode()
            yield repr(frame.info.get("transparency")).encode()
            yield frame.tobytes()


def _pdf(data: bytes) -> Iterator[bytes]:
    """All that the catalogue leads to, which leaves out the file's dates and id."""
    from pypdf import PdfReader
    from pypdf.generic import IndirectObject, NameObject, StreamObject

    pending: list[Any] = [PdfReader(io.BytesIO(data)).root_object]
    visited: dict[int, int] = {}
    while pending:
        each = pending.pop()
        if isinstance(each, IndirectObject):
            if each.idnum not in visited:
                pending.append(each.get_object())
            yield b"@%d" % visited.setdefault(each.idnum, len(visited))
        elif isinstance(each, dict):
            keys = sorted(each.keys() - _PDF_NOISE)
            pending += (dict.__getitem__(each, key) for key in keys)  # with references unresolved
            yield repr(keys).encode()
            yield each.get_data() if isinstance(each, StreamObject) else b""
        elif isinstance(each, list):
            pending += each
            yield b"[%d" % len(each)
        else:
            yield ascii(
                _FONT_SUBSET.sub("/", each) if isinstance(each, NameObject) else each
            ).encode()
