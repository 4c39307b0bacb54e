"""An overview of a workspace's files that fits a given size. All of it touches the disk.

It is bounded by counts, not by a clock, so that a tree always gives the same text.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from arc._core.last_reads import extension_of
from arc._tools.local.names import printable, readable_size
from arc._tools.local.workspace import Entries, Workspace

NEW, CHANGED = "new", "changed"

_MAX_FOLDERS = 500
_MAX_ENTRIES = 100_000
# How many files of one kind a folder may name before they are summarised; the most that fits.
_NAMED = (40, 8, 3)
_EXAMPLES = 3
_CUT = "(more not shown; Glob finds every file)"


class FileGroup(NamedTuple):
    """The files of one folder and extension."""

    prefix: str  # the folder as a model knows it
    files: Entries


class ListingLine(NamedTuple):
    text: str
    path: str = ""  # as a model knows it, if the line is about one file


@dataclass(frozen=True)
class FileTree:
    groups: list[FileGroup]  # shallowest first
    is_complete: bool

    @classmethod
    def of(cls, workspace: Workspace) -> "FileTree":
        groups: list[FileGroup] = []
        pending = deque([(str(workspace.root), "")])
        folder_count = entry_count = 0
        while pending and folder_count < _MAX_FOLDERS and entry_count < _MAX_ENTRIES:
            folder, prefix = pending.popleft()
            files, folders = workspace.children(folder, chosen=not prefix)
            folder_count, entry_count = folder_count + 1, entry_count + len(files) + len(folders)
            kinds = defaultdict(list)
            for entry in files:
                kinds[extension_of(entry.name)].append(entry)
            groups += (FileGroup(prefix, each) for each in kinds.values())
            pending.extend((entry.path, f"{prefix}{entry.name}/") for entry in folders)
        return cls(groups, not pending)

    def lines(self, max_chars: int, marks: Mapping[str, str]) -> list[ListingLine]:
        """Name as many files as fit, and cut the list if even the fewest do not.

        `marks` has `NEW` or `CHANGED` by a file's real path.
        """
        for named in _NAMED:
            lines, length = [], 0
            for line in self._all_lines(named, marks):
                lines.append(line)
                length += len(line.text) + 1
                if length > max_chars:
                    break
            else:
                if self.is_complete:
                    return lines or [ListingLine("(no files)"[:max_chars])]
                break
        while lines and length + len(_CUT) > max_chars:
            length -= len(lines.pop().text) + 1
        return [*lines, ListingLine(_CUT[:max_chars])]

    def _all_lines(self, named: int, marks: Mapping[str, str]) -> Iterator[ListingLine]:
        for prefix, files in self.groups:
            if len(files) > named:
                yield ListingLine(printable(_summary(prefix, files, marks)))
                continue
            for file in files:
                facts = filter(None, [_size_label(file), marks.get(file.path)])
                path = printable(prefix + file.name)
                yield ListingLine(f"{path} ({', '.join(facts)})", path)


def with_details(lines: list[ListingLine], details: Mapping[str, str], max_chars: int) -> str:
    """The listing's text. `details`, by path, only take the room that the names have left."""
    texts = [line.text for line in lines]
    room = max_chars - len("\n".join(texts))
    for at, line in enumerate(lines):
        if (detail := details.get(line.path)) and len(detail) < room:
            texts[at] += f" {detail}"
            room -= len(detail) + 1
    return "\n".join(texts)


def _summary(prefix: str, files: Entries, marks: Mapping[str, str]) -> str:
    """Its examples are the marked files first."""
    marked = [file for file in files if file.path in marks]
    counts = Counter(marks[file.path] for file in marked)
    counted = "".join(f", {counts[mark]:,} {mark}" for mark in (NEW, CHANGED) if counts[mark])
    examples = [f"{file.name} [{marks[file.path]}]" for file in marked[:_EXAMPLES]]
    examples += [file.name for file in files[:_EXAMPLES] if file.path not in marks]
    shown, suffix = ", ".join(examples[:_EXAMPLES]), PurePath(files[0].name).suffix
    return f"{prefix}*{suffix} ({len(files):,} files{counted}: {shown}, ...)"


def _size_label(entry: os.DirEntry[str]) -> str:
    try:
        return readable_size(entry.stat().st_size)
    except OSError:
        return "unreadable"
