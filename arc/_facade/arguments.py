"""Checking a run's arguments before anything is stored or sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, TypedDict

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from arc._core.errors import ConfigError
from arc._core.repository import MAX_ID_CHARS, is_usable_id
from arc._core.text import did_you_mean, new_id, well_formed
from arc._models.history import checked_history
from arc._runtime.fields import checked_output_type
from arc._runtime.runtime import MapOptions as MapOptions  # for the command line
from arc._runtime.runtime import TaskRequest

MAX_PROMPT_CHARS = 4_000_000
MAX_METADATA_BYTES = 100_000


class ResumeOptions(TypedDict, total=False):
    output_type: type[BaseModel] | None
    model: str | None
    scope: str | None
    caller: Any
    budget_usd: float | None
    flow: Any  # a path or a Flow


class RunOptions(ResumeOptions, total=False):
    session_id: str | None
    task_id: str | None
    history: Sequence[Any] | None
    regions: Mapping[str, str] | None
    metadata: Mapping[str, Any] | None
    direct: bool
    map: MapOptions | None  # as `Arc.map` makes it


class MapRunOptions(TypedDict, total=False):
    model: str | None
    scope: str | None
    caller: Any
    budget_usd: float | None
    session_id: str | None
    task_id: str | None
    metadata: Mapping[str, Any] | None


def checked_request(prompt: str | None, options: RunOptions) -> TaskRequest:
    for name in options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(
            f"Unknown argument {name!r}.{did_you_mean(name, RunOptions.__annotations__)}"
        )
    flow, regions = options.get("flow"), options.get("regions")
    if regions is not None and flow is None:
        raise ConfigError("Regions belong to a flow: give one, or leave them out.")
    needs_none = prompt is None and (options.get("task_id") or flow is not None)
    if not needs_none and not (isinstance(prompt, str) and prompt.strip()):
        raise ConfigError("The prompt is empty: say what you want done.")
    if prompt and len(prompt) > MAX_PROMPT_CHARS:
        raise ConfigError(
            f"The prompt is over {MAX_PROMPT_CHARS:,} characters: put the material in a file."
        )
    output_type, history = options.get("output_type"), options.get("history")
    direct, mapping = bool(options.get("direct")), options.get("map")
    if flow is not None and (direct or mapping):
        raise ConfigError("A flow takes its own steps, so it cannot also be direct or a map.")
    if mapping:
        mapping, output_type = _checked_map(mapping), checked_output_type(output_type or {})
    if output_type and not (isinstance(output_type, type) and issubclass(output_type, BaseModel)):
        raise ConfigError(f"output_type must be a pydantic model class, not {output_type!r}.")
    return TaskRequest(
        task_id=checked_id("task_id", options.get("task_id")) or new_id("task"),
        prompt=prompt and well_formed(prompt),
        session_id=checked_id("session_id", options.get("session_id")),
        history=None if history is None else checked_history(history),
        output_type=output_type,
        model=checked_id("model", options.get("model")),
        caller=options.get("caller"),
        budget_usd=checked_budget(options.get("budget_usd")),
        metadata=_checked_metadata(options.get("metadata")),
        flow=flow,
        regions=None if regions is None else _checked_regions(regions),
        direct=direct,
        map=mapping,
    )


def _checked_map(options: MapOptions) -> MapOptions:
    items, limit = options.items, options.limit
    if (items is None) == (options.rows is None):
        raise ConfigError("Give a map either its items or a table of rows.")
    if limit is not None and not (type(limit) is int and limit > 0):
        raise ConfigError(f"limit must be a whole number of 1 or more, not {limit!r}.")
    if items is None or isinstance(items, str | PathLike):
        return replace(options, items=items and fspath(items))
    listed = list(items) if isinstance(items, Iterable) and not isinstance(items, Mapping) else [0]
    if all(isinstance(item, Mapping) for item in listed):
        try:
            return replace(options, items=from_json(to_json(listed, inf_nan_mode="null")))
        except ValueError as error:
            raise ConfigError(f"An item holds what JSON cannot: {error}") from None
    if not all(isinstance(item, str | PathLike) for item in listed):
        raise ConfigError("A map's items are a glob, a list of paths, or a list of dicts.")
    return replace(options, items=listed)


def _checked_regions(regions: Mapping[str, str]) -> dict[str, str]:
    is_mapping = isinstance(regions, Mapping)
    if not (is_mapping and all(isinstance(x, str) for pair in regions.items() for x in pair)):
        raise ConfigError("regions must map each region's name to its text.")
    if sum(map(len, regions.values())) > MAX_PROMPT_CHARS:
        raise ConfigError(
            f"The regions are over {MAX_PROMPT_CHARS:,} characters: put the material in a file."
        )
    return {name: well_formed(text) for name, text in regions.items()}


def _checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if metadata is None:
        return None
    try:
        document = to_json(dict(metadata), inf_nan_mode="null")
    except (TypeError, ValueError) as error:
        raise ConfigError(f"metadata must be a dict that JSON can hold: {error}") from None
    if len(document) > MAX_METADATA_BYTES:
        raise ConfigError(f"metadata is over {MAX_METADATA_BYTES:,} bytes as JSON.")
    return dict(from_json(document))


def checked_budget(usd: float | None) -> float | None:
    is_number = isinstance(usd, int | float) and not isinstance(usd, bool)
    if usd is not None and not (is_number and usd > 0):
        raise ConfigError(f"budget_usd must be a number of dollars above 0, not {usd!r}.")
    return usd


def checked_id(name: str, value: str | None) -> str | None:
    if value is not None and not is_usable_id(value):
        raise ConfigError(f"{name} must be 1 to {MAX_ID_CHARS} printable characters.")
    return value
