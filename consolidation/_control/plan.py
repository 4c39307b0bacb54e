"""The writes that forget a subject. Nothing here writes."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from pydantic_core import to_json

from arc._core.last_reads import without_reads
from arc._core.records import (
    Assignment,
    Episode,
    EpisodeCode,
    Forgotten,
    LongTermMemory,
    Question,
    Record,
    ReusableResult,
    SessionMemo,
    Task,
    ThreadBatch,
    now,
)
from arc._core.repository import (
    DamagedError,
    LogReader,
    Repository,
    Table,
    flow_log,
    is_damaged,
    session_log,
    thread_log,
)
from arc._core.store import Append, DropLog, ExpireLog, Row, Write
from arc._core.text import new_id
from arc.consolidation._control.eraser import MARKER, Eraser, folded
from arc.consolidation._control.lookup import stored_rows
from arc.consolidation._control.rewriting import (
    erased_journal,
    erased_record,
    is_a_choice,
    without_sources,
)
from arc.consolidation._control.subject import Subject


@dataclass
class ForgetPlan:
    writes: list[Write] = field(default_factory=list)
    removed: Counter[str] = field(default_factory=Counter)
    rewritten: Counter[str] = field(default_factory=Counter)
    items: list[tuple[str, Record]] = field(default_factory=list)  # removed, with their kinds
    session_ids: set[str] = field(default_factory=set)  # where no task may run meanwhile
    telling_ids: set[str] = field(default_factory=set)  # ids that hold the text
    files: set[str] = field(default_factory=set)  # that the affected episodes touched
    tables: set[str] = field(default_factory=set)  # that the affected batches wrote for the user
    task_ids: set[str] = field(default_factory=set)  # of all the scope's tasks
    batch_ids: set[str] = field(default_factory=set)  # whose files of results go too
    erased_damage: list[tuple[str, str]] = field(default_factory=list)  # kinds and ids
    kept_damage: list[str] = field(default_factory=list)  # what the text was not found in


async def plan_clearing(repository: Repository) -> ForgetPlan:
    plan = ForgetPlan(session_ids={task.session_id for task in await repository.tasks.all()})
    for name, table in repository.tables.items():
        async for rows in stored_rows(table):
            plan.writes += [table.remove(row.id) for row in rows]
            plan.removed["fingerprints" if table is repository.forgotten else name] += len(rows)
            if table is repository.tasks:
                plan.task_ids.update(row.id for row in rows)
            elif table is repository.batches:
                plan.batch_ids.update(row.id for row in rows)
    for log in await repository.store.logs(repository.scope):
        plan.writes.append(DropLog(log))
        plan.removed["logs"] += 1
    plan.writes += await without_reads(repository, None)
    return plan


async def plan_forgetting(repository: Repository, subject: Subject) -> ForgetPlan:
    planner = _Planner(subject, await repository.tasks.all(), await repository.memories.all())
    await asyncio.to_thread(planner.choose_memories)
    for name in repository.tables:
        if name not in ("assignments", "reusable"):
            await _add_table(planner, repository, name)
    await _add_table(planner, repository, "assignments")  # each follows its episode
    for log, expiry in (await repository.store.logs(repository.scope)).items():
        entries = await repository.store.read(repository.scope, log)
        await asyncio.to_thread(planner.add_log, log, entries, expiry)
    await _add_table(planner, repository, "reusable")  # last, as it follows all that has changed
    planner.plan.writes += await without_reads(repository, planner.affected_ids)
    return planner.plan


async def _add_table(planner: "_Planner", repository: Repository, name: str) -> None:
    table, damaged = repository.tables[name], list[Row]()
    async for rows in stored_rows(table):
        damaged += await asyncio.to_thread(planner.add_rows, name, table, rows)
    owners = await repository.unfinished_owners(table) if damaged else {}
    for row in damaged:
        await asyncio.to_thread(planner.add_damaged, name, table, row, owners.get(row.id))


class _Planner:
    def __init__(
        self, subject: Subject, tasks: Sequence[Task], memories: Sequence[LongTermMemory]
    ) -> None:
        self.plan = ForgetPlan()
        self.affected_ids = set(subject.gone_ids)  # and episodes whose record or journal changes
        self._subject = subject
        self._tasks = {task.id: task for task in tasks}
        self._memories = memories
        self._gone = set(subject.gone_ids)
        self._related = [record_id.encode() for record_id in subject.related_ids]
        self._citing: set[str] = set()  # episodes that cite what is related, and so their code
        whole_words = not subject.is_literal
        self._everywhere = Eraser(subject.everywhere, whole_words=whole_words)
        self._nearby = Eraser([*subject.everywhere, *subject.nearby], whole_words=whole_words)
        asked = folded("\n".join(subject.actions))
        found = [text for text in subject.nearby if folded(text) not in asked]
        self._findings = Eraser([*subject.everywhere, *found], whole_words=whole_words)
        self._own_words = defaultdict[str, dict[str, Eraser]](dict)  # by task
        self._task_of_log = {session_log(task.session_id): task.id for task in tasks}
        self._task_of_log |= {flow_log(task.id): task.id for task in tasks if task.flow}

    def choose_memories(self) -> None:
        """A memory is one statement, so it goes whole."""
        self._gone.update(m.id for m in self._memories if self._everywhere.finds(m.content))

    def add_rows(self, name: str, table: Table[Any], rows: Sequence[Row]) -> list[Row]:
        """Returns those that are damaged."""
        damaged = []
        if table.record_type is Task:
            self.plan.task_ids.update(row.id for row in rows)
        for row in rows:
            try:
                record = table.parse(row)
            except DamagedError:
                damaged.append(row)
                continue
            task_id = record.id if isinstance(record, Task) else getattr(record, "task_id", "")
            if isinstance(record, Assignment):
                self._task_of_log[thread_log(record.id)] = task_id
            self._note_own_words(task_id, record)
            changed = self._changed(record, task_id, row.data or b"")
            if changed and self._subject.is_literal:
                ids = (record.id, getattr(record, "session_id", ""))
                self.plan.telling_ids.update(filter(self._everywhere.finds, ids))
            if changed is None:
                self.plan.writes.append(table.remove(record.id))
                self.plan.removed[name] += 1
                self.plan.items.append((table.kind, record))
            elif changed != record:
                self.plan.writes.append(table.put(changed, row.revision))
                self.plan.rewritten[name] += 1
            else:
                continue
            self._touch(task_id)
            if isinstance(record, Episode):
                self.affected_ids.add(record.id)
                self.plan.files.update(record.files_read, record.files_modified)
            elif isinstance(record, ThreadBatch) and record.out:
                self.plan.tables.add(record.out)
        return damaged

    def add_damaged(self, name: str, table: Table[Any], row: Row, owner: str | None) -> None:
        """It goes whole, except that nothing may then look as if it had never run.

        `owner` is the unfinished task that needs the record.
        """
        data, plan = row.data or b"", self.plan
        if row.id not in self._gone and not self._is_in_bytes(data):
            plan.kept_damage += [f"The damaged {table.kind} record {row.id}"] if data else []
            if table.record_type in (Episode, SessionMemo, LongTermMemory):
                # The index has its text from before the damage, until it sees a change.
                plan.writes.append(table.put_damaged(row.id, owner, data))
            return
        if table.record_type is Task:
            error = "Its record was damaged, and has been forgotten."
            failed = Task(
                id=row.id, session_id=new_id("session"), prompt=MARKER, status="failed", error=error
            )
            plan.writes.append(table.put(failed, row.revision))
        else:
            plan.writes.append(table.put_damaged(row.id, owner) if owner else table.remove(row.id))
        plan.removed[name] += 1
        plan.erased_damage.append((table.kind, row.id))
        self.affected_ids.add(row.id)
        self._touch(owner or "")

    def add_log(self, log: str, stored: Sequence[bytes], expiry: float | None) -> None:
        owner = log.partition(":")[2]
        if log == thread_log(owner) and owner in self._gone:
            self.plan.writes.append(DropLog(log))
            self.plan.removed["logs"] += 1
        else:
            entries = list(map(LogReader(log).read, stored))
            task_id = self._task_of_log.get(log, "")
            erased = erased_journal(
                entries,
                self._nearby,
                lambda turn_id: self._nearby_in(turn_id if turn_id in self._tasks else task_id),
            )
            if erased is not entries and not self._is_related_log(log, owner, stored):
                erased = erased_journal(entries, self._everywhere)
            damaged = {at: stored[at] for at, entry in enumerate(entries) if is_damaged(entry)}
            kept = {at: data for at, data in damaged.items() if not self._is_in_bytes(data)}
            self.plan.kept_damage += [
                f"The damaged entry {at + 1} of the log {log}"
                for at, data in kept.items()
                if data not in (b"", to_json(entries[at]))
            ]
            if erased is entries and kept == damaged:
                return
            # A damaged entry keeps its place, or the log would pass for a whole one.
            written = (kept.get(at) or to_json(entry) for at, entry in enumerate(erased))
            self.plan.writes += [DropLog(log), *(Append(log, data) for data in written)]
            self.plan.writes += [] if expiry is None else [ExpireLog(log, expiry)]
            self.plan.rewritten["logs"] += 1
        self.affected_ids.add(owner)
        self._touch(self._task_of_log.get(log, ""))

    def _note_own_words(self, task_id: str, record: Record) -> None:
        """Another task's prompt or action is no quotation, even if it has the same words.

        But a model writes an action, and may have copied a recalled finding into it.
        """
        if task_id in self._subject.task_ids or not self._subject.nearby:
            return
        if isinstance(record, Task):
            for text in (record.prompt, f"<user_request>\n{record.prompt}\n</user_request>"):
                self._own_words[task_id][text] = self._everywhere
        elif isinstance(record, Assignment | Episode | ThreadBatch):
            self._own_words[task_id].setdefault(record.action, self._findings)

    def _nearby_in(self, task_id: str) -> Eraser:
        return self._nearby.except_in(self._own_words[task_id])

    def _changed(self, record: Record, task_id: str, data: bytes) -> Record | None:
        """The record as it will be, or None if it goes."""
        if isinstance(record, Forgotten):
            return record
        if isinstance(record, ReusableResult):
            is_clean = erased_record(record, self._everywhere) is record
            return record if is_clean and record.episode_id not in self.affected_ids else None
        asker = record.episode_id if isinstance(record, Question) else None
        if record.id in self._gone or asker in self._gone:
            return self._stand_in(record)
        if isinstance(record, LongTermMemory):
            return self._surviving(record)
        erased = erased_record(record, self._nearby_in(task_id))
        is_related_task = isinstance(record, Task) and record.id in self._subject.task_ids
        if isinstance(record, Episode) and self._cites_related(data):
            self._citing.add(record.id)
        is_related = is_related_task or (
            isinstance(record, Assignment | EpisodeCode) and record.id in self._citing
        )
        if erased is not record and not (is_related or self._cites_related(data)):
            erased = erased_record(record, self._everywhere)
        return self._without_gone(record, erased)

    def _without_gone(self, record: Record, erased: Record) -> Record | None:
        """`erased` is the record less its wording. It must not cite what has gone, either."""
        if isinstance(erased, Task | Episode | EpisodeCode):
            task_id = erased.id if isinstance(erased, Task) else erased.task_id
            is_near = task_id in self._subject.task_ids or record.id in self._citing
            return without_sources(erased, self._gone, is_near=is_near)
        if isinstance(erased, SessionMemo):
            if erased is not record and not erased.content.replace(MARKER, "").strip(" .!。-\n"):
                return None
            sources = [i for i in erased.source_episode_ids if i not in self._gone]
            return erased.model_copy(update={"source_episode_ids": sources})
        if isinstance(erased, ThreadBatch) and erased.is_typed:
            return _without_items(erased, self._gone)
        return erased

    def _stand_in(self, record: Record) -> Record | None:
        """A task that can resume must still find its thread done, or it would run it again."""
        if not isinstance(record, Episode | Assignment | Question | ThreadBatch):
            return None
        task = self._tasks.get(record.task_id)
        may_be_repaired = task is None and record.task_id in self.plan.task_ids  # it is damaged
        if not (may_be_repaired or (task and task.status in ("running", "paused"))):
            return None
        if isinstance(record, Assignment):
            return _blank_assignment(record)
        if isinstance(record, ThreadBatch):
            digest = record.digest and _blank_episode(record.digest)
            kept = record.model_dump(include={"id", "scope", "created_at", "task_id", "background"})
            return ThreadBatch(**kept, action=MARKER, items=[], episode_ids=[], digest=digest)
        if isinstance(record, Question):  # an approval may hold for the rest of the task
            if record.kind == "approval" and is_a_choice(record.answer):
                return record.model_copy(update={"question": MARKER})
            return None
        return _blank_episode(record)

    def _surviving(self, memory: LongTermMemory) -> LongTermMemory:
        withdrawn = self._subject.withdrawn_ids
        memos = [i for i in memory.source_memo_ids if i not in self._gone]
        episodes = [i for i in memory.source_episode_ids if i not in withdrawn]
        changes: dict[str, Any] = {"source_memo_ids": memos, "source_episode_ids": episodes}
        if lost := len(memory.source_episode_ids) - len(episodes):
            # The excerpt does not say which episode it came from.
            changes |= {"support": max(memory.support - lost, 1), "excerpt": ""}
        elif memory.excerpt and self._subject.related_ids.intersection(episodes):
            changes["excerpt"] = self._nearby.erase(memory.excerpt)
        if memory.superseded_by in self._gone:
            reason = "Superseded by a memory that was later forgotten."
            changes |= {"superseded_by": None, "valid_to": memory.valid_to or now()}
            changes["reason"] = reason
        return erased_record(memory.model_copy(update=changes), self._everywhere)

    def _is_related_log(self, log: str, owner: str, stored: Sequence[bytes]) -> bool:
        sessions = (self._tasks[i].session_id for i in self._subject.task_ids if i in self._tasks)
        return (
            owner in self._subject.related_ids
            or log in map(session_log, sessions)
            or log in map(flow_log, self._subject.task_ids)
            or any(map(self._cites_related, stored))
        )

    def _is_in_bytes(self, damaged: bytes) -> bool:
        return self._nearby.finds(damaged.decode(errors="replace"))

    def _cites_related(self, data: bytes) -> bool:
        forms = (b'"%s"', b" %s:", b"/%s.py")
        return any(form % i in data for i in self._related for form in forms)

    def _touch(self, task_id: str) -> None:
        if task := self._tasks.get(task_id):
            self.plan.session_ids.add(task.session_id)


def _blank_episode(episode: Episode) -> Episode:
    kept = {"id", "scope", "created_at", "task_id", "session_id", "index", "status", "usage"}
    return Episode(**episode.model_dump(include=kept), summary=MARKER, is_row=episode.is_row)


def _blank_assignment(assignment: Assignment) -> Assignment:
    blank: dict[str, Any] = {"action": MARKER, "files": [], "sections": [], "table_row": None}
    return assignment.model_copy(update=blank)


def _without_items(batch: ThreadBatch, gone: set[str]) -> ThreadBatch:
    """An item may be a table's whole row. An unfinished batch keeps its place, to resume."""
    if gone.isdisjoint(batch.episode_ids):
        return batch
    if batch.digest is None:
        blank = to_json({MARKER: MARKER}).decode() if batch.items_are_json else MARKER
        pairs = zip(batch.items, batch.episode_ids, strict=False)
        return batch.model_copy(update={"items": [blank if e in gone else i for i, e in pairs]})
    kept = [each not in gone for each in batch.episode_ids]
    lists = ("items", "episode_ids", "places")
    return batch.model_copy(update={n: list(compress(getattr(batch, n), kept)) for n in lists})
