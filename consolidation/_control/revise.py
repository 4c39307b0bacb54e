"""A person's changes to one memory: correcting it, and bringing it back."""

from collections.abc import Callable

from arc._core.errors import ConfigError
from arc._core.records import LongTermMemory, now
from arc._core.repository import Repository
from arc._core.text import derived_id, well_formed
from arc.consolidation._control.lookup import find_item
from arc.consolidation._long_term import (
    ACTIVE,
    NOTE_CHARS,
    PERSONS_CATEGORY,
    archived,
    memory_id_of,
)


async def correct(
    repository: Repository, memory_id: str, text: str, mask: Callable[[str], str]
) -> LongTermMemory:
    if not isinstance(text, str) or not text.strip() or len(text) > NOTE_CHARS:
        raise ConfigError(f"A correction must be a text of 1 to {NOTE_CHARS:,} characters.")
    table, content, at = repository.memories, mask(well_formed(text)).strip(), now()
    old, revision = await _memory(repository, memory_id)
    if old.superseded_by:
        successor = await table.get(old.superseded_by)
        if successor and successor.active and successor.content == content:
            return successor
        raise ConfigError(f"{old.id} was superseded by {old.superseded_by}: correct that one.")
    if old.active and old.content == content:
        return old
    new_id = memory_id_of(content)
    if new_id == old.id:  # only the spelling differs
        new_id = derived_id("mem", old.id, content)
    rows = await repository.store.get(repository.scope, table.kind, [new_id])
    new, history = LongTermMemory(id=new_id, scope=old.scope, content=content, valid_from=at), []
    known = repository.lenient.memories.read(rows[0]) if rows else None
    if known and known.active:
        new = known.model_copy(update={"support": known.support + 1})
    elif known:
        history.append(table.put(archived(known)))
    new = new.model_copy(update={"category": PERSONS_CATEGORY, "updated_at": at})
    ended = {"superseded_by": new_id, "valid_to": at, "reason": "Corrected by a person."}
    await repository.commit(
        [
            *history,
            table.put(old.model_copy(update={**ended, "updated_at": at}), revision),
            table.put(new, rows[0].revision if rows else 0),
        ]
    )
    return new


async def restore(repository: Repository, memory_id: str) -> LongTermMemory:
    memory, revision = await _memory(repository, memory_id)
    if not memory.active:
        memory = memory.model_copy(update={**ACTIVE, "updated_at": now()})
        await repository.commit([repository.memories.put(memory, revision)])
    return memory


async def _memory(repository: Repository, memory_id: str) -> tuple[LongTermMemory, int]:
    for row in await repository.store.get(repository.scope, repository.memories.kind, [memory_id]):
        return repository.memories.parse(row), row.revision
    await find_item(repository, memory_id)
    raise ConfigError(
        f"{memory_id} records what happened, so it can be forgotten but not changed. "
        "Give the id of a long-term memory."
    )
