"""A scope's records as one JSON value."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from arc._core.records import FORMAT_VERSION, now
from arc._core.repository import Repository
from arc._tools.secrets import Masker


async def export_scope(repository: Repository, masker: Masker) -> dict[str, Any]:
    episodes = await repository.episodes.all()
    traces = [trace for e in episodes if (trace := await repository.trace(e.id))]
    groups: dict[str, Sequence[BaseModel]] = {
        "tasks": await repository.tasks.all(),
        "episodes": episodes,
        "traces": traces,
        "session_memos": await repository.memos.all(),
        "long_term_memories": await repository.memories.all(),
    }
    return {
        "format_version": FORMAT_VERSION,
        "exported_at": now().isoformat(),
        **{
            name: [masker.mask_json(record.model_dump(mode="json")) for record in records]
            for name, records in groups.items()
        },
    }
