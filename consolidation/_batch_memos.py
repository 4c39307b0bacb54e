"""What memory keeps of a batch: a memo that says how to run it again, and the files it read."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from arc._core.last_reads import LastRead
from arc._core.records import SessionMemo, ThreadBatch
from arc._core.repository import Repository
from arc._core.text import derived_id, one_line

_PREFIX = "memo_batch"


def is_batch_memo(memo_id: str) -> bool:
    return memo_id.startswith(f"{_PREFIX}_")


def how_to_repeat(batch_id: str) -> str:
    return f'Thread(for_each="{batch_id}") runs it again, on new, changed and failed items only.'


async def batch_memos(
    repository: Repository,
    batches: Sequence[ThreadBatch],
    session_id: str,
    mask: Callable[[str], str],
) -> list[SessionMemo]:
    """Those to write. One action over one glob has one id, so the latest batch's takes over."""
    repeatable = [b for b in batches if b.template and (b.glob or b.is_typed) and not b.table]
    repeatable.sort(key=lambda batch: batch.created_at)
    memos = {memo.id: memo for memo in (_memo(each, session_id, mask) for each in repeatable)}
    for stored in await repository.memos.get_many(list(memos)) if memos else ():
        if stored.created_at >= memos[stored.id].created_at:
            del memos[stored.id]
    return list(memos.values())


def reads_in(batch: ThreadBatch) -> Iterator[tuple[str, LastRead]]:
    """The files that were its items, known without reading any item's episode."""
    at = batch.created_at.timestamp()
    if batch.table:
        yield batch.table, (at, batch.id)
    elif batch.glob or (batch.is_typed and not batch.items_are_json):
        for item, episode_id in zip(batch.items, batch.episode_ids, strict=False):
            if batch.glob or "." in item:
                yield item, (at, episode_id)


def _memo(batch: ThreadBatch, session_id: str, mask: Callable[[str], str]) -> SessionMemo:
    assert batch.template is not None
    over = batch.glob or _list_of(batch)
    count = f"{len(batch.items):,} item{'s' * (len(batch.items) != 1)}"
    action = one_line(mask(batch.template.action), 400)
    lines = [f'Batch over {one_line(mask(over), 200)} ({count}): "{action}"']
    fields = (batch.template.output_schema or {}).get("properties")
    if fields and isinstance(fields, dict):
        lines.append(f"Fields: {one_line(mask(', '.join(fields)), 300)}")
    return SessionMemo(
        id=derived_id(_PREFIX, batch.template.action, over),
        scope=batch.scope,
        task_id=batch.task_id,
        session_id=session_id,
        content="\n".join(lines),
        source_episode_ids=[batch.id],
        created_at=batch.created_at,
    )


def _list_of(batch: ThreadBatch) -> str:
    folders = set() if batch.items_are_json else set(map(posixpath.dirname, batch.items))
    folder = folders.pop() if len(folders) == 1 else ""
    return f"a list of files in {folder}/" if folder else "a list"
