"""The memories that one transaction touches, and the rules of time that hold for any policy."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from arc._core.records import Episode, LongTermMemory
from arc._core.repository import Repository
from arc._core.store import Put
from arc.consolidation._applying.catalogue import Catalogue, retention_score
from arc.consolidation._dates import last_said
from arc.consolidation._long_term import archived, first_and_latest, is_a_persons, memory_id_of

MAX_SOURCES = 1_000
# Stored memories are recognised by these two reasons, so their wording must stay.
_NO_ROOM = "The scope was full, and this was among the least supported and oldest."
_REDRAWN = "Drawn by the rules while the model was unavailable, and replaced by its reading."


def was_found_wrong(memory: LongTermMemory) -> bool:
    """Whether it has ended, other than for lack of room or by being drawn again."""
    return not memory.active and memory.reason not in (_NO_ROOM, _REDRAWN)


class MemoryTransaction:
    """Nothing is stored until `writes` are committed, and those fail if a memory has changed."""

    def __init__(self, repository: Repository, memo_id: str) -> None:
        self._repository = repository
        self._memo_id = memo_id
        self._revisions: dict[str, int] = {}
        self._by_wording: dict[str, str] = {}
        self.before: dict[str, LongTermMemory] = {}
        self.memories: dict[str, LongTermMemory] = {}

    async def load(self, ids: Iterable[str]) -> None:
        repository, table = self._repository, self._repository.memories
        wanted = [each for each in dict.fromkeys(ids) if each not in self.memories]
        for row in await repository.store.get(repository.scope, table.kind, wanted):
            self._revisions[row.id] = row.revision
            if (memory := table.read(row)) is None:
                continue  # damaged, so the same statement replaces it
            self.before[row.id] = self.memories[row.id] = memory
            if memory.active:  # an imported memory may have any id
                self._by_wording[memory_id_of(memory.content)] = row.id

    def with_wording(self, content: str) -> LongTermMemory | None:
        memory_id = memory_id_of(content)
        return self.memories.get(self._by_wording.get(memory_id, memory_id))

    def add(self, content: str, category: str, episodes: Sequence[Episode]) -> LongTermMemory:
        """Record that the episodes said this. Said before its end, it only adds to history."""
        first, last = _span(episodes)
        known = self.with_wording(content)
        if known and known.reason in (_NO_ROOM, _REDRAWN):  # it was never found to be wrong
            known = self.update(known, valid_to=None, reason=None, category=category)
        if known and (known.active or (known.valid_to and last < known.valid_to)):
            return self.cite(known, episodes)
        if known:
            earlier = archived(known)
            self.memories[earlier.id] = earlier
        memory = LongTermMemory(
            id=known.id if known else memory_id_of(content),
            content=content,
            category=category,
            support=0,
            created_at=first,
            valid_from=first,
            updated_at=last,
        )
        return self.cite(memory, episodes)

    def cite(self, memory: LongTermMemory, episodes: Sequence[Episode]) -> LongTermMemory:
        first, last = _span(episodes)
        ids = [episode.id for episode in episodes]
        return self.update(
            memory,
            support=memory.support + len(set(ids).difference(memory.source_episode_ids)),
            source_episode_ids=_joined(memory.source_episode_ids, ids),
            source_memo_ids=_joined(memory.source_memo_ids, [self._memo_id]),
            # The age of a person's note decides whether it is among the standing notes.
            created_at=memory.created_at if is_a_persons(memory) else min(memory.created_at, first),
            valid_from=min(memory.valid_from, first),
            updated_at=max(last_said(memory), last),
        )

    def resolve_conflict(
        self, stored: LongTermMemory, proposed: LongTermMemory, reason: str
    ) -> None:
        """Of two that conflict, the one that was last said earlier ends."""
        if proposed.updated_at >= last_said(stored):
            old, new = stored, proposed
        else:
            old, new, reason = proposed, stored, "A later statement was already stored."
        if old.active:
            ended = new.valid_from if new.valid_from >= old.updated_at else new.updated_at
            self.update(old, valid_to=ended, superseded_by=new.id, reason=reason)

    def retire(self, memory: LongTermMemory, reason: str, at: datetime) -> None:
        self.update(memory, valid_to=max(at, memory.updated_at), reason=reason)

    def withdraw(self, ids: Collection[str], episode_ids: Collection[str], at: datetime) -> None:
        """Undo what the rules drew from these episodes, unless others have vouched for it since."""
        drafts = [self.memories[each] for each in ids if each in self.memories]
        withdrawn = set()
        for memory in drafts:
            others = [each for each in memory.source_episode_ids if each not in episode_ids]
            if not memory.active or is_a_persons(memory):
                continue
            if others:
                support = memory.support - len(memory.source_episode_ids) + len(others)
                self.update(memory, source_episode_ids=others, support=support)
            else:
                self.retire(memory, _REDRAWN, at)
                withdrawn.add(memory.id)
        ended = {memory.id: memory for memory in drafts if not memory.active}
        for memory in ended.values():
            successor, seen = memory.superseded_by, {memory.id}
            while (
                successor in ended
                and successor not in seen
                and _only(ended[successor], episode_ids)
            ):
                seen.add(successor)
                successor = ended[successor].superseded_by
            displaced = successor in withdrawn or memory.reason == _NO_ROOM
            if displaced and not _only(memory, episode_ids):
                self.update(memory, valid_to=None, superseded_by=None, reason=None)

    async def make_room(self, catalogue: Catalogue, room: int, at: datetime) -> None:
        """`room` is how many more memories could be active before this transaction."""
        growth = sum(m.active for m in self.memories.values())
        excess = growth - sum(m.active for m in self.before.values()) - room
        if excess <= 0:
            return
        await self.load(await catalogue.weakest(excess + len(self.changed())))
        candidates = [m for m in self.memories.values() if m.active and not is_a_persons(m)]
        for memory in sorted(candidates, key=lambda m: (retention_score(m), m.id))[:excess]:
            self.retire(memory, _NO_ROOM, at)

    def update(self, memory: LongTermMemory, **fields: Any) -> LongTermMemory:
        self.memories[memory.id] = memory.model_copy(update=fields)
        return self.memories[memory.id]

    def changed(self) -> list[LongTermMemory]:
        return [memory for memory in self.memories.values() if memory != self.before.get(memory.id)]

    def writes(self) -> list[Put]:
        table = self._repository.memories
        return [table.put(m, self._revisions.get(m.id, self._absent(m))) for m in self.changed()]

    @staticmethod
    def _absent(memory: LongTermMemory) -> int | None:
        """History is only ever written here, so it needs no guard against other writers."""
        return 0 if memory.id == memory_id_of(memory.content) else None


def _only(memory: LongTermMemory, episode_ids: Collection[str]) -> bool:
    sources = memory.source_episode_ids
    return bool(sources) and all(each in episode_ids for each in sources)


def _span(episodes: Sequence[Episode]) -> tuple[datetime, datetime]:
    times = [episode.created_at for episode in episodes]
    return min(times), max(times)


def _joined(known: Sequence[str], new: Sequence[str]) -> list[str]:
    return first_and_latest(list(dict.fromkeys([*known, *new])), MAX_SOURCES)
