"""A task: what it gave, its bill, and a lane for the orchestrator, each stage, batch and thread."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from arc._core.entries import Entry, StageEntry
from arc._core.errors import ConfigError
from arc._core.records import Artifact, Assignment, Episode, Task, ThreadBatch, is_rerun, now
from arc._core.repository import flow_log, session_log, thread_log
from arc._core.text import one_line
from arc._core.usage import Tokens, Usage
from arc._facade.arc import Inspection
from arc._tools.secrets import Masker
from arc._viewer.delivered import listed
from arc._viewer.markdown import Node, render
from arc._viewer.overview import Json

_LABEL_CHARS = 200
_ITEM_CHARS = 1_000
MAX_ROW_LANES = 200  # a typed batch with more items has one lane, and its grid leads to them


async def task_page(source: Inspection, task_id: str) -> Json:
    task, repository = await source.arc.task(task_id), source.repository
    usage = await repository.usage(task.id)
    end = (now() if task.status == "running" else task.updated_at).timestamp()
    everything = await repository.episodes_of(task.id)
    episodes = [episode for episode in everything if not is_rerun(episode.id)]
    batches = await repository.batches.where("task_id", task.id)
    asking = {each.episode_id or task.id for each in await repository.open_questions(task.id)}
    threads = [_ended_lane(episode) for episode in episodes]
    threads += await _unended_lanes(source, task, {episode.id for episode in episodes}, usage, end)
    threads.sort(key=lambda lane: lane["index"])
    lanes = [
        *_orchestrator_lane(task, await orchestrator_entries(source, task), usage, end),
        *_stage_lanes(task, await repository.entries(flow_log(task.id)), end),
        *_with_batches(threads, batches, source.masker),
    ]
    for lane in (*threads, *lanes):
        if lane["id"] in asking and lane["status"] in ("running", "paused"):
            lane["standing"] = "waiting"
    times = [lane[edge] for lane in lanes for edge in ("start", "end") if lane[edge]]
    reruns = [each for each in everything if is_rerun(each.id)]
    undone = {each.id for each in reruns if await asyncio.to_thread(_is_undone, source, each)}
    kept = [each for each in everything if each.id not in undone]
    typed = {(b.action, b.glob or tuple(b.items)): b.id for b in batches if b.is_typed}
    return {
        "task": task.model_dump(exclude={"caller", "metadata", "prompt_hash", "figures"}),
        "answer": await asyncio.to_thread(_answer, task, source.masker),
        "is_waiting": bool(asking) and task.status in ("running", "paused"),
        "start": min([task.created_at.timestamp(), *times]),
        "end": max([end, *times]),
        "lanes": lanes,
        "threads": Counter(lane.get("standing") or lane["status"] for lane in threads),
        "total": spend(usage),
        "by_model": {model: spend(share) for model, share in usage.by_model.items()},
        "by_payer": _by_payer(usage),
        "files": await _delivered(source, task, kept, batches),
        "grids": list(typed.values()),  # running a batch again gives all its rows anew
        "reruns": [
            each.model_dump(include={"id", "summary", "created_at"})
            | {"kind": "rerun", "is_undone": each.id in undone}
            for each in reruns
        ],
        "has_code": bool(task.flow) or await _has_code(source, task),
        "feedback": await repository.feedback.get(task.id),
    }


async def _has_code(source: Inspection, task: Task) -> bool:
    store, scope, kind = (
        source.repository.store,
        source.repository.scope,
        source.repository.code.kind,
    )
    return bool(await store.find(scope, kind, ("task_id", task.id), limit=1))


def _is_undone(source: Inspection, rerun: Episode) -> bool:
    writes = source.undo_copies.changes(source.repository.scope, rerun.id)
    last = {write.path: write.undone for write in writes}
    return bool(last) and all(last.values())


def _answer(task: Task, masker: Masker) -> list[Node]:
    """Its nth mark is the task's nth figure."""
    text = task.text
    if task.output is not None and text.lstrip().startswith(("{", "[")):
        fence = "`" * (text.count("`") + 3)
        text = f"{fence}\n{text}\n{fence}"
    shift = text.index(task.text)
    return render(text, masker.mask, [(a + shift, b + shift) for a, b in _figure_spans(task)])


def _figure_spans(task: Task) -> list[tuple[int, int]]:
    """Forgetting moves the text from under the figures. One is found again if its digits stand
    there just as often as the figures have them, and otherwise gets an empty span."""
    text, figures = task.text, task.figures
    if all(text.startswith(each.text, each.start) for each in figures):
        return [(each.start, each.start + len(each.text)) for each in figures]
    spans = {}
    for written, times in Counter(each.text for each in figures).items():
        alone = rf"(?<!\w)(?<!\d[.,]){re.escape(written)}(?![.,]?\d)"
        found = [match.span() for match in re.finditer(alone, text)]
        spans[written] = iter(found if len(found) == times else [])
    return [next(spans[each.text], (0, 0)) for each in figures]


async def _delivered(
    source: Inspection, task: Task, episodes: Sequence[Episode], batches: Sequence[ThreadBatch]
) -> list[Json]:
    """Each file as it was last written, unless a later thread deleted it."""
    files: dict[str, Json] = {}

    def add(owner_id: str, artifacts: Iterable[Artifact]) -> None:
        files.update((file["path"], file) for file in listed(owner_id, artifacts))

    for episode in sorted(episodes, key=lambda episode: episode.created_at):
        for path in (
            each for each in episode.files_modified if episode.file_hashes.get(each) == ""
        ):
            files.pop(path, None)
        add(episode.id, episode.artifacts)
    visits = await source.repository.visits(task.id) if task.flow else []
    by_tools = {each.path for visit in visits if visit.kind == "tool" for each in visit.artifacts}
    add(task.id, (each for visit in visits for each in visit.artifacts if each.path in by_tools))
    for batch in batches:
        delivered = batch.digest.artifacts if batch.digest else []
        add(batch.id, (each for each in delivered if each.path == batch.out))
    for rerun in (each for each in episodes if is_rerun(each.id)):  # these come after all else
        add(rerun.id, rerun.artifacts)
    return list(files.values())


async def orchestrator_entries(source: Inspection, task: Task) -> list[Entry]:
    """The task's own part of its session's log."""
    entries, is_ours = [], False
    for entry in await source.repository.entries(session_log(task.session_id)):
        if entry.type in ("turn", "history"):
            is_ours = entry.type == "turn" and entry.id == task.id
        if is_ours:
            entries.append(entry)
    return entries


def spend(tokens: Tokens) -> Json:
    return {
        "requests": tokens.requests,
        "input": tokens.prompt_tokens,
        "cached": tokens.cache_read_tokens,
        "output": tokens.output_tokens,
        "usd": tokens.cost_usd,
        "estimated_usd": tokens.estimated_usd,
    }


def unended_status(task: Task, has_begun: bool) -> str:
    if not has_begun:
        return "queued"
    return "running" if task.status == "running" else "paused"


def tier_of(source: Inspection, assignment: Assignment) -> str:
    try:
        return source.models.resolve(assignment.model).tier
    except ConfigError:  # the task's process knew a provider that this one does not
        return assignment.model


def _by_payer(usage: Usage) -> Json:
    shares = {name: Tokens() for name in ("orchestrator", "threads", "consolidation")}
    for payer, share in usage.by_thread.items():
        shares.get(payer, shares["threads"]).add(share)
    return {name: spend(share) for name, share in shares.items() if share.requests}


def _ended_lane(episode: Episode) -> Json:
    end = episode.created_at.timestamp()
    return {
        "kind": "thread",
        "id": episode.id,
        "index": episode.index,
        "label": one_line(episode.action or episode.summary, _LABEL_CHARS),
        "tier": episode.tier,
        "status": episode.status,
        "standing": "call_failed" if episode.success and _ends_in_failure(episode) else None,
        "start": end - episode.duration_ms / 1_000,
        "end": end,
        "parents": episode.parent_episode_ids,
        "spend": spend(episode.usage),
    }


def _ends_in_failure(episode: Episode) -> bool:
    """Whether its last call or its last command failed, whatever the model then said."""
    commands = [call for call in episode.tool_calls if call.name in ("Bash", "Python")]
    return any(call.is_error or call.exit_code for call in episode.tool_calls[-1:] + commands[-1:])


async def _unended_lanes(
    source: Inspection, task: Task, ended: set[str], usage: Usage, end: float
) -> list[Json]:
    repository = source.repository
    if task.status not in ("running", "paused"):
        return []
    assignments = await repository.assignments.where("task_id", task.id)
    logs = await repository.store.logs(repository.scope)  # so the queued need no read each
    lanes = []
    for assignment in assignments:
        if assignment.id in ended:
            continue
        log = thread_log(assignment.id)
        entries = await repository.entries(log) if log in logs else []
        lanes.append(
            {
                "kind": "thread",
                "id": assignment.id,
                "index": assignment.index,
                "label": one_line(source.masker.mask(assignment.action), _LABEL_CHARS),
                "tier": tier_of(source, assignment),
                "status": unended_status(task, bool(entries)),
                "start": entries[0].at if entries else None,
                "end": max(end, entries[-1].at) if entries else None,
                "parents": assignment.context_episode_ids,
                "spend": spend(usage.by_thread.get(assignment.id, Tokens())),
            }
        )
    return lanes


def _orchestrator_lane(
    task: Task, entries: Sequence[Entry], usage: Usage, end: float
) -> Iterator[Json]:
    # Every task leaves its prompt and its result in the session, with or without an orchestrator.
    if entries and not task.mode and (not task.flow or "orchestrator" in usage.by_thread):
        yield {
            "kind": "orchestrator",
            "id": task.id,
            "label": "Orchestrator",
            "tier": task.tier,
            "status": task.status,
            "start": entries[0].at,
            "end": max(end, entries[-1].at),
            "replies": [(a.at, b.at) for a, b in pairwise(entries) if b.type == "reply"],
            "spend": spend(usage.by_thread.get("orchestrator", Tokens())),
        }


def _stage_lanes(task: Task, entries: Sequence[Entry], end: float) -> list[Json]:
    lanes: dict[tuple[str, int], Json] = {}
    for entry in entries:
        if isinstance(entry, StageEntry):
            name, number = entry.name, entry.number
            begun = {
                "kind": "stage",
                "id": f"{name} {number}",
                "label": f"Stage {name}" + (f", visit {number}" if number > 1 else ""),
                "tier": "",
                "status": unended_status(task, True),
                "start": entry.at,
                "end": max(end, entry.at),
            }
            lane = lanes.setdefault((name, number), begun)
            if entry.type == "stage_end":
                lane |= {"status": entry.status, "end": entry.at}
    return list(lanes.values())


def _with_batches(
    threads: Sequence[Json], batches: Sequence[ThreadBatch], masker: Masker
) -> Iterator[Json]:
    """A batch goes above its items. A retry of one is given only the items that are new in it."""
    unclaimed = {lane["id"]: lane for lane in threads}
    headed: dict[str, Json] = {}
    named: dict[str, Json] = {}
    for batch in batches:
        if items := [unclaimed.pop(each) for each in batch.episode_ids if each in unclaimed]:
            headed[items[0]["id"]] = _batch_lane(batch, items, masker)
            if not batch.is_typed or len(items) <= MAX_ROW_LANES:
                shared = {"batch_id": batch.id, "is_json": batch.items_are_json}
                texts = dict(zip(batch.episode_ids, batch.items, strict=True))
                for each in (item["id"] for item in items):
                    named[each] = {"item": masker.mask(texts[each])[:_ITEM_CHARS], **shared}
    for lane in threads:
        if lane["id"] in headed:
            yield headed[lane["id"]]
        if lane["id"] in unclaimed or lane["id"] in named:
            yield lane | named.get(lane["id"], {})


def _batch_lane(batch: ThreadBatch, items: Sequence[Json], masker: Masker) -> Json:
    begun = [item for item in items if item["start"]]
    size = f"{len(items):,} items" if len(items) > 1 else "1 item"
    statuses = {item["status"] for item in items}
    has_failed = any(item.get("standing") for item in items)
    unended = next((each for each in ("running", "paused") if each in statuses), "queued")
    return {
        "kind": "batch",
        "id": batch.id,
        "label": f"{size}: {one_line(masker.mask(batch.action), _LABEL_CHARS)}",
        "tier": items[0]["tier"],
        "status": batch.digest.status if batch.digest else unended,
        "standing": "call_failed" if batch.digest and batch.digest.success and has_failed else None,
        "start": min((item["start"] for item in begun), default=None),
        "end": max((item["end"] for item in begun), default=None),
        "spend": spend(batch.digest.usage) if batch.digest else None,
    }
