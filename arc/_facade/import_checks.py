"""Checking and masking an export, whole, before any of it is imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from arc._core.errors import ConfigError
from arc._core.records import FORMAT_VERSION, EpisodeTrace
from arc._core.repository import Repository, bill_log, flow_log, session_log, thread_log
from arc._core.text import did_you_mean
from arc._core.transcript import Entry, Transcript
from arc._core.usage import Charge
from arc._facade.export import key_of, masked_journal, masked_records
from arc._tools.secrets import Masker

T = TypeVar("T")


class Log(BaseModel):
    name: str
    expires: float | None = None
    entries: list[Entry]


@dataclass
class Export:
    records: dict[str, list[Any]]  # by table name
    traces: list[EpisodeTrace]
    logs: list[Log]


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
    keys = {"format_version", "exported_at", "traces", "logs", *map(key_of, repository.tables)}
    for key in data.keys() - keys:
        raise refusal(f"it has an unknown key {key!r}.{did_you_mean(str(key), keys)}")

    def records(name: str) -> list[Any]:
        def parse(item: Any) -> Any:
            [masked] = masked_records(name, [item], masker)
            record = repository.tables[name].record_type.model_validate(masked)
            if "id" not in item:
                raise ValueError("it has no id")
            return record

        return _each(data, key_of(name), parse)

    return Export(
        {name: records(name) for name in repository.tables},
        _each(data, "traces", lambda item: _trace(item, masker)),
        _each(data, "logs", lambda item: _log(item, masker)),
    )


def _each(data: Mapping[Any, Any], key: str, parse: Callable[[Any], T]) -> list[T]:
    items, parsed = data.get(key, []), []
    if not isinstance(items, list):
        raise refusal(f"its `{key}` is not a list")
    for position, item in enumerate(items):
        try:
            parsed.append(parse(from_json(to_json(item))))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, [f"{key}[{position}]", *first["loc"]]))
            raise refusal(f"{place}: {first['msg']}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise refusal(f"{key}[{position}] is damaged: {cause}") from None
    return parsed


def _trace(item: Any, masker: Masker) -> EpisodeTrace:
    trace = EpisodeTrace.model_validate(item)
    [history] = masked_journal([{"type": "history", "messages": trace.messages}], masker)
    Transcript.of([history])
    return trace.model_copy(update={"messages": history["messages"]})


def _log(item: Any, masker: Masker) -> Log:
    log = Log.model_validate(item)
    log.entries = masked_journal(log.entries, masker)
    if log.name.startswith(bill_log("")):
        for entry in log.entries:
            Charge.model_validate(entry)
    elif log.name.startswith((session_log(""), thread_log(""), flow_log(""))):
        Transcript.of(log.entries)
    return log


def refusal(cause: str) -> ConfigError:
    return ConfigError(f"Nothing was imported: {cause}{'' if cause[-1] in '.?' else '.'}")
