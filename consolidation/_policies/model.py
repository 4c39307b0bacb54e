"""The policy that asks the fast tier."""

import functools
from importlib import resources
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from arc._core.errors import ModelError
from arc._core.records import Episode, LongTermMemory
from arc._core.text import clip, one_line
from arc.consolidation._policies.protocol import Add, Batch, Change, Reinforce, Retire, Supersede

_REQUEST_CHARS = 4_000
_REPORT_CHARS = 8_000
_MEMORIES = 60
_MEMORY_CHARS = 500
_RECALLED_CHARS = 8_000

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
    material = {
        "request": clip(batch.prompt, _REQUEST_CHARS),
        "episodes": [_episode(episode) for episode in batch.episodes],
        "memories": [_memory(memory) for memory in batch.related[:_MEMORIES]],
        "recalled": clip("\n".join(batch.recalled), _RECALLED_CHARS),
    }
    return to_json(material).decode()


def _episode(episode: Episode) -> dict[str, str]:
    fields = {
        "id": episode.id,
        "at": f"{episode.created_at:%Y-%m-%d %H:%M}",
        "action": one_line(episode.action, 500),
        "status": episode.status,
        "error": one_line(episode.error or "", 300),
        "files": one_line(", ".join([*episode.files_read, *episode.files_modified]), 300),
        "report": clip(episode.summary, _REPORT_CHARS),
    }
    return {name: text for name, text in fields.items() if text}


def _memory(memory: LongTermMemory) -> dict[str, str]:
    content = clip(memory.content, _MEMORY_CHARS)
    return {"id": memory.id, "as_of": f"{memory.updated_at:%Y-%m-%d %H:%M}", "content": content}
