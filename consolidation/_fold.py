"""The first step of a task's consolidation: its memo, and a job for each batch of its episodes."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from arc._core.last_reads import LastRead, with_reads
from arc._core.records import Episode, Job, SessionMemo, Task, ThreadBatch, is_rerun
from arc._core.repository import Repository
from arc._core.store import Put
from arc._core.text import derived_id
from arc.consolidation._batch_memos import batch_memos, is_batch_memo, reads_in
from arc.consolidation._dates import time_zone_of, with_credible_times
from arc.consolidation._findings import draw_findings
from arc.consolidation._memo import write_memo

BATCH_EPISODES = 40
BATCH_CHARS = 24_000
_STEPS_COUNTED, _STEP_CHARS = 6, 200  # about what a model is shown of an episode's calls


@dataclass(frozen=True)
class FoldedTask:
    writes: Sequence[Put] = ()
    episodes: int = 0
    memos: int = 0


async def fold_task(repository: Repository, task_id: str, mask: Callable[[str], str]) -> FoldedTask:
    """Covers the task's episodes that none of its memos cites yet.

    A typed batch's rows are data, not findings. The memo cites its digest, and no policy sees it.
    """
    memos = await repository.memos.where("task_id", task_id)
    cited = {each for m in memos if not is_batch_memo(m.id) for each in m.source_episode_ids}
    task = await repository.tasks.get(task_id)
    batches = await repository.batches.where("task_id", task_id)
    episodes, digests = list[Episode](), list[Episode]()
    if not (task and task.mode == "map"):
        episodes = await _other_than_rows(repository, task_id, batches)
        episodes = await with_credible_times(repository, [e for e in episodes if e.id not in cited])
        digests = [b.digest for b in batches if b.is_typed and b.digest and b.id not in cited]
    ended = [batch for batch in batches if batch.digest]
    memos = await batch_memos(repository, ended, task.session_id if task else "", mask)
    reads = chain(*map(reads_in, ended), *map(_reads_in, episodes))
    writes = [*map(repository.memos.put, memos), *await with_reads(repository, reads)]
    if not (episodes or digests):
        return FoldedTask(writes, memos=len(memos))
    recalled = await recalled_texts(repository, episodes)
    memo = await asyncio.to_thread(_memo, task, episodes, digests, recalled, mask)
    jobs = [
        Job(
            id=derived_id("job", memo.id, batch[0].id),
            task_id=task_id,
            memo_id=memo.id,
            episode_ids=[episode.id for episode in batch],
            created_at=batch[0].created_at,
        )
        for batch in _batches(episodes)
    ]
    writes += [repository.memos.put(memo), *map(repository.jobs.put, jobs)]
    return FoldedTask(writes, len(episodes), len(memos) + 1)


async def _other_than_rows(
    repository: Repository, task_id: str, batches: Sequence[ThreadBatch]
) -> list[Episode]:
    """A task's episodes in dispatch order. Its rows, which may be thousands, are not parsed."""
    table = repository.episodes
    row_ids = {each for batch in batches if batch.is_typed for each in batch.episode_ids}
    stored = await repository.store.find(repository.scope, table.kind, ("task_id", task_id))
    episodes = await table.read_all([each for each in stored if each.id not in row_ids])
    findings = (each for each in episodes if not (each.is_row or is_rerun(each.id)))
    return sorted(findings, key=lambda episode: episode.index)


def _reads_in(episode: Episode) -> list[tuple[str, LastRead]]:
    began = episode.created_at.timestamp() - episode.duration_ms / 1000
    return [(path, (began, episode.id)) for path, version in episode.file_hashes.items() if version]


async def recalled_texts(repository: Repository, episodes: Sequence[Episode]) -> dict[str, str]:
    """By id, the text of each note that the episodes were shown."""
    ids = list(dict.fromkeys(note_id for episode in episodes for note_id in episode.recalled_ids))
    if not ids:
        return {}
    return {
        **{memory.id: memory.content for memory in await repository.memories.get_many(ids)},
        **{memo.id: memo.content for memo in await repository.memos.get_many(ids)},
        **{e.id: e.summary for e in await repository.episodes.get_many(ids) if e.success},
    }


def masked(episode: Episode, mask: Callable[[str], str]) -> Episode:
    texts = {"action": episode.action, "summary": episode.summary, "error": episode.error}
    return episode.model_copy(update={name: mask(text) for name, text in texts.items() if text})


def _memo(
    task: Task | None,
    episodes: Sequence[Episode],
    digests: Sequence[Episode],
    recalled: Mapping[str, str],
    mask: Callable[[str], str],
) -> SessionMemo:
    # Masking comes first: a secret that was cut in two would no longer be recognised.
    if task is not None:
        task = task.model_copy(update={"prompt": mask(task.prompt), "text": mask(task.text)})
    covered = [masked(episode, mask) for episode in episodes]
    findings, zone = [], time_zone_of(task)
    for episode in covered:
        notes = [recalled[note_id] for note_id in episode.recalled_ids if note_id in recalled]
        findings += draw_findings(episode, task.prompt if task else "", notes, zone)
    # A failed row claims nothing, and does not make its batch work that was not done.
    as_done = {"status": "completed", "session_id": task.session_id if task else ""}
    covered += (digest.model_copy(update=as_done) for digest in digests)
    return write_memo(task, covered, findings, zone)


def _batches(episodes: Sequence[Episode]) -> Iterator[list[Episode]]:
    batch: list[Episode] = []
    chars = 0
    for episode in sorted(episodes, key=lambda episode: episode.created_at):
        size = len(episode.summary) + min(len(episode.action), 500)
        size += min(len(episode.tool_calls), _STEPS_COUNTED) * _STEP_CHARS
        if batch and (len(batch) == BATCH_EPISODES or chars + size > BATCH_CHARS):
            yield batch
            batch, chars = [], 0
        batch.append(episode)
        chars += size
    if batch:
        yield batch
