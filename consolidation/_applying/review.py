"""Checking proposed changes one by one, and entering those that pass."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from arc._core.records import Episode, LongTermMemory
from arc._core.repository import Repository
from arc._core.text import one_line, well_formed
from arc.consolidation._applying.ledger import Ledger
from arc.consolidation._control.forgotten import without_forgotten
from arc.consolidation._findings import Shown
from arc.consolidation._long_term import PERSONS_CATEGORY, is_a_persons, memory_id_of
from arc.consolidation._policies.protocol import Add, Batch, Change, Reinforce, Retire, Supersede

CONTENT_CHARS = 2_000
_REASON_CHARS = 300
_CATEGORY = re.compile(r"[a-z][a-z_-]{0,29}")


class _Refusal(Exception):
    pass


class Review:
    """`rejected` gets a line for each change that does not pass. None quotes its content."""

    def __init__(
        self, ledger: Ledger, batch: Batch, recalled: Mapping[str, str], mask: Callable[[str], str]
    ) -> None:
        self._ledger = ledger
        self._batch = batch
        self._recalled = recalled
        self._mask = mask
        self._episodes = {episode.id: episode for episode in batch.episodes}
        self._shown: dict[tuple[str, ...], Shown] = {}
        self.rejected: list[str] = []

    async def load(self, repository: Repository, proposed: Sequence[object]) -> dict[int, Change]:
        """The well-formed changes by their number, with the memories they name in the ledger."""
        changes: dict[int, Change] = {}
        for number, item in enumerate(proposed, 1):
            try:
                changes[number] = self._cleaned(item)
            except _Refusal as refusal:
                self._reject(number, item, str(refusal))
        contents = {n: c.content for n, c in changes.items() if isinstance(c, Add | Supersede)}
        allowed = set(await without_forgotten(repository, list(contents.values())))
        for number, content in contents.items():
            if content not in allowed:
                self._reject(number, changes.pop(number), "it says something that was forgotten")
        named = [change.memory_id for change in changes.values() if not isinstance(change, Add)]
        await self._ledger.load([*named, *map(memory_id_of, allowed)])
        return changes

    def enter(self, changes: Mapping[int, Change]) -> None:
        for number, change in changes.items():
            try:
                self._enter(change)
            except _Refusal as refusal:
                self._reject(number, change, str(refusal))

    def _cleaned(self, proposed: object) -> Change:
        item = _typed(proposed)
        if not isinstance(item, Add):
            item = replace(item, memory_id=well_formed(item.memory_id))
        if isinstance(item, Add | Supersede):
            if len(item.content) > CONTENT_CHARS:
                raise _Refusal(f"its content is over {CONTENT_CHARS:,} characters")
            if not item.content.strip():
                raise _Refusal("its content is empty")
            item = replace(item, content=self._mask(well_formed(item.content)).strip())
        if isinstance(item, Supersede | Retire):
            if not item.reason.strip():
                raise _Refusal("it gives no reason")
            reason = one_line(self._mask(well_formed(item.reason)), _REASON_CHARS)
            item = replace(item, reason=reason)
        if isinstance(item, Add) and item.category == PERSONS_CATEGORY:
            raise _Refusal(f"the category {item.category!r} is for what a person said")
        if isinstance(item, Add) and not _CATEGORY.fullmatch(item.category):
            raise _Refusal("its category must be one lowercase word")
        return item

    def _enter(self, change: Change) -> None:
        ledger = self._ledger
        match change:
            case Add(content, ids, category):
                ledger.state(content, category, self._witnesses(ids, content, category))
            case Reinforce(memory_id, ids):
                memory = self._active(memory_id)
                ledger.cite(memory, self._witnesses(ids, memory.content, memory.category))
            case Supersede(memory_id, content, ids, reason):
                memory = self._active(memory_id)
                if memory_id_of(content) == memory_id_of(memory.content):
                    raise _Refusal("it says the same as the memory it would replace")
                category = "fact" if is_a_persons(memory) else memory.category
                proposed = ledger.state(content, category, self._witnesses(ids, content, category))
                ledger.settle(memory, proposed, reason)
            case Retire(memory_id, reason):
                ledger.retire(self._retirable(memory_id), reason, self._batch.now)

    def _active(self, memory_id: str) -> LongTermMemory:
        memory = self._ledger.memories.get(memory_id)
        if memory is None:
            raise _Refusal(f"this scope has no memory {self._quoted(memory_id)}")
        if not memory.active:
            raise _Refusal(f"{memory.id} is no longer active")
        return memory

    def _retirable(self, memory_id: str) -> LongTermMemory:
        memory = self._active(memory_id)
        if is_a_persons(memory):
            raise _Refusal(f"{memory.id} is what a person said")
        if memory.updated_at > self._batch.now:
            raise _Refusal(f"{memory.id} is newer than these episodes")
        if memory.category != "lesson" and not any(e.success for e in self._batch.episodes):
            raise _Refusal("none of these episodes completed")
        return memory

    def _witnesses(self, ids: Sequence[str], content: str, category: str) -> list[Episode]:
        """Those of the cited episodes that count as evidence for the content."""
        if not ids:
            raise _Refusal("it cites no episode")
        for episode_id in ids:
            if episode_id not in self._episodes:
                raise _Refusal(f"the episode {self._quoted(episode_id)} is not in this batch")
        cited = [self._episodes[episode_id] for episode_id in dict.fromkeys(ids)]
        if not (cited := [e for e in cited if e.success or category == "lesson"]):
            raise _Refusal("an episode that did not complete can only teach a lesson")
        if not (cited := [e for e in cited if not self._was_shown(e, content)]):
            raise _Refusal("it only repeats a recalled note")
        return cited

    def _was_shown(self, episode: Episode, content: str) -> bool:
        ids = tuple(episode.recalled_ids)
        if not ids:
            return False
        known = self._ledger.worded(content)
        if known and known.active and known.id in ids:
            return True
        if ids not in self._shown:
            self._shown[ids] = Shown([self._recalled[i] for i in ids if i in self._recalled])
        return self._shown[ids].is_repeated_by(content)

    def _quoted(self, record_id: str) -> str:
        return repr(one_line(self._mask(record_id), 60))

    def _reject(self, number: int, item: object, why: str) -> None:
        task_id = self._batch.memo.task_id
        self.rejected.append(f"Task {task_id}, change {number} ({type(item).__name__}): {why}.")


def _typed(item: object) -> Change:
    if not isinstance(item, Change):
        raise _Refusal("it is not an Add, Reinforce, Supersede or Retire")
    for name, value in vars(item).items():
        if name != "episode_ids" and not isinstance(value, str):
            raise _Refusal(f"its {name} must be text")
        if name == "episode_ids" and not _is_a_list_of_ids(value):
            raise _Refusal("its episode_ids must be a list of ids")
    return item


def _is_a_list_of_ids(value: object) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(each, str) for each in value)
