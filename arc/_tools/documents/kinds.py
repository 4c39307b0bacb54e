"""What a file's name promises, and what its first bytes say."""

import re
from pathlib import PurePath
from typing import BinaryIO

PDF, WORD, EXCEL, SLIDES = "a PDF", "a Word document", "an Excel workbook", "a PowerPoint deck"
IMAGE = "an image"

_EXTENSIONS = {
    PDF: ".pdf",
    WORD: ".docx .docm .dotx .doc",
    EXCEL: ".xlsx .xlsm .xltx .xls",
    SLIDES: ".pptx .pptm .ppt",
    IMAGE: ".png .jpg .jpeg .gif .webp .bmp .tif .tiff",
}
_KINDS = {suffix: kind for kind, suffixes in _EXTENSIONS.items() for suffix in suffixes.split()}
_LIBRARIES = {
    PDF: "matplotlib or another PDF library",
    WORD: "python-docx",
    EXCEL: "openpyxl",
    SLIDES: "python-pptx",
    IMAGE: "Pillow or matplotlib",
}
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]", re.DOTALL
)


def named_kind(name: str) -> str | None:
    return _KINDS.get(PurePath(name).suffix.lower())


def container_of(file: BinaryIO, name: str) -> str | None:
    """One of "pdf", "image", "zip" and "ole", or None for a file to treat as text."""
    file.seek(0)
    head, named = file.read(1024), named_kind(name)
    file.seek(0)
    if head.startswith(b"%PDF-") or (named == PDF and b"%PDF-" in head):
        return "pdf"
    if _IMAGE.match(head):
        return "image"
    if named and head.startswith(b"PK\x03\x04"):
        return "zip"
    if named and head.startswith(b"\xd0\xcf\x11\xe0"):
        return "ole"
    return None


def mismatch(name: str, actual: str) -> str:
    """A line for a file whose extension misleads, or nothing."""
    if named_kind(name) == actual:
        return ""
    return f"[The content does not match the file's extension: it is {actual}.]\n"


def why_not_text(name: str, container: str | None = None) -> str | None:
    """Why text must not be saved in this file, if its name or content says so."""
    kind = {"pdf": PDF, "image": IMAGE}.get(container or "") or named_kind(name)
    return kind and (
        f"{name} must hold {kind}, and plain text would make it unopenable, so nothing was "
        f"written. Use {_LIBRARIES[kind]} in Bash, or write a text format such as .md or .csv."
    )
