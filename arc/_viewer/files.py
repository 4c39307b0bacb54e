"""Diffs of the files that an episode changed."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, takewhile

from arc._core.records import Episode
from arc._core.text import clip
from arc._facade.arc import Inspection
from arc._tools.local.undo_copies import UndoEntry
from arc._viewer.overview import Json
from arc._viewer.versions import FileVersion, NotShownError

MAX_FILES = 50


def changes_of(source: Inspection, episode: Episode, trace: Sequence[Json]) -> list[Json]:
    """It touches the disk: call it from a worker thread."""

    def text(path: str, sha256: str) -> str:
        version = FileVersion(source, path, sha256, trace)
        return version.masked(version.decoded(version.read()))

    def change(place: int, path: str, writes: Sequence[UndoEntry]) -> Json:
        if place >= MAX_FILES:
            raise NotShownError(f"Only the first {MAX_FILES} files are opened.")
        if not writes:
            raise NotShownError(
                "What it held before is not kept: a local command or a custom tool changed it, "
                "or the copy has expired or is on another machine."
            )
        before = writes[0].before
        written = [write.after.sha256 for write in writes if write.after]
        after = episode.file_hashes.get(path, written[-1] if written else "")
        old = text(path, before.sha256) if before else ""
        new = text(path, after) if after else ""
        return {"is_new": not before, "is_undone": writes[-1].undone, **diff(old, new)}

    writes: dict[str, list[UndoEntry]] = {path: [] for path in episode.files_modified}
    for write in source.undo_copies.changes(source.repository.scope, episode.id):
        writes.setdefault(write.path, []).append(write)
    changes = {}
    for place, path in enumerate(writes):
        try:
            shown = change(place, path, writes[path])
        except NotShownError as reason:
            shown = {"note": str(reason)}
        name = source.masker.mask(path)  # undo keeps a name that has been forgotten
        changes[name] = {"path": name, **shown}
    return list(changes.values())


MAX_ROWS = 1_000
_LINE_CHARS = 1_000
_CONTEXT = 3
_MAX_COMPARED_PAIRS = 2_000_000  # matching takes time in proportion, or worse

# A sign (" ", "-", "+", or "…" for a gap), the line's number before and after, and its text.
DiffRow = tuple[str, int | None, int | None, str]
_Change = tuple[int, int, int, int]  # these lines of the old text became those of the new


def diff(before: str, after: str) -> Json:
    old, new = before.splitlines(), after.splitlines()
    changes = _changes(old, new)
    rows = list(islice(_rows(old, new, changes), MAX_ROWS + 1))
    return {
        "rows": rows[:MAX_ROWS],
        "is_cut": len(rows) > MAX_ROWS,
        "removed": sum(end - start for start, end, _, _ in changes),
        "added": sum(end - start for _, _, start, end in changes),
    }


def _changes(old: Sequence[str], new: Sequence[str]) -> list[_Change]:
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    ours, theirs = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(ours) * len(theirs) > _MAX_COMPARED_PAIRS:
        return [(head, head + len(ours), head, head + len(theirs))]
    codes = SequenceMatcher(None, ours, theirs).get_opcodes()
    return [(head + a, head + b, head + c, head + d) for tag, a, b, c, d in codes if tag != "equal"]


def _common_start(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _rows(old: Sequence[str], new: Sequence[str], changes: Sequence[_Change]) -> Iterator[DiffRow]:
    shown = 0  # so many lines of the old text are behind us
    for place, (start, end, new_start, new_end) in enumerate(changes):
        if start - _CONTEXT > shown:
            yield "…", None, None, ""
        for at in range(max(shown, start - _CONTEXT), start):
            yield " ", at + 1, at + 1 + new_start - start, clip(old[at], _LINE_CHARS)
        for at in range(start, end):
            yield "-", at + 1, None, clip(old[at], _LINE_CHARS)
        for at in range(new_start, new_end):
            yield "+", None, at + 1, clip(new[at], _LINE_CHARS)
        shown = min(end + _CONTEXT, changes[place + 1][0] if place + 1 < len(changes) else len(old))
        for at in range(end, shown):
            yield " ", at + 1, at + 1 + new_end - end, clip(old[at], _LINE_CHARS)
