"""A scope's records and logs, or every scope's, as one JSON value with secrets masked."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from arc._core.entries import RawEntry
from arc._core.records import FORMAT_VERSION, Task, now
from arc._core.repository import DamagedError, Repository, Table, flow_log, session_log, thread_log
from arc._core.store import Store
from arc._core.text import derived_id
from arc._tools.secrets import MASK, MIN_LENGTH, Masker, contains_mask
from arc.consolidation._control.rewriting import without_thinking

_KEYS = {"memos": "session_memos", "memories": "long_term_memories"}


def key_of(table_name: str) -> str:
    return _KEYS.get(table_name, table_name)


def exported_tables(repository: Repository) -> dict[str, Table[Any]]:
    """Reusable results stay in their store, so that no file can plant a row in a later task."""
    return {name: t for name, t in repository.tables.items() if t is not repository.reusable}


async def export_store(store: Store, masker: Masker) -> dict[str, Any]:
    scopes = {name: Repository(store, name) for name in await store.scopes()}
    exports = {name: await export_scope(each, masker) for name, each in scopes.items()}
    return {"format_version": FORMAT_VERSION, "scopes": exports}


async def export_scope(repository: Repository, masker: Masker) -> dict[str, Any]:
    """Export one scope.

    A thread of an ended task goes under `traces` alone, as nothing will continue its journal. What
    is damaged is exported as damaged, so that an import does not take it for work not done.
    """
    exported: dict[str, Any] = {"format_version": FORMAT_VERSION, "exported_at": now().isoformat()}
    repository, damaged = repository.lenient, []
    masker = await with_prompt_secrets(masker, repository, await repository.tasks.all())
    for name, table in exported_tables(repository).items():
        rows = await repository.store.find(repository.scope, table.kind)
        records = await table.read_all(rows)
        exported[key_of(name)] = await asyncio.to_thread(_dumped, name, records, masker)
        if ids := sorted({row.id for row in rows} - {record.id for record in records}):
            owners = await repository.unfinished_owners(table)
            damaged += [{"kind": table.kind, "id": i, "task_id": owners.get(i)} for i in ids]
    logs = await repository.store.logs(repository.scope)
    unfinished = {t["id"] for t in exported["tasks"] if t["status"] in ("running", "paused")}
    unfinished |= {each["id"] for each in damaged if each["kind"] == repository.tasks.kind}
    traces, strict = [], Repository(repository.store, repository.scope)
    for episode in exported["episodes"]:
        log = thread_log(episode["id"])
        with suppress(DamagedError):  # it then goes under `logs`, which keeps its other entries
            if log in logs and (trace := await strict.trace(episode["id"])):
                [history] = masked_journal([{"messages": trace.messages}], masker)
                trace.messages = history["messages"]
                traces.append(trace.model_dump(mode="json"))
                if episode["task_id"] not in unfinished:
                    del logs[log]
    for key in (
        "steering",
        "code",
        "feedback",
    ):  # so that an export without them has the keys of format 1
        if not exported[key]:
            del exported[key]
    exported |= {"traces": traces, "logs": []}
    for log, expiry in logs.items():
        if entries := await repository.raw_entries(log):
            entries = await asyncio.to_thread(masked_journal, entries, masker)
            exported["logs"].append({"name": log, "expires": expiry, "entries": entries})
    return exported | ({"damaged": damaged} if damaged else {})


def masked_journal(entries: list[RawEntry], masker: Masker) -> list[RawEntry]:
    masked: list[RawEntry] = masker.mask_json(entries)
    return entries if masked == entries else without_thinking(masked)


def masked_records(table_name: str, records: list[Any], masker: Masker) -> list[Any]:
    """Mask records, except the fingerprints of what was forgotten, which only look secret."""
    return records if table_name == "forgotten" else masker.mask_json(records)


def _dumped(table_name: str, records: list[Any], masker: Masker) -> list[Any]:
    return masked_records(table_name, [r.model_dump(mode="json") for r in records], masker)


async def with_prompt_secrets(
    masker: Masker, repository: Repository, tasks: Iterable[Task]
) -> Masker:
    """Extend `masker` with the secrets that only these tasks' own programs knew.

    A task's record has its prompt masked, and its session's log has it as it was typed. Where the
    two differ is a secret, which a model may have repeated anywhere. So no list of secrets has to
    be stored.
    """
    by_log: dict[str, dict[str, str]] = {}
    for task in tasks:
        if contains_mask(task.prompt):
            log = flow_log(task.id) if task.flow else session_log(task.session_id)
            by_log.setdefault(log, {})[task.prompt_hash] = task.prompt
    secrets: set[str] = set()
    for log, prompts in by_log.items():
        for text in _strings(await repository.lenient.raw_entries(log)):
            if masked := prompts.get(derived_id("prompt", text)):
                secrets.update(_behind_masks(masked, masker.mask(text)))
    return _Extended(masker, secrets) if secrets else masker


class _Extended(Masker):
    def __init__(self, first: Masker, values: Iterable[str]) -> None:
        super().__init__(values)
        self._first = first

    def mask(self, text: str) -> str:
        return super().mask(self._first.mask(text))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _behind_masks(masked: str, typed: str) -> Iterator[str]:
    """What `typed` has in the places of the masks, other than masks of its own."""
    first, *between, last = MASK.split(masked)
    rest = typed.removeprefix(first).removesuffix(last)
    for separator in filter(None, between):
        end = rest.find(separator, MIN_LENGTH)
        if mask := MASK.match(rest):  # it has spaces, which may also be the separator
            end = rest.find(separator, mask.end())
        if end < 0:
            return
        yield from MASK.split(rest[:end])
        rest = rest[end + len(separator) :]
    yield from MASK.split(rest)
