"""A batch as a grid. The page asks only for the rows that it lacks, and for one row's passages."""

import re
from collections.abc import Sequence
from typing import Any

from arc._core.errors import ConfigError, NotFoundError
from arc._core.records import Episode, MapRow, ThreadBatch
from arc._facade.arc import Inspection
from arc._facade.task_results import rows_at
from arc._viewer.overview import Json

_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


async def grid_page(source: Inspection, batch_id: str) -> Json | None:
    """What does not change while the batch runs. None if the id is not a batch's."""
    if not (batch := await source.repository.batches.get(batch_id)):
        return None
    schema = batch.template.output_schema if batch.template else None
    return {
        "action": batch.action,
        "items": batch.items,
        "items_are_json": batch.items_are_json,
        "episode_ids": batch.episode_ids,
        "is_typed": batch.is_typed,
        "fields": list((schema or {}).get("properties", ())),
        "left_out": batch.left_out,
    }


async def rows_page(
    source: Inspection, batch_id: str, ranges: str, with_sources: bool = False
) -> list[Json]:
    """The ended rows among `ranges`, such as "0-99,104-104", in which the first item is 0."""
    batch = await batch_of(source, batch_id)
    rows = await rows_at(source.repository, batch, _positions(ranges, len(batch.items)))
    return [_row(batch, at, row, episode, with_sources) for at, (row, episode) in rows.items()]


async def batch_of(source: Inspection, batch_id: str) -> ThreadBatch:
    if not (batch := await source.repository.batches.get(batch_id)):
        raise NotFoundError(f"There is no batch {batch_id!r} in scope {source.repository.scope!r}.")
    return batch


def _positions(ranges: str, count: int) -> Sequence[int]:
    positions: set[int] = set()
    for each in ranges.split(","):
        if not (match := _RANGE.fullmatch(each)):
            raise ConfigError("Name the rows by ranges, as in 0-99,104-104.")
        positions.update(range(int(match[1]), min(int(match[2]) + 1, count)))
    return sorted(positions)


def _exact(value: Any) -> Any:
    """JavaScript would round a longer integer, such as an account's number, so it goes as text."""
    if isinstance(value, dict):
        return {key: _exact(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_exact(each) for each in value]
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value


def _row(
    batch: ThreadBatch, at: int, row: MapRow, episode: Episode | None, with_sources: bool
) -> Json:
    report = {"report": episode.summary} if episode and episode.summary else None
    fields = {
        "output": _exact(row.output) if batch.is_typed else report,
        "error": row.error,
        "reused_from": row.reused and row.episode_id,
        # Pairs, since the masker would take the status of a field named "password" for its value.
        "checks": [(p, each.status) for p, each in row.sources.items() if each.status != "found"],
        "sources": with_sources and list(row.sources.items()),
    }
    given = {name: value for name, value in fields.items() if value or name == "output"}
    return {"at": at, "status": row.status, **given}
