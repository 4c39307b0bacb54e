"""Adding to long-term memory. A memory's id derives from its wording, so finding a repeat is one
look-up, however large the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arc._core.errors import ConfigError, ConflictError
from arc._core.records import LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc._core.store import Put
from arc._core.text import derived_id, well_formed
from arc.consolidation._findings import Finding
from arc.consolidation._wording import fingerprint

NOTE_CHARS = 4_000
MAX_SOURCES = 1_000


@dataclass(frozen=True)
class Changes:
    writes: list[Put]
    added: int
    reinforced: int


async def plan_changes(
    repository: Repository, findings: Sequence[Finding], memo: SessionMemo
) -> Changes:
    """The writes that add new findings and give repeated ones their new sources."""
    table = repository.memories
    repeats: dict[str, list[Finding]] = {}
    for finding in findings:
        repeats.setdefault(derived_id("mem", finding.key), []).append(finding)
    found = await repository.store.get(repository.scope, table.kind, list(repeats))
    rows = {row.id: row for row in found}
    writes = []
    for memory_id, group in repeats.items():
        row, at = rows.get(memory_id), group[0].episode.created_at
        memory = (
            table.parse(row)
            if row
            else LongTermMemory(id=memory_id, content=group[0].text, created_at=at, updated_at=at)
        )
        writes.append(table.put(_citing(memory, group, memo), row.revision if row else 0))
    return Changes(writes, added=len(writes) - len(rows), reinforced=len(rows))


async def keep_note(
    repository: Repository,
    text: str,
    mask: Callable[[str], str],
    *,
    task_id: str = "",
    session_id: str = "",
) -> LongTermMemory:
    """Store a text as given. One that comes from a task gets a memo there, as its source."""
    if not text.strip():
        raise ConfigError("There is nothing to remember: the text is empty.")
    if len(text) > NOTE_CHARS:
        raise ConfigError(
            f"A memory holds at most {NOTE_CHARS:,} characters, and this has {len(text):,}. "
            "Split it into separate facts."
        )
    content = mask(well_formed(text)).strip()
    memory_id = derived_id("mem", fingerprint(content))
    memory = LongTermMemory(id=memory_id, scope=repository.scope, content=content, category="note")
    writes = []
    if task_id:
        memo_id = derived_id("memo", task_id, memory_id)
        memo = SessionMemo(id=memo_id, task_id=task_id, session_id=session_id, content=content)
        memory.source_memo_ids = [memo_id]
        writes.append(repository.memos.put(memo))
    try:
        await repository.commit([*writes, repository.memories.put(memory, if_revision=0)])
    except ConflictError:
        if known := await repository.memories.get(memory_id):
            return known
        raise
    return memory


def _citing(memory: LongTermMemory, group: Sequence[Finding], memo: SessionMemo) -> LongTermMemory:
    episodes = [finding.episode for finding in group]
    times = [episode.created_at for episode in episodes]
    return memory.model_copy(
        update={
            "source_memo_ids": _joined(memory.source_memo_ids, [memo.id]),
            "source_episode_ids": _joined(memory.source_episode_ids, [e.id for e in episodes]),
            "created_at": min(memory.created_at, *times),
            "updated_at": max(memory.updated_at, *times),
        }
    )


def _joined(known: Sequence[str], new: Sequence[str]) -> list[str]:
    """Past the limit, the first source and the latest ones stay."""
    ids = list(dict.fromkeys([*known, *new]))
    return ids if len(ids) <= MAX_SOURCES else [ids[0], *ids[1 - MAX_SOURCES :]]
