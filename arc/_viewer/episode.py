"""An episode, or a thread that has not left one yet, or a task's orchestrator."""

import asyncio
from collections.abc import Sequence

from arc._core.entries import Entry
from arc._core.records import Assignment, Episode, is_rerun
from arc._core.repository import before_damage, thread_log
from arc._core.transcript import Transcript
from arc._core.usage import Tokens
from arc._facade.arc import Inspection
from arc._facade.forgotten import concealing
from arc._viewer.delivered import listed
from arc._viewer.files import changes_of
from arc._viewer.markdown import Node, render
from arc._viewer.overview import Json
from arc._viewer.task import orchestrator_entries, spend, tier_of, unended_status
from arc._viewer.trace import trace_of

_NOT_DRAWN = {"tool_calls": {"__all__": {"arguments"}}}


async def episode_page(source: Inspection, episode_id: str) -> Json:
    repository = source.repository
    entries = await repository.entries(thread_log(episode_id))
    episode, is_batch = await repository.episodes.get(episode_id), False
    if episode:
        status: str = episode.status
    elif assignment := await repository.assignments.get(episode_id):
        status = unended_status(await source.arc.task(assignment.task_id), bool(entries))
        episode = await _so_far(source, assignment, entries)
    elif batch := await repository.batches.get(episode_id):
        task, is_batch = await source.arc.task(batch.task_id), True
        status = batch.digest.status if batch.digest else unended_status(task, True)
        begun = Episode(id=batch.id, task_id=task.id, action=batch.action, summary="")
        episode = batch.digest or begun
    else:  # this raises, and says whether it is missing or damaged
        episode = await source.arc.episode(episode_id)
        status = episode.status
    trace = trace_of(entries, episode.action)
    changes: list[Json] = []
    if not is_batch:
        changes = await asyncio.to_thread(changes_of, await concealing(source), episode, trace)
    origin = await repository.episodes.get(episode.reused_from) if episode.reused_from else None
    given = [call["input"].get("path") for call in trace if call.get("purpose") == "file"]
    return {
        "episode": episode.model_dump(exclude=_NOT_DRAWN) | {"status": status},
        "is_batch": is_batch,
        "is_rerun": is_rerun(episode.id),
        "spend": spend(episode.usage),
        "trace": trace,
        "changes": changes,
        "artifacts": listed(episode.id, episode.artifacts),
        "report": await asyncio.to_thread(_report, source, episode),
        "given_files": given,
        "result": (origin or episode).model_dump(include={"output", "sources"}),
    }


async def orchestrator_page(source: Inspection, task_id: str) -> Json:
    task = await source.arc.task(task_id)
    return {
        "task_id": task.id,
        "status": task.status,
        "model": task.model,
        "tier": task.tier,
        "trace": trace_of(
            await orchestrator_entries(source, task), "" if task.flow else task.prompt
        ),
    }


def _report(source: Inspection, episode: Episode) -> list[Node]:
    """A typed thread's is its output again, as JSON."""
    is_typed = episode.output is not None or episode.reused_from
    text = "" if episode.is_row and is_typed else episode.report or episode.summary
    return render(text, source.masker.mask)


async def _so_far(source: Inspection, assignment: Assignment, entries: Sequence[Entry]) -> Episode:
    turn = Transcript.of(before_damage(entries)).turn
    usage = await source.repository.usage(assignment.task_id)
    return Episode(
        id=assignment.id,
        task_id=assignment.task_id,
        index=assignment.index,
        action=assignment.action,
        summary="",
        files_read=turn.evidence.read,
        files_modified=turn.evidence.modified,
        file_hashes=turn.evidence._versions,
        artifacts=list(turn.evidence.artifacts.values()),
        warnings=turn.evidence.warnings,
        model=turn.model,
        tier=tier_of(source, assignment),
        steps=turn.steps,
        usage=usage.by_thread.get(assignment.id, Tokens()),
        parent_episode_ids=assignment.context_episode_ids,
        created_at=assignment.created_at,
    )
