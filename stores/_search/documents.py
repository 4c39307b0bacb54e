"""What of each record is searched, and what a hit shows."""

from dataclasses import dataclass
from typing import get_args

from pydantic import ValidationError

from arc._core.records import Episode, Hit, HitKind, LongTermMemory, SessionMemo
from arc._core.store import Row

KINDS: tuple[HitKind, ...] = get_args(HitKind)


@dataclass(frozen=True)
class Document:
    searchable: str
    hit: Hit


def document_of(row: Row) -> Document | None:
    """None for a record that no search should return."""
    if row.data is None:
        return None
    try:
        return _parse(row.kind, row.data)
    except ValidationError:  # one unreadable record must not stop every search
        return None


def _parse(kind: str, data: bytes) -> Document | None:
    if kind == "episode":
        episode = Episode.model_validate_json(data)
        hit = _hit("episode", episode, episode.summary, [])
        return Document(f"{episode.action}\n{episode.summary}", hit)
    if kind == "memo":
        memo = SessionMemo.model_validate_json(data)
        return Document(memo.content, _hit("memo", memo, memo.content, memo.source_episode_ids))
    memory = LongTermMemory.model_validate_json(data)
    if not memory.active:
        return None
    sources = [*memory.source_memo_ids, *memory.source_episode_ids]
    return Document(memory.content, _hit("memory", memory, memory.content, sources))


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


def text_to_embed(row: Row) -> str | None:
    """What stands for a record in the vector index; None if no search should return it."""
    document = document_of(row)
    return (document.searchable.strip() or None) if document else None
