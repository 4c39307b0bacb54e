"""Typed access to one scope of a store, and what happens when part of it is damaged.

Reading something damaged raises `DamagedError`, so that running work never takes it for missing
and repeats it. What only shows, searches or summarises reads through `Repository.lenient`.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any, Generic, NoReturn, TypeVar

from pydantic_core import PydanticSerializationError, from_json, to_json

from arc._core.entries import (
    DamagedEntry,
    Entry,
    HistoryEntry,
    RawEntry,
    StageEntry,
    TurnEntry,
    parse_entry,
)
from arc._core.errors import StoreError
from arc._core.records import (
    Assignment,
    Episode,
    EpisodeCode,
    EpisodeTrace,
    Feedback,
    Forgotten,
    Job,
    LongTermMemory,
    Question,
    Record,
    ReusableResult,
    SessionMemo,
    Steering,
    Task,
    ThreadBatch,
    Visit,
    now,
)
from arc._core.store import Append, Delete, DropLog, ExpireLog, Lease, Put, Row, Store, Write
from arc._core.transcript import Transcript
from arc._core.usage import Charge, Usage

R = TypeVar("R", bound=Record)
T = TypeVar("T")

DAMAGED = "damaged"  # the type of a `DamagedEntry`
# What code raises when JSON does not parse, or has another shape than it expects.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
MAX_ID_CHARS = 200
_MAX_INTEGER = 2**53
_SLICE = 500


class DamagedError(StoreError):
    """A record or a log entry is stored, but cannot be read."""


def _raise(error: DamagedError) -> NoReturn:
    raise error


@dataclass(frozen=True)
class Table(Generic[R]):
    """The records of one kind. `put` and `remove` build writes for `Repository.commit`."""

    store: Store
    scope: str
    kind: str
    record_type: type[R]
    keys: tuple[str, ...] = ()
    order: Callable[[R], float] = lambda record: record.created_at.timestamp()
    on_damage: Callable[[DamagedError], None] = _raise

    def put(self, record: R, if_revision: int | None = None) -> Put:
        if record.scope != self.scope:
            record = record.model_copy(update={"scope": self.scope})
        keys = {key: str(getattr(record, key)) for key in self.keys}
        data = to_json(record)
        return Put(self.kind, record.id, data, keys, self.order(record), if_revision)

    def remove(self, record_id: str) -> Delete:
        return Delete(self.kind, record_id)

    def put_damaged(self, record_id: str, task_id: str | None, data: bytes = b"") -> Put:
        """A record that reads as damaged, and that `task_id` finds when it resumes."""
        return Put(self.kind, record_id, data, {"task_id": task_id} if task_id else {})

    def parse(self, row: Row) -> R:
        try:
            record = self.record_type.model_validate_json(row.data or b"")
        except MALFORMED:
            record = None
        if record is None or record.id != row.id:
            raise DamagedError(
                f"The {self.kind} record {row.id!r} in scope {self.scope!r} is damaged. Import an "
                "export that has it, or erase it by giving its id to `arc memory forget`."
            )
        return record

    def read(self, row: Row) -> R | None:
        """Like `parse`, but a lenient table reports a damaged record and gives None."""
        try:
            return self.parse(row)
        except DamagedError as error:
            self.on_damage(error)
            return None

    async def add(self, *records: R) -> None:
        await self.store.commit(self.scope, [self.put(record) for record in records])

    async def get(self, record_id: str) -> R | None:
        return next(iter(await self.get_many([record_id])), None)

    async def get_many(self, ids: Sequence[str]) -> list[R]:
        return await self.read_all(await self.store.get(self.scope, self.kind, ids))

    async def where(self, key: str, value: str) -> list[R]:
        return await self.read_all(await self.store.find(self.scope, self.kind, (key, value)))

    async def all(self) -> list[R]:
        return await self.read_all(await self.store.find(self.scope, self.kind))

    async def recent(self, limit: int | None, key: tuple[str, str] | None = None) -> list[R]:
        """Newest first. Damaged records do not count towards the limit."""
        asked = limit
        while True:
            rows = await self.store.find(self.scope, self.kind, key, limit=asked, reverse=True)
            records = await self.read_all(rows)
            if len(rows) != asked or len(records) >= (limit or 0):
                return records[:limit]
            asked = 2 * len(rows)

    async def read_all(self, rows: Sequence[Row]) -> list[R]:
        return [record for record in await _each(self.read, rows) if record is not None]


def checked_record(record: R) -> R:
    """A record from outside, once it is sure to be read back and indexed. Raises ValueError."""
    for name, value in record:
        if isinstance(value, int) and abs(value) > _MAX_INTEGER:
            raise ValueError(f"its {name} is over {_MAX_INTEGER:,}.")
        if name == "id" or (name.endswith(("_id", "_ids")) and value):
            for each in value if isinstance(value, list) else [value]:
                if not is_usable_id(each):
                    raise ValueError(
                        f"its {name} must be 1 to {MAX_ID_CHARS} printable characters."
                    )
    try:
        record.model_validate_json(to_json(record))
    except (ValueError, PydanticSerializationError):
        raise ValueError("it is nested too deeply, or holds what JSON cannot.") from None
    return record


def is_usable_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARS and value.isprintable()


async def _each(parse: Callable[[Any], T], stored: Sequence[Any]) -> list[T]:
    """Parse in slices, since thousands of records would hold the event loop for a second."""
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


class LogReader:
    """Parses one log's entries in order, and checks that each fits those before it."""

    def __init__(self, log: str, start: int = 0) -> None:
        self._is_bill = log.startswith(bill_log(""))
        self._is_conversation = log.startswith((session_log(""), thread_log(""), flow_log("")))
        self._transcript = None if start else Transcript()
        self._at = 0.0
        self._latest: Entry

    def read(self, data: bytes) -> RawEntry:
        """The entry as stored, or one of the type `DAMAGED` in its place."""
        try:
            return self.check(from_json(data))
        except MALFORMED:
            return self.check({"type": DAMAGED, "at": self._at})

    def read_typed(self, data: bytes) -> Entry:
        """Like `read`, for a conversation's log."""
        self.read(data)
        return self._latest

    def check(self, raw: RawEntry) -> RawEntry:
        """Raises one of `MALFORMED`."""
        if is_damaged(raw):
            self._transcript = None  # what follows may refer to the lost entry
            self._latest = DamagedEntry(at=raw.get("at", self._at))
            return {"type": DAMAGED, "at": self._latest.at}
        if self._is_bill:
            Charge.model_validate(raw)
        elif not isinstance(raw["type"], str):
            raise TypeError("an entry's type is not a string")
        elif self._is_conversation:
            if not isinstance(raw["at"], int | float):
                raise TypeError("an entry's time is not a number")
            self._latest = parse_entry(raw)
            if self._transcript:
                self._transcript.apply(self._latest)
            self._at = self._latest.at
        return raw


def is_damaged(raw: RawEntry) -> bool:
    return raw.get("type") == DAMAGED


def before_damage(entries: Sequence[Entry]) -> list[Entry]:
    """The part of a conversation that can be folded into a transcript."""
    return list(takewhile(lambda entry: entry.type != DAMAGED, entries))


class Repository:
    """One scope's records and logs. Everything above the backends reads and writes through it."""

    def __init__(
        self, store: Store, scope: str, on_damage: Callable[[DamagedError], None] = _raise
    ) -> None:
        def table(kind: str, record_type: type[R], *keys: str) -> Table[R]:
            return Table(store, scope, kind, record_type, keys, on_damage=on_damage)

        self.store = store
        self.scope = scope
        self.damage: set[str] = set()  # a message for each thing that `lenient` has left out
        self._on_damage = on_damage
        self.tasks = table("task", Task, "session_id", "status")
        self.assignments = table("assignment", Assignment, "task_id")
        self.batches = table("batch", ThreadBatch, "task_id", "out")
        self.episodes = table("episode", Episode, "task_id", "session_id")
        self.code = table("code", EpisodeCode, "task_id")
        self.reusable = table("reusable", ReusableResult, "episode_id")
        self.memos = table("memo", SessionMemo, "task_id", "session_id")
        self.memories = table("memory", LongTermMemory, "category", "active")
        self.questions = table("question", Question, "task_id", "is_open")
        self.steering = table("steering", Steering, "task_id")
        self.feedback = table("feedback", Feedback)
        self.jobs = table("job", Job)
        self.forgotten = table("forgotten", Forgotten)

    @cached_property
    def lenient(self) -> "Repository":
        """The same scope without what is damaged, which is named once on the `arc` logger."""
        damage = self.damage

        def report(error: DamagedError) -> None:
            if str(error) not in damage:
                damage.add(str(error))
                logging.getLogger("arc").warning("%s", error)

        return Repository(self.store, self.scope, report) if self._on_damage is _raise else self

    @property
    def tables(self) -> dict[str, Table[Any]]:
        """Every kind of record, by the name of its attribute."""
        return {name: table for name, table in vars(self).items() if isinstance(table, Table)}

    async def commit(self, writes: Sequence[Write], fence: Lease | None = None) -> None:
        await self.store.commit(self.scope, writes, fence)

    async def open_questions(self, task_id: str | None = None) -> list[Question]:
        """Those of the scope, or of one task, that wait for an answer."""
        questions = await self.lenient.questions.where("is_open", "True")
        return [question for question in questions if task_id in (None, question.task_id)]

    async def entries(self, log: str, start: int = 0) -> list[Entry]:
        """A conversation's entries. A lenient repository has a `DamagedEntry` for each that is."""
        stored = await self.store.read(self.scope, log, start)
        entries = await _each(LogReader(log, start).read_typed, stored)
        self._report_damage(log, start, [entry.type == DAMAGED for entry in entries])
        return entries

    async def raw_entries(self, log: str, start: int = 0) -> list[RawEntry]:
        """Like `entries`, but as they are stored, and for a log of any kind."""
        stored = await self.store.read(self.scope, log, start)
        entries = await _each(LogReader(log, start).read, stored)
        self._report_damage(log, start, list(map(is_damaged, entries)))
        return entries

    def _report_damage(self, log: str, start: int, damaged: list[bool]) -> None:
        if any(damaged):
            self._on_damage(
                DamagedError(
                    f"Entry {start + damaged.index(True) + 1} of the log {log!r} in scope "
                    f"{self.scope!r} is damaged, so the work that it records cannot be continued. "
                    "Restore the store from a backup, or check what was done and start a new task "
                    "in a new session."
                )
            )

    async def unfinished_owners(self, table: Table[Any]) -> dict[str, str]:
        """For each of a table's records that an unfinished task needs, the id of that task.

        This goes by the store's keys, so it also covers records that cannot be read.
        """
        store, scope, owners = self.store, self.scope, dict[str, str]()
        is_needed = "task_id" in table.keys and table.kind != self.steering.kind
        for status in ("running", "paused") if is_needed else ():
            for task in await store.find(scope, self.tasks.kind, ("status", status)):
                rows = await store.find(scope, table.kind, ("task_id", task.id))
                owners |= {row.id: task.id for row in rows}
        return owners

    async def episodes_of(self, task_id: str, known: Iterable[Episode] = ()) -> list[Episode]:
        """A task's episodes in dispatch order. Those that are `known` are not parsed again."""
        have = {episode.id: episode for episode in known}
        rows = await self.store.find(self.scope, self.episodes.kind, ("task_id", task_id))
        others = await self.episodes.read_all([row for row in rows if row.id not in have])
        return sorted([*have.values(), *others], key=lambda episode: episode.index)

    async def episodes_or_digests(self, ids: Sequence[str]) -> list[Episode]:
        """The episodes that exist, in this order. A finished batch counts as one."""
        found = {e.id: e for e in await self.episodes.get_many(ids)} if ids else {}
        if others := [each for each in ids if each not in found]:
            found |= {b.id: b.digest for b in await self.batches.get_many(others) if b.digest}
        return [found[each] for each in ids if each in found]

    async def visits(self, task_id: str) -> list[Visit]:
        """A flow's passes through its stages, in order."""
        entries = await self.entries(flow_log(task_id))
        latest = {(e.name, e.number): e for e in entries if isinstance(e, StageEntry)}
        return [entry.visit for entry in latest.values()]

    async def usage(self, task_id: str) -> Usage:
        entries = [e for e in await self.raw_entries(bill_log(task_id)) if not is_damaged(e)]
        return Usage._of(await _each(Charge.model_validate, entries))

    async def trace(self, episode_id: str) -> EpisodeTrace | None:
        """A view of the thread's journal, as the model saw it. Mask it before showing it."""
        entries = before_damage(await self.entries(thread_log(episode_id)))
        if not entries:
            return None
        messages = [message.as_dict() for message in Transcript.of(entries).full_history]
        first = entries[0]
        at, ttl = first.at, first.ttl if isinstance(first, TurnEntry | HistoryEntry) else None
        return EpisodeTrace(episode_id=episode_id, messages=messages, created_at=at, ttl=ttl)

    def put_trace(self, trace: EpisodeTrace, task: Task | None = None) -> list[Write]:
        """The writes that store a trace made elsewhere. Its `ttl` starts when its `task` ends."""
        log, at = thread_log(trace.episode_id), trace.created_at.timestamp()
        entry = HistoryEntry(at=at, ttl=trace.ttl, messages=trace.messages)
        writes: list[Write] = [DropLog(log), Append(log, entry.encoded())]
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
