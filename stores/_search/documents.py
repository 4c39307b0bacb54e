"""What of each record is searched, what ranking knows of it, and what a hit shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from arc._core.records import Episode, Hit, HitKind, LongTermMemory, SessionMemo, is_rerun
from arc._core.repository import MALFORMED
from arc._core.store import Row
from arc._core.words import PASSAGE_CHARS, passages_of

KINDS: tuple[HitKind, ...] = get_args(HitKind)

# "Ada Lovelace: ..." or "sales.csv: ...": who speaks, or what the text is about.
_LABEL = re.compile(r"\s*([\w./-]{1,60}(?: [\w.-]{1,30}){0,2}):\s")
_TURN_CHARS, _FEW_WORDS_CHARS = 600, 60


@dataclass(frozen=True)
class IndexedRecord:
    """A record as the index sees it.

    A superseded memory has one too. It is never returned, but tells which records are out of date.
    """

    hit: Hit
    time: datetime
    action: str = ""
    label: str = ""
    paths: Sequence[str] = ()
    stands_alone: bool = True  # an episode with no action is a remark in its session
    session: str = ""
    position: int = 0
    parent_ids: Sequence[str] = ()
    superseded_by: str | None = None
    is_lesson: bool = False

    @property
    def is_turn(self) -> bool:
        """Whether it is a remark that needs those around it: a speaker's turn, or a few words."""
        size = len(self.hit.text)
        return not self.stands_alone and size <= (_TURN_CHARS if self.label else _FEW_WORDS_CHARS)

    @property
    def passages(self) -> list[str]:
        """What is searched. The action counts as part of the first."""
        text = self.hit.text
        first, *rest = map("".join, passages_of(text)) if len(text) > PASSAGE_CHARS else [text]
        return [f"{self.action}\n{first}", *rest]


def document_of(row: Row) -> IndexedRecord | None:
    """Parse a row. None for a record that plays no part in any search."""
    if row.data is None:
        return None
    try:
        return _PARSERS[row.kind](row.data)
    except MALFORMED:  # one unreadable record must not stop every search
        return None


def text_to_embed(row: Row) -> str | None:
    """What stands for a record in the vector index; None if no search should return it."""
    document = document_of(row)
    if document is None or document.superseded_by is not None:
        return None
    return f"{document.action}\n{document.hit.text}".strip() or None


def _episode(data: bytes) -> IndexedRecord | None:
    episode = Episode.model_validate_json(data)
    if episode.is_row or is_rerun(episode.id):
        return None
    files = [*episode.files_read, *episode.files_modified, *(a.path for a in episode.artifacts)]
    return IndexedRecord(
        _hit("episode", episode, episode.summary, []),
        episode.created_at,
        action=episode.action,
        label=_label(episode.summary),
        paths=files,
        stands_alone=bool(episode.action),
        session=episode.session_id or episode.task_id,
        position=episode.index,
        parent_ids=episode.parent_episode_ids,
    )


def _memo(data: bytes) -> IndexedRecord:
    memo = SessionMemo.model_validate_json(data)
    hit = _hit("memo", memo, memo.content, memo.source_episode_ids)
    return IndexedRecord(hit, memo.created_at)


def _memory(data: bytes) -> IndexedRecord | None:
    memory = LongTermMemory.model_validate_json(data)
    if not memory.active and memory.superseded_by is None:
        return None
    sources = [*memory.source_memo_ids, *memory.source_episode_ids]
    return IndexedRecord(
        _hit("memory", memory, memory.content, sources),
        memory.valid_from,
        label=_label(memory.content),
        paths=list(memory.file_hashes),
        superseded_by=memory.superseded_by,
        is_lesson=memory.category == "lesson",
    )


_PARSERS = {"episode": _episode, "memo": _memo, "memory": _memory}


def _label(text: str) -> str:
    return label[1] if (label := _LABEL.match(text)) else ""


def _hit(
    kind: HitKind, record: Episode | SessionMemo | LongTermMemory, text: str, sources: list[str]
) -> Hit:
    return Hit(
        kind=kind,
        id=record.id,
        text=text,
        score=0,
        created_at=record.created_at,
        source_ids=sources,
    )
