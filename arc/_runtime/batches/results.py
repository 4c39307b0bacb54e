"""What a batch comes to: its rows, the files that hold them, and a digest for a model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from arc._core.errors import ArcError
from arc._core.records import Artifact, CostEstimate, Episode, MapRow, ThreadBatch, ValueSource
from arc._core.repository import Repository
from arc._core.text import one_line
from arc._core.usage import Tokens
from arc._runtime.runtime import Runtime
from arc._tools.local.workspace import Workspace, sha256_of
from arc._tools.local.writing import FileWriter

_DIGEST_CHARS = 20_000
_ROWS_CHARS = 4_000  # of a typed batch's digest, which shows whole rows or none
_SUMMARY_CHARS = (200, 2_000)  # the least and the most that one item gets
_FIELDS = "item, episode_id, status, summary, error, files"
_ROW_FIELDS = "item, status, output, error, reused, episode_id, sources"
_BY_CERTAINTY = ("unverified", "image", "quoted", "found")
_AT_A_TIME = 100  # so that other work gets its turn on the event loop

Episodes = dict[str, Episode]  # by id


async def episodes_behind(
    batch: ThreadBatch, repository: Repository, known: Iterable[Episode] = ()
) -> Episodes:
    """The episodes of the items that have ended, and those whose results they reused."""
    found = {episode.id: episode for episode in known}

    async def load(ids: Iterable[str | None]) -> None:
        wanted = [each for each in dict.fromkeys(ids) if each and each not in found]
        for start in range(0, len(wanted), _AT_A_TIME):
            loaded = await repository.episodes.get_many(wanted[start : start + _AT_A_TIME])
            found.update((episode.id, episode) for episode in loaded)

    await load(batch.episode_ids)
    await load([found[each].reused_from for each in batch.episode_ids if each in found])
    return found


def rows_of(batch: ThreadBatch, episodes: Episodes) -> list[MapRow]:
    """A row for each item that has ended, in the items' order."""
    rows = []
    for position, (text, episode_id) in enumerate(zip(batch.items, batch.episode_ids, strict=True)):
        if (own := episodes.get(episode_id)) is None:
            continue
        forgotten = Episode(id=own.id, summary="", status="failed", error="It has been forgotten.")
        episode = episodes.get(own.reused_from, forgotten) if own.reused_from else own
        place = "".join(batch.places[position : position + 1])
        rows.append(
            MapRow(
                item=_item(text) if batch.items_are_json else text,
                status=episode.status,
                output=episode.output,
                error=episode.error,
                reused=bool(own.reused_from) or own.task_id != batch.task_id,
                episode_id=episode.id,
                sources=_sources(episode, batch.table, place),
            )
        )
    return rows


def _item(text: str) -> Any:
    with suppress(ValueError):  # forgetting a number leaves what is no longer JSON
        return from_json(text)
    return text


def _sources(episode: Episode, table: str | None, place: str) -> dict[str, ValueSource]:
    """An episode does not know its row's place, which may differ from task to task."""
    in_row = {"path": table, "place": place}
    sources = {
        path: source.model_copy(update=in_row) if table and not source.path else source
        for path, source in episode.sources.items()
    }
    least_first = sorted(sources.items(), key=lambda each: _BY_CERTAINTY.index(each[1].status))
    for path, source in least_first:
        sources.setdefault(path.partition(".")[0], source)
    return sources


def estimate_of(batch: ThreadBatch, episodes: Episodes) -> CostEstimate | None:
    """A reused item counts at what it once cost."""
    own = [episodes[each] for each in dict.fromkeys(batch.episode_ids) if each in episodes]
    paid = [e.usage for each in own if (e := episodes.get(each.reused_from or each.id))]
    if not (batch.left_out and (paid := [usage for usage in paid if usage.requests])):
        return None
    total, scale = _total(paid), batch.left_out / len(paid)
    return CostEstimate(
        items=batch.left_out,
        tokens=round((total.prompt_tokens + total.output_tokens) * scale),
        cost_usd=None if total.cost_usd is None else total.cost_usd * scale,
    )


def digest_of(
    batch: ThreadBatch, episodes: Episodes, runtime: Runtime, written_before: set[str]
) -> Episode:
    """Write every result to a file, and describe the batch as one episode. Touches the disk.

    `written_before` has the SHA-256 of each version of `out` that is Arc's own.
    """
    masker, workspace = runtime.masker, runtime.workspace
    own = [episodes[each] for each in dict.fromkeys(batch.episode_ids) if each in episodes]
    rows = rows_of(batch, episodes)
    for row in rows:
        row.item = masker.mask_json(row.item)
    digest = Episode(
        id=batch.id,
        scope=batch.scope,
        task_id=batch.task_id,
        action=masker.mask(batch.action),
        summary="",
        status="completed" if all(row.status == "completed" for row in rows) else "incomplete",
        steps=sum(episode.steps for episode in own),
        duration_ms=sum(episode.duration_ms for episode in own),
        usage=_total(episode.usage for episode in own),
        files_modified=list(dict.fromkeys(p for e in own for p in e.files_modified)),
        file_hashes={a.path: a.sha256 for e in own for a in e.artifacts},
        artifacts=list({a.path: a for e in own for a in e.artifacts}.values()),
    )
    lines = [counted(batch, rows), _saved(batch, rows, episodes, workspace)]
    if batch.out and batch.template and batch.template.output_schema:
        _deliver(batch.out, rows, batch.template.output_schema, workspace, written_before, digest)
    room = min(_DIGEST_CHARS, runtime.settings.max_tool_output * 3 // 4)
    if not digest.success:
        lines.append(f'To redo only the items that did not complete, pass for_each="{batch.id}".')
        lines += failures(rows, room // 2)
    if done := [row for row in rows if row.status == "completed"]:
        room -= sum(map(len, lines))
        if batch.is_typed:
            lines += ["Completed:", *_fitting(map(_typed, done), len(done), min(room, _ROWS_CHARS))]
        else:
            share = min(max(room // len(done) - 60, _SUMMARY_CHARS[0]), _SUMMARY_CHARS[1])
            said = (f"{_named(r)}: {one_line(episodes[r.episode_id].summary, share)}" for r in done)
            lines += ["Completed:", *_fitting(said, len(done), room)]
    digest.summary = "\n".join(lines)
    return digest


def counted(batch: ThreadBatch, rows: Sequence[MapRow]) -> str:
    """One line, such as "8 items: 7 completed, 1 failed"."""
    statuses = Counter(row.status for row in rows)
    size = "1 item" if len(batch.items) == 1 else f"{len(batch.items):,} items"
    line = f"{size}: " + ", ".join(
        f"{count:,} {status}" for status, count in statuses.most_common()
    )
    if not batch.is_typed:
        return line
    seen = sum(any(each.status == "image" for each in row.sources.values()) for row in rows)
    more = {
        "reused": sum(row.reused for row in rows),
        "with unverified values": sum(bool(row.unverified) for row in rows),
        "with values seen only in an image": seen,
    }
    return "; ".join([line, *(f"{count:,} {what}" for what, count in more.items() if count)])


def failures(rows: Sequence[MapRow], room: int) -> list[str]:
    failed = [row for row in rows if row.status != "completed"]
    lines = (f"{_named(r, r.status)}: {one_line(r.error or '', 300)}" for r in failed)
    return ["Not completed:", *_fitting(lines, len(failed), room)] if failed else []


def results_file(batch: ThreadBatch, workspace: Workspace) -> Path:
    return workspace.output_dir / "batches" / f"{batch.id}.jsonl"


def is_version_of(out: str, path: str) -> bool:
    """Whether `path` is the user's table, or an earlier version that was kept beside it."""
    return path == out or re.sub(r"\.earlier-[0-9a-f]{6}(?=\.\w+$)", "", path) == out


def _named(row: MapRow, *remarks: str) -> str:
    item = row.item if isinstance(row.item, str) else to_json(row.item).decode()
    return f"- {one_line(item, 200)} ({', '.join([row.episode_id, *remarks])})"


def _typed(row: MapRow) -> str:
    remarks = [f"unverified: {' '.join(row.unverified)}"] if row.unverified else []
    return f"{_named(row, *remarks)}: {to_json(row.output).decode()}"


def _saved(
    batch: ThreadBatch, rows: Sequence[MapRow], episodes: Episodes, workspace: Workspace
) -> str:
    def line(row: MapRow) -> bytes:
        if batch.is_typed:
            return to_json(row) + b"\n"
        episode = episodes[row.episode_id]
        fields = row.model_dump(include={"item", "episode_id", "status", "error"})
        fields |= {"summary": episode.report or episode.summary, "files": episode.files_modified}
        return to_json(fields) + b"\n"

    try:
        path = workspace.resolve(results_file(batch, workspace), write=True)
        FileWriter().change(path, lambda: b"".join(map(line, rows)))
    except (OSError, ArcError) as error:
        return f"The results could not be saved to a file ({error}); Inspect shows each one."
    fields = _ROW_FIELDS if batch.is_typed else _FIELDS
    return f"All results are in {workspace.shown(path)}, a JSON object a line: {fields}."


def _deliver(
    out: str,
    rows: Sequence[MapRow],
    schema: dict[str, Any],
    workspace: Workspace,
    written_before: set[str],
    digest: Episode,
) -> None:
    """Write the user's table. A version of it that is not Arc's is kept beside it."""
    from arc._tables.writing import table_bytes

    if not any(row.status == "completed" for row in rows):
        return  # an earlier table is worth more than one with nothing in it
    if any(row.status == "cancelled" for row in rows):
        written_before = set()  # a whole table is not given up for part of one
    path = workspace.root / out
    try:
        content = table_bytes(path.suffix.lower(), rows, schema)
        found = sha256_of(path) if path.exists() else None
        if found and found not in written_before and path.read_bytes() != content:
            kept = path.with_name(f"{path.stem}.earlier-{found[:6]}{path.suffix}")
            FileWriter().change(kept, path.read_bytes)
            digest.replaced[out] = workspace.relative(kept)
        sha256 = FileWriter().change(path, lambda: content)
    except (OSError, ArcError) as error:
        digest.warnings.append(f"{out} could not be written: {error}")
    else:
        digest.artifacts.append(Artifact(path=out, size=len(content), sha256=sha256))


def _total(usages: Iterable[Tokens]) -> Tokens:
    total = Tokens()
    for usage in usages:
        total.add(usage)
    return total


def _fitting(lines: Iterable[str], count: int, room: int) -> list[str]:
    shown: list[str] = []
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            return [*shown, f"… and {count - len(shown):,} more, in the file."]
        shown.append(line)
    return shown
