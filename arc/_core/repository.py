"""Typed access to one scope of a store."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic_core import from_json, to_json

from arc._core.records import (
    Assignment,
    Batch,
    Episode,
    EpisodeTrace,
    Forgotten,
    Job,
    LongTermMemory,
    Question,
    Record,
    SessionMemo,
    Task,
    Visit,
    now,
)
from arc._core.store import Append, Delete, DropLog, ExpireLog, Lease, Put, Row, Store, Write
from arc._core.transcript import Transcript
from arc._core.usage import Charge, Usage

R = TypeVar("R", bound=Record)
T = TypeVar("T")

_SLICE = 500


@dataclass(frozen=True)
class Table(Generic[R]):
    """The records of one kind. `put` and `remove` build writes for `Repository.commit`."""

    store: Store
    scope: str
    kind: str
    record_type: type[R]
    keys: tuple[str, ...] = ()
    order: Callable[[R], float] = lambda record: record.created_at.timestamp()

    def put(self, record: R, if_revision: int | None = None) -> Put:
        if record.scope != self.scope:
            record = record.model_copy(update={"scope": self.scope})
        keys = {key: str(getattr(record, key)) for key in self.keys}
        data = to_json(record)
        return Put(self.kind, record.id, data, keys, self.order(record), if_revision)

    def remove(self, record_id: str) -> Delete:
        return Delete(self.kind, record_id)

    def parse(self, row: Row) -> R:
        return self.record_type.model_validate_json(row.data or b"")

    async def add(self, *records: R) -> None:
        await self.store.commit(self.scope, [self.put(record) for record in records])

    async def get(self, record_id: str) -> R | None:
        return next(iter(await self.get_many([record_id])), None)

    async def get_many(self, ids: Sequence[str]) -> list[R]:
        return await _each(self.parse, await self.store.get(self.scope, self.kind, ids))

    async def where(self, key: str, value: str) -> list[R]:
        rows = await self.store.find(self.scope, self.kind, (key, value))
        return await _each(self.parse, rows)

    async def all(self) -> list[R]:
        return await _each(self.parse, await self.store.find(self.scope, self.kind))

    async def recent(self, limit: int) -> list[R]:
        rows = await self.store.find(self.scope, self.kind, limit=limit, reverse=True)
        return await _each(self.parse, rows)


async def _each(parse: Callable[[Any], T], stored: Sequence[Any]) -> list[T]:
    """In slices, since thousands of records would hold the event loop for a second."""
    parsed = [parse(item) for item in stored[:_SLICE]]
    for start in range(_SLICE, len(stored), _SLICE):
        await asyncio.sleep(0)
        parsed += map(parse, stored[start : start + _SLICE])
    return parsed


def thread_log(episode_id: str) -> str:
    return f"thread:{episode_id}"


def session_log(session_id: str) -> str:
    return f"session:{session_id}"


def flow_log(task_id: str) -> str:
    return f"flow:{task_id}"


def bill_log(task_id: str) -> str:
    return f"bill:{task_id}"


class Repository:
    """Everything above the backends reads and writes through this, so through one scope."""

    def __init__(self, store: Store, scope: str) -> None:
        self.store = store
        self.scope = scope
        self.tasks = Table(store, scope, "task", Task, ("session_id", "status"))
        self.assignments = Table(store, scope, "assignment", Assignment, ("task_id",))
        self.batches = Table(store, scope, "batch", Batch, ("task_id",))
        self.episodes = Table(store, scope, "episode", Episode, ("task_id", "session_id"))
        self.memos = Table(store, scope, "memo", SessionMemo, ("task_id", "session_id"))
        self.memories = Table(store, scope, "memory", LongTermMemory, ("category", "active"))
        self.questions = Table(store, scope, "question", Question, ("task_id", "is_open"))
        self.jobs = Table(store, scope, "job", Job)
        self.forgotten = Table(store, scope, "forgotten", Forgotten)

    @property
    def tables(self) -> dict[str, Table[Any]]:
        """Every kind of record, by the name of its attribute."""
        return {name: table for name, table in vars(self).items() if isinstance(table, Table)}

    async def commit(self, writes: Sequence[Write], fence: Lease | None = None) -> None:
        await self.store.commit(self.scope, writes, fence)

    async def entries(self, log: str, start: int = 0) -> list[dict[str, Any]]:
        return await _each(from_json, await self.store.read(self.scope, log, start))

    async def episodes_of(self, task_id: str) -> list[Episode]:
        """A task's episodes in dispatch order."""
        return sorted(await self.episodes.where("task_id", task_id), key=lambda e: e.index)

    async def visits(self, task_id: str) -> list[Visit]:
        """A flow's passes through its stages, in order."""
        entries = await self.entries(flow_log(task_id))
        latest = {(e["name"], e["number"]): e for e in entries if e["type"].startswith("stage")}
        return [Visit.model_validate(entry) for entry in latest.values()]

    async def usage(self, task_id: str) -> Usage:
        entries = await self.store.read(self.scope, bill_log(task_id), 0)
        return Usage._of(await _each(Charge.model_validate_json, entries))

    async def trace(self, episode_id: str) -> EpisodeTrace | None:
        """A view of the thread's journal, as the model saw it. Mask it before showing it."""
        entries = await self.entries(thread_log(episode_id))
        if not entries:
            return None
        messages = [message.as_dict() for message in Transcript.of(entries).full_history]
        opening = entries[0]
        return EpisodeTrace(
            episode_id=episode_id, messages=messages, created_at=opening["at"], ttl=opening["ttl"]
        )

    def put_trace(self, trace: EpisodeTrace, task: Task | None = None) -> list[Write]:
        """The writes that store a trace made elsewhere. Its `ttl` starts when its `task` ends."""
        log, at = thread_log(trace.episode_id), trace.created_at.timestamp()
        entry = {"type": "history", "at": at, "ttl": trace.ttl, "messages": trace.messages}
        writes: list[Write] = [DropLog(log), Append(log, to_json(entry))]
        if trace.ttl is None or (task and task.status in ("running", "paused")):
            return writes
        ended = max(at, task.updated_at.timestamp()) if task else at
        return [*writes, ExpireLog(log, ended + trace.ttl)]

    async def evict_traces(self, before: datetime | None = None) -> int:
        """Remove traces past their `ttl` and, if asked, those of episodes older than `before`.

        A task that can still resume keeps its traces, whose `ttl` only starts when it ends.
        """
        if before is not None:
            old = [e for e in await self.episodes.all() if e.created_at < before]
            tasks = await self.tasks.get_many(list({episode.task_id for episode in old}))
            resumable = {task.id for task in tasks if task.status in ("running", "paused")}
            old = [episode for episode in old if episode.task_id not in resumable]
            await self.commit([ExpireLog(thread_log(episode.id), 0) for episode in old])
        return await self.store.evict(self.scope, now().timestamp())
