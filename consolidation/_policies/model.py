"""The policy that asks the fast tier."""

import functools
from collections.abc import Sequence
from importlib import resources
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from arc._core.errors import ModelError
from arc._core.records import Episode, LongTermMemory
from arc._core.text import both_ends, clip, one_line
from arc.consolidation._dates import WEEKDAYS
from arc.consolidation._policies.protocol import (
    Add,
    Batch,
    Change,
    Reinforce,
    Retire,
    Supersede,
    ToolStep,
)

_REQUEST_CHARS = 4_000
_REPORT_CHARS = 8_000
_MEMORIES = 60
_MEMORY_CHARS = 500
_RECALLED_CHARS = 8_000
_FAILURES = 3  # of an episode
_LAST_CALLS = 4
_CALL_CHARS = 300
_STEPS_CHARS = 24_000  # of a batch

_FIELDS = {
    "op": {"type": "string", "enum": ["add", "reinforce", "supersede", "retire"]},
    "memory_id": {"type": "string"},
    "content": {"type": "string"},
    "category": {"type": "string", "enum": ["fact", "preference", "procedure", "lesson"]},
    "episode_ids": {"type": "array", "items": {"type": "string"}},
    "reason": {"type": "string"},
}


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


_SCHEMA = _object({"changes": {"type": "array", "items": _object(_FIELDS)}})


class _Item(BaseModel):
    op: Literal["add", "reinforce", "supersede", "retire"]
    memory_id: str = ""
    content: str = ""
    category: str = "fact"
    episode_ids: list[str] = []
    reason: str = ""

    def as_change(self) -> Change:
        match self.op:
            case "add":
                return Add(self.content, self.episode_ids, self.category)
            case "reinforce":
                return Reinforce(self.memory_id, self.episode_ids)
            case "supersede":
                return Supersede(self.memory_id, self.content, self.episode_ids, self.reason)
            case "retire":
                return Retire(self.memory_id, self.reason)


class _Reply(BaseModel):
    changes: list[_Item]


class ByFastTier:
    """One request a batch, which draws facts, preferences, procedures and lessons."""

    async def propose(self, batch: Batch) -> list[Change]:
        reply = await batch.ask(_material(batch), system=_prompt(), schema=_SCHEMA)
        try:
            return [item.as_change() for item in _Reply.model_validate_json(reply).changes]
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]["msg"]
            raise ModelError(f"The model's reply is not a list of changes: {problem}") from None


@functools.cache
def _prompt() -> str:
    return resources.files(__package__).joinpath("model.md").read_text("utf-8")


def _material(batch: Batch) -> str:
    """As JSON, so that no report can pass for another part of the message."""
    material: dict[str, object] = {
        "request": clip(batch.prompt, _REQUEST_CHARS),
        "episodes": [_episode(episode, batch) for episode in batch.episodes],
        "memories": [_memory(memory, batch) for memory in batch.related[:_MEMORIES]],
        "recalled": clip("\n".join(batch.recalled), _RECALLED_CHARS),
    }
    if outcome := batch.outcome:
        material["outcome"] = {"good": outcome.good, "reason": outcome.reason}
    return to_json(material).decode()


def _episode(episode: Episode, batch: Batch) -> dict[str, object]:
    unverified = [figure.text for figure in episode.figures if figure.status == "unverified"]
    at = episode.created_at.astimezone(batch.time_zone)
    fields = {
        "id": episode.id,
        "at": f"{at:%Y-%m-%d %H:%M}, {WEEKDAYS[at.weekday()]}",
        "action": one_line(episode.action, 500),
        "status": episode.status,
        "error": one_line(episode.error or "", 300),
        "files": one_line(", ".join([*episode.files_read, *episode.files_modified]), 300),
        "steps": _steps(batch.steps.get(episode.id, ()), _STEPS_CHARS // len(batch.episodes)),
        "report": clip(episode.summary, _REPORT_CHARS),
        "unverified": one_line("; ".join(dict.fromkeys(unverified)), 300),
    }
    return {name: value for name, value in fields.items() if value}


def _steps(steps: Sequence[ToolStep], room: int) -> list[dict[str, str]]:
    """In their order: the last failures with their fixes and, as room allows, the last calls."""
    failures = [at for at, step in enumerate(steps) if step.failed][-_FAILURES:]
    fixes = [steps[at].fix for at in failures]
    others = [at for at, step in enumerate(steps) if not step.failed and step not in fixes]
    shown: dict[int, dict[str, str]] = {}
    for at in [*reversed(failures), *reversed(others[-_LAST_CALLS:])]:
        if room > 0:
            shown[at] = _step(steps[at])
            room -= sum(map(len, shown[at].values()))
    return [shown[at] for at in sorted(shown)]


def _step(step: ToolStep) -> dict[str, str]:
    fields = {"tool": step.tool, "input": both_ends(step.input, _CALL_CHARS)}
    if step.failed:
        fields["error"] = step.error or "(no longer kept)"
    if step.fix:
        # In long code, the change may be anywhere.
        same = takewhile(bool, map(str.__eq__, step.input, step.fix.input))
        start = sum(same) - _CALL_CHARS // 2
        start = max(start, 0) if len(step.fix.input) > _CALL_CHARS else 0
        for name, text in (("input", step.input), ("then_worked", step.fix.input)):
            fields[name] = "…" * bool(start) + both_ends(text[start:], _CALL_CHARS)
    return fields


def _memory(memory: LongTermMemory, batch: Batch) -> dict[str, object]:
    return {
        "id": memory.id,
        "as_of": f"{memory.updated_at.astimezone(batch.time_zone):%Y-%m-%d %H:%M}",
        "content": clip(memory.content, _MEMORY_CHARS),
        "good_tasks": memory.good_tasks,
        "bad_tasks": memory.bad_tasks,
    }
