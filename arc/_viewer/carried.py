"""The delivered files that a saved page carries, and why it does not carry the others."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from arc._tools.secrets import Masker
from arc._viewer.delivered import opened, page_or_note
from arc._viewer.html import encoded
from arc._viewer.overview import Json
from arc._viewer.previews import Preview
from arc._viewer.versions import FileVersion

MAX_PICTURES = 10  # of one document
MAX_DRAWN_DOCUMENTS = 20  # each takes seconds
_TOO_LARGE = "The file is not in this page, which would be too large."
_MASKED = "The file is not in this page, since it holds a secret or a forgotten text."


@dataclass
class Carrier:
    """Fits files into `room` bytes. It blocks, so call it from a worker thread."""

    masker: Masker
    room: int
    _drawn: int = 0

    def pages(self, files: Sequence[tuple[Json, FileVersion]]) -> dict[str, str]:
        """Encoded pages by name. Every file is taken before any preview, and earlier ones first."""
        taken = [self._take(version, file["size"]) for file, version in files]
        pages, listing = {}, []
        for (file, _), (about, preview, content) in zip(files, taken, strict=True):
            shown = self._previews(preview) if preview else []
            page = {"about": about, "pages": shown, "content": content}
            name = f"file/{file['sha256']}/{self.masker.mask(file['path'])}"
            pages[name] = encoded(page, self.masker)
            listing.append(file | {"not_carried": about.get("not_carried")})
        return pages | {"carried": encoded(listing, self.masker)}

    def _take(self, version: FileVersion, size: int) -> tuple[Json, Preview | None, Json | None]:
        about, preview = opened(version)
        if preview is None:
            reason = about.pop("note").removeprefix("No preview. ")
            return about | {"not_carried": f"The file is not in this page. {reason}"}, None, None
        if size * 4 // 3 > self.room:
            return about | {"not_carried": _TOO_LARGE}, None, None
        data = base64.b64encode(preview.content).decode()
        self.room -= len(data)  # also if it is left out, which bounds what is held in memory
        if preview.holds_masked_text:
            return about | {"not_carried": _MASKED}, preview, None
        return about, preview, {"type": "base64", "data": data}

    def _previews(self, preview: Preview) -> list[Json]:
        view = preview.views[0]
        if preview.views == ["pages", "text"]:
            self._drawn += 1
            view = view if self._drawn <= MAX_DRAWN_DOCUMENTS else "text"
        pages: list[Json] = []
        total = 1
        while len(pages) < (min(total, MAX_PICTURES) if view == "pages" else total):
            page = page_or_note(preview, view, len(pages) + 1)
            if pages and page.get("view") != view:  # this one could not be drawn
                break
            if (size := len(encoded(page, self.masker))) > self.room:
                break
            self.room -= size
            view, total = page.get("view", view), page.get("page_count", 1)
            pages.append(page)
        kept: Json = {"views": [], "page_count": len(pages)}
        if len(pages) < total:
            kept["note"] = f"Only the first {len(pages):,} of its {total:,} pages are shown here."
        return [page | kept for page in pages] or [{"note": "No preview: there was no room."}]
