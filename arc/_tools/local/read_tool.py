"""The Read tool: a page of a text file or a document, or pictures."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from arc._core.errors import ToolError
from arc._core.evidence import NO_TEXT, WHOLE, Span
from arc._core.models import MAX_IMAGES
from arc._core.settings import Settings
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.documents.kinds import TEXT_CONTAINERS, container_of, mismatch, named_kind
from arc._tools.documents.limits import MAX_PAGES_AT_ONCE
from arc._tools.documents.reader import DOCUMENTS, Document
from arc._tools.local.conflicts import version_of
from arc._tools.local.names import printable
from arc._tools.local.reading import (
    NotTextError,
    Page,
    TextFile,
    TextPosition,
    as_tool_error,
    codec_named,
    in_chunks,
    open_regular,
    page_of,
)
from arc._tools.local.sensitive import credentials_concern, holds_credentials, is_credential_name
from arc._tools.local.workspace import Workspace
from arc._tools.overflow import Overflow
from arc._tools.secrets import Masker
from arc._tools.tool import ToolResponse, tool

_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:([-\u2013])\s*(\d{1,9})?)?\s*")
_NOTE_ROOM = 400
_GUESSED = ", a guess. If it looks garbled, give another `encoding`, such as cp1251 or shift_jis"
_TAKE_NOTES = (
    f"Only the latest {MAX_IMAGES} images stay in view, so write down what you need as you go."
)

_Shown = tuple[str | ToolResponse, Span]  # a result, and the part of the file's text that it covers


@dataclass(frozen=True)
class _Wanted:
    """Which part of a file a call asks for, and how."""

    start: TextPosition
    limit: int | None
    pages: list[range] | None
    encoding: str | None


@dataclass
class ReadTool:
    """One thread's. `named_encodings` gets those that it names, for its Write and Edit to keep."""

    workspace: Workspace
    settings: Settings
    masker: Masker
    overflow: Overflow
    named_encodings: dict[Path, str | None]

    @tool(name="Read", read_only=True, idempotent=True)
    def read(
        self,
        context: ToolContext,
        path: str,
        offset: int | str = 1,
        limit: Annotated[int, Field(ge=1)] | None = None,
        pages: str | int | None = None,
        encoding: str | None = None,
    ) -> str | ToolResponse:
        """Read a text file, PDF, Office document, e-mail, Parquet or SQLite file as lines, from line offset, for up to limit lines, or view an image. pages, such as "3-4", shows those pages or slides as images, for charts and layout. A long file says how to continue. For large data, read a few lines and compute on the rest with Bash."""  # noqa: E501
        wanted = _Wanted(TextPosition.parse(offset), limit, _ranges(pages), _codec(encoding))
        if kept := self.overflow.locate(context.thread._task_key, path):
            with (
                as_tool_error("read", path),
                kept.open(encoding="utf-8", errors="replace") as output,
            ):
                return self._page(iter(partial(output.read, 1 << 18), ""), wanted.start, limit).text
        if real := _mounted_file(context.thread, path):
            name = printable(path)
            if any(map(is_credential_name, (*Path(path).parts, real.name))):
                context._require([credentials_concern(name)])
            with as_tool_error("read", name), open_regular(real, name) as file:
                return self._show(file, real, name, version_of(file), wanted)[0]
        real = self.workspace.resolve(path)
        name, recorded = self.workspace.shown(real), self.workspace.relative(real)
        with as_tool_error("read", name), open_regular(context._overlay.source(real), name) as file:
            if holds_credentials(self.workspace, path, real):
                context._require([credentials_concern(name)])
            version = version_of(file)
            if real in context._overlay.exists:  # not the user's version, so it is no evidence
                return self._show(file, context._overlay.source(real), name, version, wanted)[0]
            try:
                shown, span = self._show(file, real, name, version, wanted)
            except NotTextError:
                # It can never be read, so this is all that a thread can do before replacing it.
                context.evidence.hashes[recorded] = version
                context.evidence.partial[recorded] = [NO_TEXT]
                raise
        context.evidence.saw(recorded, version)
        if span != WHOLE:
            context.evidence.partial[recorded] = [span]
        return shown

    def _show(
        self, file: io.BufferedReader, path: Path, name: str, version: str, wanted: _Wanted
    ) -> _Shown:
        container = container_of(file, name)
        if container is None or (wanted.encoding and container in TEXT_CONTAINERS):
            return self._text(file, path, name, wanted)
        document = Document(file, name, container, version, path)
        if wanted.pages:
            return _pages(document, wanted.pages), NO_TEXT
        shown, span = self._document(document, wanted)
        # What a reader makes of such a file is not what Write would replace.
        return shown, NO_TEXT if container in TEXT_CONTAINERS else span

    def _text(self, file: io.BufferedReader, path: Path, name: str, wanted: _Wanted) -> _Shown:
        if wanted.pages:
            raise ToolError(f"{name} is plain text, so it has no pages. Use offset and limit.")
        named = wanted.encoding
        text, kind = TextFile(file, name, self.settings.encodings, named), named_kind(name)
        note = mismatch(name, "plain text") if file.read(1) else ""
        try:
            page = self._page(text.chunks(), wanted.start, wanted.limit, _NOTE_ROOM)
        except NotTextError:
            if not kind:
                raise
            raise NotTextError(
                f"{name} does not match its extension: it is not {kind} that Read knows, but "
                "other binary data, or corrupt. Inspect it with a program, in Bash."
            ) from None
        self.named_encodings[path] = named
        if text.codec not in (None, "utf-8"):
            is_sure = named or str(text.codec).startswith("utf")
            doubt = "" if is_sure else _GUESSED
            note += f"[Read as {text.codec}{doubt}.]\n"
        return note + page.text, page.span

    def _document(self, document: Document, wanted: _Wanted) -> _Shown:
        """A page of its text, with pictures of the scanned pages that this covers."""
        parsed, start, limit = DOCUMENTS.parse(document), wanted.start, wanted.limit
        note = mismatch(document.name, parsed.kind)
        if parsed.pictures:
            return ToolResponse(note + parsed.text, media=(parsed.pictures[0].block,)), WHOLE
        place = parsed.place_of(start.line)
        if place and not any(line == start.line for line, _ in parsed.places):
            note += f"[This starts in {self.masker.mask(place)[:150]}.]\n"
        scans = [(line, page) for line, page in parsed.scans if line >= start.line]
        if len(scans) > MAX_PAGES_AT_ONCE:
            lines = scans[MAX_PAGES_AT_ONCE - 1][0] - start.line + 1
            limit = min(limit or lines, lines)
        text, span = self._page(in_chunks(parsed.text), start, limit, len(note) + _NOTE_ROOM)
        last_line = parsed.text.count("\n", 0, span[1])
        numbers = list(dict.fromkeys(page for line, page in scans if line <= last_line))
        if not numbers:
            return note + text, span
        try:
            pictures = DOCUMENTS.pages(document, numbers).pictures
        except ToolError as error:
            return f"{note}[Its scanned pages cannot be drawn: {error}]\n{text}", span
        note += f"[{_images_of(numbers, len(parsed.scans))}]\n"
        return ToolResponse(note + text, media=tuple(each.block for each in pictures)), span

    def _page(
        self, chunks: Iterator[str], start: TextPosition, limit: int | None, reserved: int = 0
    ) -> Page:
        room = self.settings.max_tool_output
        return page_of(chunks, start, limit, max(room - reserved, room // 2), self.masker)


def _pages(document: Document, ranges: list[range]) -> ToolResponse:
    """Pictures of the first few of the pages, and how to get the rest."""
    first = list(dict.fromkeys(islice(chain(*ranges), MAX_PAGES_AT_ONCE)))
    parsed = DOCUMENTS.pages(document, first)
    count = parsed.page_count
    if not (shown := [number for number in first if number <= count]):
        raise ToolError(f"{document.name} has {count} page{'s' * (count != 1)}.")
    asked = dict.fromkeys(
        n for each in ranges for n in range(each.start, min(each.stop, count + 1))
    )
    text = f"{document.name} has {count} page{'s' * (count != 1)}. {_images_of(shown, len(asked))}"
    if rest := [number for number in asked if number not in shown]:
        text += f' Continue with pages="{_as_ranges(rest)}".'
    return ToolResponse(f"[{text}]", media=tuple(each.block for each in parsed.pictures))


def _images_of(numbers: Sequence[int], in_all: int) -> str:
    if len(numbers) == 1:
        text = f"The image is of page {numbers[0]}."
    else:
        text = f"The images are of pages {_as_ranges(numbers)}, in that order."
    return f"{text} {_TAKE_NOTES}" if in_all > MAX_IMAGES else text


def _as_ranges(numbers: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _ranges(pages: str | int | None) -> list[range] | None:
    if pages is None or not str(pages).strip():
        return None
    ranges = []
    for part in str(pages).split(",", 100):
        match = _RANGE.fullmatch(part)
        first, last = (match[1], match[3] or (10**9 if match[2] else match[1])) if match else (0, 0)
        if not 1 <= int(first) <= int(last):
            raise ToolError('pages must be page numbers from 1, such as "3", "3-4" or "1,5-7".')
        ranges.append(range(int(first), int(last) + 1))
    return ranges


def _codec(encoding: str | None) -> str | None:
    if not encoding:
        return None
    if codec := codec_named(encoding):
        return codec
    raise ToolError(
        f"There is no encoding {encoding!r}. Use Python's names, such as cp1251 or shift_jis."
    )


def _mounted_file(thread: ThreadContext, path: str) -> Path | None:
    """The real location of `path`, if it is named as a file of a skill or an episode's script.

    Read may open those although they are outside the workspace.
    """
    named = Path(path)
    mounts = {skill.mount: skill.folder for skill in thread._skills} | thread._mounts
    for mount, source in mounts.items():
        folder = source.resolve()
        for base in (Path(mount), source.absolute(), folder):
            if named.is_relative_to(base):
                real = Path(os.path.realpath(folder / named.relative_to(base)))
                # Resolved again, as a loop of links leaves the rest of a path unresolved.
                if not real.is_relative_to(folder) or Path(os.path.realpath(real)) != real:
                    what = mount.replace("/skills/", "the skill ")
                    raise ToolError(f"{printable(path)} is outside {what}.")
                if not real.is_file():
                    names = sorted(os.listdir(real if real.is_dir() else folder))  # noqa: PTH208
                    where = "It" if real.is_dir() else mount
                    held = printable(", ".join(names[:50]))
                    raise ToolError(f"{printable(path)} is not a file. {where} holds: {held}.")
                return real
    return None
