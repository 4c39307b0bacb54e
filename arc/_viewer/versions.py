"""Finding the version of a file that has a given SHA-256, so never someone's later work."""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from arc._core.errors import NotFoundError, ToolError
from arc._facade.arc import Inspection
from arc._facade.forgotten import TooLongToSearchError
from arc._tools.local.reading import NotTextError, open_regular, text_chunks
from arc._tools.local.sensitive import holds_credentials
from arc._viewer.overview import Json

MAX_BYTES = 50_000_000


class NotShownError(NotFoundError):
    """Its text tells the reader why."""


@dataclass(frozen=True)
class FileVersion:
    """Its methods touch the disk: call them from a worker thread."""

    source: Inspection
    path: str
    sha256: str
    trace: Sequence[Json] = ()  # of the thread that wrote it

    def open(self) -> tuple[BinaryIO, Path | None]:
        """A private copy, which cannot change after it is checked, and the file it was made of."""
        workspace = self.source.workspace
        if holds_credentials(workspace, self.path, workspace.root / self.path):
            raise NotShownError("It is a credentials file, so its content is not shown.")
        for place in self._places():
            with suppress(ToolError, OSError), ExitStack() as unless_found:
                copy = unless_found.enter_context(tempfile.TemporaryFile())
                with open_regular(place, place.name) as file:
                    shutil.copyfileobj(file, copy)
                copy.seek(0)
                if hashlib.file_digest(copy, "sha256").hexdigest() == self.sha256:
                    copy.seek(0)
                    unless_found.pop_all()
                    return copy, place
        for item in self.trace:
            if item.get("name") == "Write" and isinstance(item["input"].get("content"), str):
                content = item["input"]["content"].encode(errors="replace")
                if hashlib.sha256(content).hexdigest() == self.sha256:
                    return io.BytesIO(content), None
        raise NotShownError(
            "This version is no longer at hand: the file has changed or gone since."
        )

    def read(self) -> bytes:
        with self.open()[0] as file:
            return whole(file)

    def decoded(self, content: bytes) -> str:
        encodings = self.source.arc.settings.encodings
        try:
            return "".join(text_chunks(io.BytesIO(content), self.path, encodings))
        except NotTextError:
            raise NotShownError("It is not text.") from None

    def masked(self, text: str) -> str:
        """Give it the whole text, since a secret can span lines and pages."""
        try:
            return self.source.masker.mask(text)
        except TooLongToSearchError as error:
            raise NotShownError(str(error)) from None

    def _places(self) -> Iterator[Path]:
        """The file itself, then the copies that later writes kept for undo."""
        with suppress(ToolError, OSError):
            yield self.source.workspace.resolve(self.path)
        if self.sha256.isalnum():
            copies = self.source.undo_copies.folder_of(self.source.repository.scope)
            yield from copies.glob(f"*/{self.sha256}")


def whole(file: BinaryIO) -> bytes:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise NotShownError(f"It is over the {MAX_BYTES // 10**6} MB that a preview may read.")
    return content
