"""Working out what one task adds to memory. Nothing here writes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from arc._core.records import Episode, SessionMemo, Task
from arc._core.repository import Repository
from arc._core.store import Put
from arc.consolidation._findings import Finding, draw_findings
from arc.consolidation._long_term import plan_changes
from arc.consolidation._memo import write_memo


@dataclass(frozen=True)
class Fold:
    writes: Sequence[Put] = ()
    episodes: int = 0
    added: int = 0
    reinforced: int = 0


async def fold_task(repository: Repository, task_id: str, mask: Callable[[str], str]) -> Fold:
    """Covers the task's episodes that none of its memos cites yet."""
    memos = await repository.memos.where("task_id", task_id)
    cited = {episode_id for memo in memos for episode_id in memo.source_episode_ids}
    episodes = [e for e in await repository.episodes_of(task_id) if e.id not in cited]
    if not episodes:
        return Fold()
    task = await repository.tasks.get(task_id)
    recalled = await _recalled_texts(repository, episodes)
    memo, findings = await asyncio.to_thread(_draw, task, episodes, recalled, mask)
    changes = await plan_changes(repository, findings, memo)
    writes = [repository.memos.put(memo), *changes.writes]
    return Fold(writes, len(episodes), changes.added, changes.reinforced)


async def _recalled_texts(repository: Repository, episodes: Sequence[Episode]) -> dict[str, str]:
    ids = list({note_id for episode in episodes for note_id in episode.recalled_ids})
    if not ids:
        return {}
    return {
        **{e.id: e.summary for e in await repository.episodes.get_many(ids) if e.success},
        **{memo.id: memo.content for memo in await repository.memos.get_many(ids)},
        **{memory.id: memory.content for memory in await repository.memories.get_many(ids)},
    }


def _draw(
    task: Task | None,
    episodes: Sequence[Episode],
    recalled: Mapping[str, str],
    mask: Callable[[str], str],
) -> tuple[SessionMemo, list[Finding]]:
    # Masking comes first: a secret that was cut in two would no longer be recognised.
    if task is not None:
        task = task.model_copy(update={"prompt": mask(task.prompt), "text": mask(task.text)})
    episodes = [masked(episode, mask) for episode in episodes]
    findings = []
    for episode in episodes:
        notes = [recalled[note_id] for note_id in episode.recalled_ids if note_id in recalled]
        findings += draw_findings(episode, task.prompt if task else "", notes)
    return write_memo(task, episodes, findings), findings


def masked(episode: Episode, mask: Callable[[str], str]) -> Episode:
    texts = {"action": episode.action, "summary": episode.summary, "error": episode.error}
    return episode.model_copy(update={name: mask(text) for name, text in texts.items() if text})
