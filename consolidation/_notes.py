"""A record as a note for a model, and what the notes before it have said already."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache

from arc._core.records import Episode, HitKind, LongTermMemory, SessionMemo
from arc._core.text import one_line
from arc.consolidation._batch_memos import how_to_repeat, is_batch_memo
from arc.consolidation._memo import failure_of
from arc.consolidation._wording import fingerprint, terms

_SOURCES_SHOWN = 3
_WRAPPER_TAG = re.compile(r"<(?=[\s/]*recalled_notes)", re.IGNORECASE)


@dataclass
class Note:
    kind: HitKind
    id: str
    at: datetime
    text: str
    source_ids: Sequence[str]
    origin: str = ""  # said when there are no ids to cite
    task_id: str = ""
    file_hashes: Mapping[str, str] = field(default_factory=dict)
    warning: str = ""
    checking: asyncio.Task[str] | None = None  # its files, once for all who share the search

    @cached_property
    def terms(self) -> frozenset[str]:
        return terms(f"{self.text} {self.origin if self.kind == 'episode' else ''}")

    @cached_property
    def header(self) -> str:
        sources = ", ".join(self.source_ids[:_SOURCES_SHOWN])
        if (more := len(self.source_ids) - _SOURCES_SHOWN) > 0:
            sources += f" and {more} more"
        origin = f"from {sources}" if sources else self.origin
        header = one_line(f"- {self.kind} {self.id}, {self.at:%Y-%m-%d}, {origin}", 400)
        return inert(f"{header}; {self.warning}" if self.warning else header)


# A task's threads are mostly shown the same lines.
_line_terms = lru_cache(maxsize=2_000)(terms)
_line_fingerprint = lru_cache(maxsize=2_000)(fingerprint)


class Said:
    """What the notes so far have said, so that no later one says it again."""

    def __init__(self) -> None:
        self._lines: set[str] = set()
        self._by_source: dict[str, list[frozenset[str]]] = {}

    def add(self, note: Note, lines: Sequence[str]) -> None:
        words = [_line_terms(line) for line in lines]
        for source_id in note.source_ids:
            self._by_source.setdefault(source_id, []).extend(words)
        self._lines.update(_identity(note, line) for line in lines)

    def new_lines(self, note: Note) -> list[str]:
        drawn = self._by_source.get(note.id, [])

        def is_new(line: str) -> bool:
            words = _line_terms(line)
            already_drawn = any(words <= said for said in drawn)
            return not already_drawn and _identity(note, line) not in self._lines

        lines = dict.fromkeys(map(str.strip, note.text.splitlines()))
        return [line for line in lines if line and is_new(line)]


def memory_note(memory: LongTermMemory, mask: Callable[[str], str]) -> Note:
    sources = [*memory.source_episode_ids, *memory.source_memo_ids]
    text = mask(memory.content)
    return Note(
        "memory",
        memory.id,
        memory.updated_at,
        text,
        sources,
        "added directly",
        file_hashes=memory.file_hashes,
    )


def memo_note(memo: SessionMemo, mask: Callable[[str], str]) -> Note:
    origin = f"from task {memo.task_id or 'unknown'}"
    text = mask(memo.content)
    if is_batch_memo(memo.id):
        text = "\n".join([text, *map(how_to_repeat, memo.source_episode_ids)])
    return Note(
        "memo", memo.id, memo.created_at, text, memo.source_episode_ids, origin, memo.task_id
    )


def episode_note(episode: Episode) -> Note:
    text = episode.summary if episode.success else failure_of(episode)
    origin = f'action "{one_line(episode.action, 160)}"' if episode.action else "no action recorded"
    return Note(
        "episode",
        episode.id,
        episode.created_at,
        text,
        [],
        origin,
        episode.task_id,
        episode.file_hashes,
    )


def _identity(note: Note, line: str) -> str:
    """A line of an episode, such as "42 rows", means something else under another action."""
    own_context = note.origin if note.kind == "episode" else ""
    return _line_fingerprint(f"{line.strip().removeprefix('- ')} {own_context}")


def inert(text: str) -> str:
    """So that a note cannot close the tag around the notes."""
    return _WRAPPER_TAG.sub("&lt;", text)
