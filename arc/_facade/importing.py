"""Bringing an export into a scope, in one transaction."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from arc._core.errors import ConfigError
from arc._core.records import Episode, EpisodeTrace, Question, SessionMemo, Task, ThreadBatch
from arc._core.repository import Repository, thread_log
from arc._core.store import Append, ExpireLog, Store, Write
from arc._core.trust import IMPORTED, is_signed
from arc._facade.arguments import checked_id
from arc._facade.export import key_of
from arc._facade.import_checks import Damaged, Export, Log, check_version, checked_export, refusal
from arc._tools.secrets import Masker
from arc.consolidation._batch_memos import is_batch_memo
from arc.consolidation._control.forgotten import forgotten_ids


class ImportReport(BaseModel):
    """Counts by the export's keys. What the scope already has, or has forgotten, is `skipped`."""

    imported: dict[str, int]
    skipped: dict[str, int]


def is_whole_store(data: object) -> bool:
    return isinstance(data, Mapping) and "scopes" in data


async def import_store(store: Store, data: Mapping[str, Any], masker: Masker) -> ImportReport:
    """Import every scope, each in one transaction. All are checked before the first is written."""
    check_version(data)
    if not isinstance(data["scopes"], Mapping) or data.keys() - {"format_version", "scopes"}:
        raise refusal("it is not an object of `scopes`, as `arc export --all-scopes` prints")
    checked = []
    for name, export in data["scopes"].items():
        repository = Repository(store, str(name))
        try:
            checked_id("Nothing was imported: a scope's name", name)
            parsed = await asyncio.to_thread(checked_export, repository, export, masker)
        except ConfigError as error:
            raise ConfigError(f"{error} That is in the scope {name!r}.") from None
        checked.append((repository, parsed))
    imported, skipped = Counter[str](), Counter[str]()
    for repository, parsed in checked:
        report = await import_checked(repository, parsed)
        imported.update(report.imported)
        skipped.update(report.skipped)
    return ImportReport(imported=imported, skipped=skipped)


async def import_scope(repository: Repository, data: object, masker: Masker) -> ImportReport:
    export = await asyncio.to_thread(checked_export, repository, data, masker)
    return await import_checked(repository, export)


async def import_checked(repository: Repository, export: Export) -> ImportReport:
    ids = [record.id for records in export.records.values() for record in records]
    repository = repository.lenient
    merge = _Merge(repository, await forgotten_ids(repository, ids))
    await merge.add_damaged(export.damaged)
    for name in sorted(export.records, key=lambda name: name in ("jobs", "steering", "code")):
        await merge.add_records(name, export.records[name])
    await merge.add_logs(export.logs)
    whole = {log.name for log in export.logs}
    traces = [trace for trace in export.traces if thread_log(trace.episode_id) not in whole]
    await merge.add_traces(traces, export.records["episodes"])
    await repository.commit(merge.writes)
    return ImportReport(imported=+merge.imported, skipped=+merge.skipped)


@dataclass
class _Merge:
    """Collects the writes that bring an export into a scope."""

    repository: Repository
    forgotten: set[str]
    writes: list[Write] = field(default_factory=list)
    imported: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    changed_task_ids: set[str] = field(default_factory=set)
    episode_ids: set[str] = field(default_factory=set)  # those that will be written
    tasks: dict[str, Task] = field(default_factory=dict)  # those that will be written

    async def add_damaged(self, damaged: list[Damaged]) -> None:
        """Keep a damaged task, or part of an unfinished one, so it is not taken for missing."""
        repository = self.repository
        tables = {table.kind: table for table in repository.tables.values()}
        for each in damaged:
            table = tables[each.kind]
            is_needed = each.task_id or table is repository.tasks
            is_new = not await repository.store.get(repository.scope, each.kind, [each.id])
            put = table.put_damaged(each.id, each.task_id)
            self._add("damaged", [replace(put, if_revision=0)] if is_needed and is_new else [])

    async def add_records(self, name: str, records: list[Any]) -> None:
        """A stored record gives way only to a later state of itself, or if it is damaged."""
        table = self.repository.tables[name]
        by_id = {record.id: record for record in records}
        rows = {row.id: row for row in await table.store.get(table.scope, table.kind, list(by_id))}

        def merge() -> None:
            for record in map(_marked_if_foreign, by_id.values()):
                row = rows.get(record.id)
                if row and (stored := table.read(row)):
                    is_wanted = _is_later(record, stored)
                elif name in ("jobs", "steering"):  # or a repeated import would queue them again
                    is_wanted = record.task_id in self.changed_task_ids
                elif name == "code" and not row:  # so no file adds code to an episode made here
                    is_wanted = record.id in self.episode_ids
                else:
                    is_wanted = record.id not in self.forgotten
                put = [table.put(record, row.revision if row else 0)] if is_wanted else []
                self._add(key_of(name), list(put))
                if put and name == "tasks":
                    self.tasks[record.id] = record
                if put and name == "episodes":
                    self.episode_ids.add(record.id)
                if put and name in ("tasks", "episodes"):
                    self.changed_task_ids.add(getattr(record, "task_id", record.id))

        await asyncio.to_thread(merge)

    async def add_logs(self, logs: list[Log]) -> None:
        """Add new logs, and continue those of which the store has the beginning."""
        repository = self.repository
        existing = await repository.store.logs(repository.scope)
        gone = set(map(thread_log, self.forgotten))
        for log in {log.name: log for log in logs}.values():
            stored = await repository.raw_entries(log.name) if log.name in existing else []
            continues = log.name not in gone and log.entries[: len(stored)] == stored
            rest = log.entries[len(stored) :] if continues else []
            writes: list[Write] = [Append(log.name, to_json(entry)) for entry in rest]
            if writes and log.expires is not None:
                writes.append(ExpireLog(log.name, log.expires))
            self._add("logs", writes)

    async def add_traces(self, traces: list[EpisodeTrace], episodes: list[Episode]) -> None:
        repository = self.repository
        existing = await repository.store.logs(repository.scope)
        stored = await repository.episodes.get_many([trace.episode_id for trace in traces])
        task_ids = {episode.id: episode.task_id for episode in (*episodes, *stored)}
        known = await repository.tasks.get_many(list(set(task_ids.values())))
        tasks = {task.id: task for task in known} | self.tasks
        for trace in traces:
            task = tasks.get(task_ids.get(trace.episode_id, ""))
            writes = repository.put_trace(trace, task)
            if trace.episode_id in self.forgotten:
                writes = []
            elif thread_log(trace.episode_id) in existing:  # its task may have ended since
                has_moved_on = task is not None and task.id in self.tasks
                writes = [w for w in writes if has_moved_on and isinstance(w, ExpireLog)]
            self._add("traces", writes)

    def _add(self, key: str, writes: list[Write]) -> None:
        self.writes += writes
        (self.imported if writes else self.skipped)[key] += 1


def _marked_if_foreign(record: Any) -> Any:
    """Mark what this user has not signed, or a store outside the workspace would vouch for it."""
    is_approval = isinstance(record, Question) and record.kind == "approval"
    if (is_approval or isinstance(record, Task)) and not is_signed(record):
        return record.model_copy(update={"signature": IMPORTED})
    return record


def _is_later(record: Any, stored: Any) -> bool:
    if isinstance(record, ThreadBatch):
        return record.digest is not None and stored.digest is None
    if isinstance(record, SessionMemo):  # that of a later batch of the same work
        return is_batch_memo(record.id) and record.created_at > stored.created_at
    if getattr(stored, "valid_to", True) is None and record.valid_to:
        return bool(record.valid_to >= stored.updated_at)  # it has since been superseded
    return hasattr(record, "updated_at") and bool(record.updated_at > stored.updated_at)
