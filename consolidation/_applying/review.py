"""Checking proposed changes one by one, and entering those that pass."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from arc._core.records import Episode, LongTermMemory
from arc._core.repository import Repository
from arc._core.text import one_line, well_formed
from arc.consolidation._applying.ledger import MemoryTransaction
from arc.consolidation._control.forgotten import without_forgotten
from arc.consolidation._dates import last_said, resolve_dates
from arc.consolidation._findings import (
    RecalledNotes,
    is_established,
)
from arc.consolidation._long_term import LESSON, PERSONS_CATEGORY, is_a_persons, memory_id_of
from arc.consolidation._policies.protocol import Add, Batch, Change, Reinforce, Retire, Supersede

CONTENT_CHARS = 2_000
_REASON_CHARS = 300
_CATEGORY = re.compile(r"[a-z][a-z_-]{0,29}")


class _Rejection(Exception):
    pass


class ChangeReview:
    """`rejected` gets a line for each change that does not pass. None quotes its content."""

    def __init__(
        self,
        transaction: MemoryTransaction,
        batch: Batch,
        recalled: Mapping[str, str],
        mask: Callable[[str], str],
    ) -> None:
        self._transaction = transaction
        self._batch = batch
        self._recalled = recalled
        self._mask = mask
        self._episodes = {episode.id: episode for episode in batch.episodes}
        self.rejected: list[str] = []

    async def load(self, repository: Repository, proposed: Sequence[object]) -> dict[int, Change]:
        """The well-formed changes by their number. Loads the memories that they name."""
        changes: dict[int, Change] = {}
        for number, item in enumerate(proposed, 1):
            try:
                changes[number] = self._cleaned(item)
            except _Rejection as rejection:
                self._reject(number, item, str(rejection))
        contents = {n: c.content for n, c in changes.items() if isinstance(c, Add | Supersede)}
        allowed = set(await without_forgotten(repository, list(contents.values())))
        for number, content in contents.items():
            if content not in allowed:
                self._reject(number, changes.pop(number), "it says something that was forgotten")
        named = [change.memory_id for change in changes.values() if not isinstance(change, Add)]
        await self._transaction.load([*named, *map(memory_id_of, allowed)])
        return changes

    def enter(self, changes: Mapping[int, Change]) -> None:
        for number, change in changes.items():
            try:
                self._enter(change)
            except _Rejection as rejection:
                self._reject(number, change, str(rejection))

    def _cleaned(self, proposed: object) -> Change:
        item = _typed(proposed)
        if not isinstance(item, Add):
            item = replace(item, memory_id=well_formed(item.memory_id))
        if isinstance(item, Add | Supersede):
            if len(item.content) > CONTENT_CHARS:
                raise _Rejection(f"its content is over {CONTENT_CHARS:,} characters")
            if not item.content.strip():
                raise _Rejection("its content is empty")
            content = self._mask(well_formed(item.content)).strip()
            item = replace(item, content=self._dated(content, item.episode_ids))
        if isinstance(item, Supersede | Retire):
            if not item.reason.strip():
                raise _Rejection("it gives no reason")
            reason = one_line(self._mask(well_formed(item.reason)), _REASON_CHARS)
            item = replace(item, reason=reason)
        if isinstance(item, Add) and item.category == PERSONS_CATEGORY:
            raise _Rejection(f"the category {item.category!r} is for what a person said")
        if isinstance(item, Add) and not _CATEGORY.fullmatch(item.category):
            raise _Rejection("its category must be one lowercase word")
        return item

    def _dated(self, content: str, ids: Sequence[str]) -> str:
        """With relative dates resolved against the latest cited episode that has one itself."""
        zone = self._batch.time_zone
        cited = [self._episodes[each] for each in ids if each in self._episodes]
        if not cited or resolve_dates(content, cited[0].created_at, zone) == content:
            return content
        relative = [e for e in cited if resolve_dates(e.summary, e.created_at, zone) != e.summary]
        return resolve_dates(content, max(e.created_at for e in relative or cited), zone)

    def _enter(self, change: Change) -> None:
        if self._batch.was_wrong and not (isinstance(change, Add) and change.category == LESSON):
            raise _Rejection("a task that was marked wrong can only add a lesson")
        transaction = self._transaction
        match change:
            case Add(content, ids, category):
                transaction.add(content, category, self._evidence(ids, content, category))
            case Reinforce(memory_id, ids):
                memory = self._active(memory_id)
                transaction.cite(memory, self._evidence(ids, memory.content, memory.category))
            case Supersede(memory_id, content, ids, reason):
                memory = self._active(memory_id)
                if memory_id_of(content) == memory_id_of(memory.content):
                    raise _Rejection("it says the same as the memory it would replace")
                category = "fact" if is_a_persons(memory) else memory.category
                proposed = transaction.add(
                    content, category, self._evidence(ids, content, category)
                )
                transaction.resolve_conflict(memory, proposed, reason)
            case Retire(memory_id, reason):
                transaction.retire(self._retirable(memory_id), reason, self._batch.now)

    def _active(self, memory_id: str) -> LongTermMemory:
        memory = self._transaction.memories.get(memory_id)
        if memory is None:
            raise _Rejection(f"this scope has no memory {self._quoted(memory_id)}")
        if not memory.active:
            raise _Rejection(f"{memory.id} is no longer active")
        return memory

    def _retirable(self, memory_id: str) -> LongTermMemory:
        memory = self._active(memory_id)
        if is_a_persons(memory):
            raise _Rejection(f"{memory.id} is what a person said")
        if last_said(memory) > self._batch.now:
            raise _Rejection(f"{memory.id} is newer than these episodes")
        if memory.category != LESSON and not any(e.success for e in self._batch.episodes):
            raise _Rejection("none of these episodes completed")
        return memory

    def _evidence(self, ids: Sequence[str], content: str, category: str) -> list[Episode]:
        """Those of the cited episodes that count as evidence for the content."""
        if not ids:
            raise _Rejection("it cites no episode")
        for episode_id in ids:
            if episode_id not in self._episodes:
                raise _Rejection(f"the episode {self._quoted(episode_id)} is not in this batch")
        cited = [self._episodes[episode_id] for episode_id in dict.fromkeys(ids)]
        cited = [e for e in cited if category == LESSON or e.success or is_established(content, e)]
        if not cited:
            raise _Rejection("its episode did not complete, and did not report this as found")
        if not (cited := [e for e in cited if not self._was_shown(e, content)]):
            raise _Rejection("it only repeats a recalled note")
        return cited

    def _was_shown(self, episode: Episode, content: str) -> bool:
        ids = episode.recalled_ids
        if not ids:
            return False
        known = self._transaction.with_wording(content)
        if known and known.active and known.id in ids:
            return True
        notes = [self._recalled[each] for each in ids if each in self._recalled]
        return RecalledNotes(notes).are_repeated_by(content)

    def _quoted(self, record_id: str) -> str:
        return repr(one_line(self._mask(record_id), 60))

    def _reject(self, number: int, item: object, why: str) -> None:
        task_id = self._batch.memo.task_id
        self.rejected.append(f"Task {task_id}, change {number} ({type(item).__name__}): {why}.")


def _typed(item: object) -> Change:
    if not isinstance(item, Change):
        raise _Rejection("it is not an Add, Reinforce, Supersede or Retire")
    for name, value in vars(item).items():
        if name != "episode_ids" and not isinstance(value, str):
            raise _Rejection(f"its {name} must be text")
        if name == "episode_ids" and not _is_a_list_of_ids(value):
            raise _Rejection("its episode_ids must be a list of ids")
    return item


def _is_a_list_of_ids(value: object) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(each, str) for each in value)
