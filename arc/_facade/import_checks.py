"""Checking and masking an export, whole, before any of it is imported."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from arc._core.entries import RawEntry
from arc._core.errors import ConfigError
from arc._core.records import (
    FORMAT_VERSION,
    EpisodeTrace,
    LongTermMemory,
    Question,
    Record,
    Task,
    ThreadBatch,
)
from arc._core.repository import MALFORMED, LogReader, Repository, checked_record, thread_log
from arc._core.text import did_you_mean
from arc._facade.arguments import MAX_METADATA_BYTES, MAX_PROMPT_CHARS, checked_budget, checked_id
from arc._facade.export import exported_tables, key_of, masked_journal, masked_records
from arc._runtime.inbox import MAX_ANSWER_CHARS
from arc._tools.secrets import MASK, Masker
from arc.consolidation._control.eraser import MARKER
from arc.consolidation._long_term import NOTE_CHARS

T = TypeVar("T")


class Log(BaseModel):
    name: str
    expires: FiniteFloat | None = None
    entries: list[RawEntry]


class Damaged(BaseModel):
    """A record that the exported store had, and could not read."""

    kind: str
    id: str
    task_id: str | None = None  # the unfinished task that needs it


@dataclass
class Export:
    records: dict[str, list[Any]]  # by table name
    traces: list[EpisodeTrace]
    logs: list[Log]
    damaged: list[Damaged]


def check_version(data: object) -> None:
    """This comes before any other check, since a newer format may have any shape."""
    version = data.get("format_version", FORMAT_VERSION) if isinstance(data, Mapping) else 1
    if not isinstance(version, int) or version < 1:
        raise refusal("its format_version is not a whole number of 1 or more")
    if version > FORMAT_VERSION:
        raise refusal(
            f"it has format {version}, and this Arc reads up to {FORMAT_VERSION}. Upgrade Arc"
        )


def checked_export(repository: Repository, data: object, masker: Masker) -> Export:
    check_version(data)
    if not isinstance(data, Mapping) or "episodes" not in data:
        raise refusal("it is not an object with `episodes`, as `arc export` prints")
    keys = {"format_version", "exported_at", "traces", "logs", "damaged"}
    keys.update(map(key_of, exported_tables(repository)))
    for key in data.keys() - keys:
        raise refusal(f"it has an unknown key {key!r}.{did_you_mean(str(key), keys)}")

    def records(name: str) -> list[Any]:
        def parse(item: Any) -> Any:
            [masked] = masked_records(name, [item], masker)
            record = repository.tables[name].record_type.model_validate(masked)
            if "id" not in item:
                raise ValueError("it has no id")
            _check_sizes(record)
            return checked_record(record)

        return _each(data, key_of(name), parse)

    export = Export(
        {name: records(name) for name in exported_tables(repository)},
        _each(data, "traces", lambda item: _trace(item, masker)),
        _each(data, "logs", lambda item: _log(item, masker)),
        _each(data, "damaged", lambda item: _damaged(item, repository)),
    )
    task_ids = {episode.id: episode.task_id for episode in export.records["episodes"]}
    for position, code in enumerate(export.records["code"]):
        if task_ids.get(code.id, code.task_id) != code.task_id:
            raise refusal(f"code[{position}] cannot be used: its episode is of another task")
    return export


def _each(data: Mapping[Any, Any], key: str, parse: Callable[[Any], T]) -> list[T]:
    items, parsed = data.get(key, []), []
    if not isinstance(items, list):
        raise refusal(f"its `{key}` is not a list")
    for position, item in enumerate(items):
        try:
            parsed.append(parse(_as_json(item)))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, [f"{key}[{position}]", *first["loc"]]))
            raise refusal(f"{place}: {first['msg']}") from None
        except MALFORMED as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise refusal(f"{key}[{position}] cannot be used: {cause}") from None
    return parsed


def _as_json(item: object) -> Any:
    try:
        return from_json(to_json(item))
    except (ValueError, PydanticSerializationError):
        raise ValueError("it is nested too deeply, or holds what JSON cannot") from None


def _check_sizes(record: Record) -> None:
    """The limits of `run`, `remember` and `answer`."""
    match record:
        case Task():
            _check_size("prompt", record.prompt, MAX_PROMPT_CHARS)
            _check_size("metadata", to_json(record.metadata).decode(), MAX_METADATA_BYTES)
            checked_budget(record.budget_usd)
        case LongTermMemory():
            if not record.content.strip():
                raise ValueError("its content is empty")
            _check_size("content", record.content, NOTE_CHARS)
        case ThreadBatch():
            count = len(record.items)
            if len(record.episode_ids) != count or len(record.places) not in (0, count):
                raise ValueError("its items, episode_ids and places differ in number")
        case Question():
            _check_size("answer", (record.answer or "").strip(), MAX_ANSWER_CHARS)


def _check_size(name: str, text: str, limit: int) -> None:
    """Masking and forgetting can lengthen a text that was within the limit, so get some room."""
    if len(text) > 2 * limit or len(MASK.sub("", text).replace(MARKER, "")) > limit:
        raise ValueError(f"its {name} is over {limit:,} characters")


def _trace(item: Any, masker: Masker) -> EpisodeTrace:
    trace = EpisodeTrace.model_validate(item)
    checked_id("its episode_id", trace.episode_id)
    if trace.ttl is not None and not 0 <= trace.ttl < math.inf:
        raise ValueError("its ttl is not a number of seconds")
    [history] = masked_journal([{"type": "history", "at": 0, "messages": trace.messages}], masker)
    LogReader(thread_log(trace.episode_id)).check(history)
    return trace.model_copy(update={"messages": history["messages"]})


def _log(item: Any, masker: Masker) -> Log:
    log = Log.model_validate(item)
    for part in log.name.split(":", 1):
        checked_id("each part of its name", part)
    log.entries = list(map(LogReader(log.name).check, masked_journal(log.entries, masker)))
    return log


def _damaged(item: Any, repository: Repository) -> Damaged:
    damaged = Damaged.model_validate(item)
    if damaged.kind not in (table.kind for table in exported_tables(repository).values()):
        raise ValueError("its kind is unknown")
    checked_id("its id", damaged.id)
    checked_id("its task_id", damaged.task_id)
    return damaged


def refusal(cause: str) -> ConfigError:
    return ConfigError(f"Nothing was imported: {cause}{'' if cause[-1] in '.?' else '.'}")
