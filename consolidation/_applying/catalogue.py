"""A scope's active memories, counted, ranked and keyed by subject.

It is derived: it catches up with whatever changed the memories, so its cost follows the changes
and not the size of the store. It holds ids and digests, never text.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pydantic_core import from_json, to_json

from arc._core.records import Episode, LongTermMemory
from arc._core.repository import MALFORMED, Repository
from arc._core.store import Delete, Lease, Put, Row, Write
from arc.consolidation._claims import Claim, question_key
from arc.consolidation._dates import last_said
from arc.consolidation._long_term import is_a_persons

_ENTRY = "catalogue"
_STATE = "catalogue_state"
_VERSION = 2  # of the keys and the order. Entries of another are derived again
_PAGE = 500
_PER_KEY = 8
_SECONDS_PER_SUPPORT = 1e11  # more than any two dates differ by, so support decides first


def retention_score(memory: LongTermMemory) -> float:
    """In a full scope the lowest goes first: the harmful, the least supported, the oldest."""
    if is_a_persons(memory):
        return 1e300
    helped = memory.good_tasks - memory.bad_tasks
    worth = helped if helped < 0 else memory.support + helped
    return worth * _SECONDS_PER_SUPPORT + max(last_said(memory).timestamp(), 0)


async def latest_sources(
    repository: Repository, memories: Iterable[LongTermMemory]
) -> dict[str, Episode]:
    """By each memory's id, the episode that it cites last, if that is still stored."""
    cited = {m.id: m.source_episode_ids[-1] for m in memories if m.source_episode_ids}
    stored = await repository.lenient.episodes.get_many(list(set(cited.values()))) if cited else []
    episodes = {episode.id: episode for episode in stored}
    return {memory_id: episodes[each] for memory_id, each in cited.items() if each in episodes}


class Catalogue:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._store, self._scope = repository.store, repository.scope

    async def catch_up(self, lease: Lease) -> int:
        """Returns how many memories are active."""
        store, scope, kinds = self._store, self._scope, [self._repository.memories.kind]
        state = await self._state()
        while rows := await store.changes(scope, kinds, state["revision"], _PAGE):
            listed = await store.get(scope, _ENTRY, [row.id for row in rows])
            writes = await self._entries(rows)
            active = state["active"] - len(listed) + sum(isinstance(w, Put) for w in writes)
            state = {"revision": rows[-1].revision, "active": active, "version": _VERSION}
            await store.commit(scope, [*writes, Put(_STATE, _STATE, to_json(state))], lease)
        return state["active"]

    async def weakest(self, count: int) -> list[str]:
        return [row.id for row in await self._store.find(self._scope, _ENTRY, limit=count)]

    async def on_the_subjects_of(
        self, claims: Iterable[Claim], actions: Iterable[str]
    ) -> Sequence[str]:
        """The memories that may agree or conflict with the claims, or that answered the actions."""
        keys = [key for claim in claims for key in claim.keys.items()]
        keys += (("question", key) for key in map(question_key, actions) if key)
        ids: dict[str, None] = {}
        for key in dict.fromkeys(keys):
            rows = await self._store.find(self._scope, _ENTRY, key, limit=_PER_KEY, reverse=True)
            ids.update(dict.fromkeys(row.id for row in rows))
        return list(ids)

    async def _state(self) -> dict[str, int]:
        """If it is missing or damaged, the catalogue goes through every memory again."""
        for row in await self._store.get(self._scope, _STATE, [_STATE]):
            with suppress(*MALFORMED):
                saved = from_json(row.data or b"")
                if saved["version"] == _VERSION:
                    return {"revision": int(saved["revision"]), "active": int(saved["active"])}
        return {"revision": 0, "active": len(await self._store.find(self._scope, _ENTRY))}

    async def _entries(self, rows: Sequence[Row]) -> list[Write]:
        table = self._repository.lenient.memories
        stored = await table.read_all([row for row in rows if row.data is not None])
        active = {memory.id: memory for memory in stored if memory.active}
        sources = await latest_sources(self._repository, active.values())

        def entry(row: Row) -> Write:
            if (memory := active.get(row.id)) is None:
                return Delete(_ENTRY, row.id)
            keys = Claim.of(memory.content).keys
            if row.id in sources and (question := question_key(sources[row.id].action)):
                keys["question"] = question
            return Put(_ENTRY, row.id, b"{}", keys, retention_score(memory))

        return await asyncio.to_thread(list, map(entry, rows))
