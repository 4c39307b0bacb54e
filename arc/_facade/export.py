"""A scope's records and logs as one JSON value."""

import asyncio
from typing import Any

from arc._core.records import FORMAT_VERSION, now
from arc._core.repository import Repository, thread_log
from arc._core.transcript import Entry
from arc._tools.secrets import Masker
from arc.consolidation._control.rewriting import without_thinking

_KEYS = {"memos": "session_memos", "memories": "long_term_memories"}


def key_of(table_name: str) -> str:
    return _KEYS.get(table_name, table_name)


async def export_scope(repository: Repository, masker: Masker) -> dict[str, Any]:
    """A thread of an ended task goes under `traces` alone, as nothing will continue its journal."""
    exported: dict[str, Any] = {"format_version": FORMAT_VERSION, "exported_at": now().isoformat()}
    for name, table in repository.tables.items():
        exported[key_of(name)] = await asyncio.to_thread(_dumped, name, await table.all(), masker)
    logs = await repository.store.logs(repository.scope)
    unfinished = {t["id"] for t in exported["tasks"] if t["status"] in ("running", "paused")}
    traces = []
    for episode in exported["episodes"]:
        if thread_log(episode["id"]) in logs and (trace := await repository.trace(episode["id"])):
            trace.messages = masked_journal([{"messages": trace.messages}], masker)[0]["messages"]
            traces.append(trace.model_dump(mode="json"))
            if episode["task_id"] not in unfinished:
                del logs[thread_log(episode["id"])]
    exported |= {"traces": traces, "logs": []}
    for log, expiry in logs.items():
        if entries := await repository.entries(log):
            entries = await asyncio.to_thread(masked_journal, entries, masker)
            exported["logs"].append({"name": log, "expires": expiry, "entries": entries})
    return exported


def masked_journal(entries: list[Entry], masker: Masker) -> list[Entry]:
    masked: list[Entry] = masker.mask_json(entries)
    return entries if masked == entries else without_thinking(masked)


def masked_records(table_name: str, records: list[Any], masker: Masker) -> list[Any]:
    """Fingerprints look like secrets, and hold none."""
    return records if table_name == "forgotten" else masker.mask_json(records)


def _dumped(table_name: str, records: list[Any], masker: Masker) -> list[Any]:
    return masked_records(table_name, [r.model_dump(mode="json") for r in records], masker)
