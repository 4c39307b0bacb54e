"""Which Office format a file really is, and whether it is safe to unpack."""

import mmap
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from arc._tools.documents.kinds import EXCEL, SLIDES, WORD
from arc._tools.documents.limits import ENCRYPTED, MAX_UNPACKED_BYTES, UnreadableError

# Real documents shrink some 10 to 50 times.
_BOMB_BYTES, _BOMB_RATIO = 100_000_000, 200


def office_lines(file: BinaryIO, container: str, deadline: float) -> tuple[str, Iterator[str]]:
    if container == "ole":
        raise UnreadableError(_why_not_ole(file))
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
    _check_size(entries)
    if any(entry.flag_bits & 1 for entry in entries):
        raise UnreadableError(ENCRYPTED)
    names = {entry.filename for entry in entries}
    folders = {name.partition("/")[0] for name in names}
    if "xl/workbook.bin" in names:
        raise UnreadableError("is a binary workbook (.xlsb). Ask for it as .xlsx.")
    if "word" in folders:
        from arc._tools.documents.word import word_lines

        return WORD, word_lines(file)
    if "xl" in folders:
        from arc._tools.documents.sheets import workbook_lines

        return EXCEL, workbook_lines(file, deadline)
    if "ppt" in folders:
        from arc._tools.documents.slides import deck_lines

        return SLIDES, deck_lines(file)
    actual = "an OpenDocument file" if "content.xml" in names else "a ZIP archive"
    raise UnreadableError(f"does not match its extension: it is {actual}. Open it in Bash.")


def _check_size(entries: list[zipfile.ZipInfo]) -> None:
    # zipfile never returns more than an entry declares, so these sizes can be trusted.
    unpacked = sum(entry.file_size for entry in entries)
    packed = sum(entry.compress_size for entry in entries)
    if unpacked > _BOMB_BYTES and unpacked > packed * _BOMB_RATIO:
        raise UnreadableError(
            f"unpacks to {unpacked // 10**6:,} MB, over {_BOMB_RATIO} times its size, "
            "like a zip bomb. Ask for another copy."
        )
    if unpacked > MAX_UNPACKED_BYTES:
        raise UnreadableError(
            f"unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB, the most that Read opens. "
            "Take what you need from it with a program, in Bash."
        )


def _why_not_ole(file: BinaryIO) -> str:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find("EncryptedPackage".encode("utf-16-le"), 0) >= 0:
            return ENCRYPTED
    return (
        "is in the legacy Office format (.doc, .xls or .ppt), which Read cannot open. "
        "Convert it in Bash, or ask for it as .docx, .xlsx or .pptx."
    )
