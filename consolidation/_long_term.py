"""A memory's identity, and notes from people.

A memory's id derives from its wording, so finding a repeat is one look-up, however large the store.
"""

import re
from collections.abc import Callable

from arc._core.errors import ConfigError, ConflictError
from arc._core.records import LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc._core.text import derived_id, well_formed
from arc.consolidation._wording import fingerprint

NOTE_CHARS = 4_000
PERSONS_CATEGORY = "note"
LESSON = "lesson"
ACTIVE = {"valid_to": None, "superseded_by": None, "reason": None}  # the fields of one that holds

_MARK = re.compile(
    r"(?:(?<=\d)|(?<=\d ))(?:[kKmMgGtT][bB](?:ps|it)?|[mM](?:[WVAJgm]h?|Hz|Pa)?)\b"  # mW, MW
    r"|(?<!\S)-[A-Za-z]\b"  # -r, -R
    r"|(?<=[a-z] )A\b"  # plan A
    r"|(?<=\d)['\"](?!\w)"  # feet, inches
    r"|\((?=[$€£]?\d[\d.,]*\))"  # an accountant's minus
)


def memory_id_of(content: str) -> str:
    return derived_id("mem", fingerprint(content), *significant_marks(content))


def significant_marks(text: str) -> list[str]:
    """The case and punctuation that change what a text says, though its fingerprint omits them."""
    return _MARK.findall(text)


def is_a_persons(memory: LongTermMemory) -> bool:
    """Whether someone said to remember it, or corrected a memory to it."""
    return memory.category == PERSONS_CATEGORY


async def persons_notes(repository: Repository, limit: int) -> list[LongTermMemory]:
    """The newest active memories that are a person's."""
    asked = limit
    while True:
        notes = await repository.memories.recent(asked, ("category", PERSONS_CATEGORY))
        active = [note for note in notes if note.active]
        if len(active) >= limit or len(notes) < asked:
            return active[:limit]
        asked *= 4


def archived(memory: LongTermMemory) -> LongTermMemory:
    """An ended memory under an id of its own, for when its wording comes to hold again."""
    period = f"{memory.valid_from} {memory.valid_to}"
    return memory.model_copy(update={"id": derived_id("mem", memory.id, period)})


def first_and_latest(source_ids: list[str], limit: int) -> list[str]:
    return source_ids if len(source_ids) <= limit else [source_ids[0], *source_ids[1 - limit :]]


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
    while True:
        try:
            return await _store_note(repository, content, task_id, session_id)
        except ConflictError:
            continue  # another writer was first, so look again


async def _store_note(
    repository: Repository, content: str, task_id: str, session_id: str
) -> LongTermMemory:
    table, memory_id = repository.memories, memory_id_of(content)
    rows = await repository.store.get(repository.scope, table.kind, [memory_id])
    note = LongTermMemory(
        id=memory_id, scope=repository.scope, content=content, category=PERSONS_CATEGORY
    )
    writes = []
    if rows and (known := repository.lenient.memories.read(rows[0])):
        if not known.active:
            writes.append(table.put(archived(known)))
        elif is_a_persons(known):
            return known
        else:
            vouched = {"support": known.support + 1, "updated_at": note.updated_at}
            note = known.model_copy(update={"category": PERSONS_CATEGORY, **vouched})
    if task_id:
        memo_id = derived_id("memo", task_id, memory_id)
        memo = SessionMemo(id=memo_id, task_id=task_id, session_id=session_id, content=content)
        note.source_memo_ids = [*note.source_memo_ids, memo_id]
        writes.append(repository.memos.put(memo))
    await repository.commit([*writes, table.put(note, rows[0].revision if rows else 0)])
    return note
