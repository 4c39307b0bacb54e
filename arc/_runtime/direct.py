"""Tasks with no orchestrator: one thread for `direct`, and one typed batch for a map."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from arc._agent.journal import Conversation
from arc._core.entries import EndEntry, WithdrawnEntry
from arc._core.errors import ConfigError, ToolError
from arc._core.models import Message, notice_block
from arc._core.records import Assignment, CostEstimate, Episode, ThreadBatch
from arc._core.text import both_ends
from arc._runtime.batches.dispatch import Items, add_batch, items_of
from arc._runtime.batches.results import (
    counted,
    episodes_behind,
    estimate_of,
    failures,
    results_file,
    rows_of,
)
from arc._runtime.batches.table_items import rows_of_table
from arc._runtime.orchestrator_tools import thread_id
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask
from arc._runtime.runtime import MapOptions, TaskRequest
from arc._tools.local.workspace import Workspace
from arc._tools.local.writing import is_writable

_CALL_ID = "direct"  # in place of the id of a `Thread` call
_CONVERSATION_CHARS = 20_000
_FAILURES_CHARS = 2_000


@dataclass
class DirectRunner:
    """The `Director` of such a task. All that it is to do is stored when it begins."""

    running: RunningTask
    pool: ThreadPool
    session: Conversation
    request: TaskRequest
    output: Any = None  # the stored one serves

    async def begin(self, prompt: str, history: list[dict[str, Any]] | None) -> None:
        running, session, options = self.running, self.session, self.request.map
        running.check_model(running.task.tier)
        assignment = Assignment(
            id=self._id,
            task_id=running.task.id,
            index=0,
            action=prompt,
            model=running.task.tier,
            output_schema=running.schema_of(self.request.output_type),
            fresh=bool(options and options.fresh),
            final=not options,
        )
        files = await running.inputs.instructions(None, "instructions")
        try:
            if options:
                items = (await self._items(options)).first(options.limit)
                await add_batch(running, self.pool, assignment, items, _CALL_ID, {})
        except ToolError as error:
            raise ConfigError(str(error)) from None
        if session.transcript.refused and history is None:
            notice = await running.inputs.withdrawal(session.transcript.refused)
            session.record(WithdrawnEntry(content=[notice_block(notice)]))
        session.begin_turn(running.task.id, history)
        session.warn(*(files.warnings if files else ()))
        if not options:
            said = "\n\n".join(_said(session.transcript.messages))
            assignment.sections = [("earlier_conversation", both_ends(said, _CONVERSATION_CHARS))]
            self.pool.add(assignment)

    async def run(self) -> None:
        self.running.schema_of(self.request.output_type)
        episode = await self.pool.start(self._id)
        batch = self.pool.batches.get(self._id)
        ending = await self._of_batch(batch, episode) if batch else _of_thread(episode)
        self.session.record_exchange(self.running.task.prompt, ending)
        self.session.end(ending)

    @property
    def _id(self) -> str:
        return thread_id(self.running.task.id, _CALL_ID)

    async def _items(self, options: MapOptions) -> Items:
        runtime = self.running.runtime
        workspace = runtime.workspace
        out = await asyncio.to_thread(_checked_out, workspace, options.out) if options.out else None
        if options.rows:
            table = await asyncio.to_thread(_users_path, workspace, options.rows)
            if workspace.relative(table) == out:
                raise ConfigError(f"{out} is both the input and the output. Name another file.")
            return await rows_of_table(table, self.running, out)
        if isinstance(given := options.items or [], str):
            return await items_of(given, runtime, out)
        return await items_of(await asyncio.to_thread(_named, workspace, given, out), runtime, out)

    async def _of_batch(self, batch: ThreadBatch, digest: Episode) -> EndEntry:
        runtime = self.running.runtime
        episodes = await episodes_behind(batch, runtime.repository, self.pool.episodes)
        rows = await asyncio.to_thread(rows_of, batch, episodes)
        is_delivered = any(artifact.path == batch.out for artifact in digest.artifacts)
        where = runtime.workspace.relative(results_file(batch, runtime.workspace))
        lines = [f"{counted(batch, rows)}.", *failures(rows, _FAILURES_CHARS)]
        lines.append(f"The rows are in {batch.out if is_delivered else where}.")
        if estimate := estimate_of(batch, episodes):
            lines.append(_in_words(estimate))
        text, errors = "\n".join(lines), list(digest.warnings)
        if not any(row.status == "completed" for row in rows):
            errors.append(f"No item completed. The first: {rows[0].error}")
        return EndEntry(
            status="failed" if errors else "completed", text=text, error=" ".join(errors) or None
        )


def _of_thread(episode: Episode) -> EndEntry:
    text = episode.report or episode.summary
    if not episode.success:
        return EndEntry(status="failed", text=text, error=episode.error)
    document = None if episode.output is None else to_json(episode.output).decode()
    return EndEntry(status="completed", text=text, document=document)


def _said(messages: Sequence[Message]) -> Iterator[str]:
    """The session's prompts and answers. A prompt is its message's last block."""
    for message in messages:
        last = message.content[-1]
        if last["type"] == "text" and not last["text"].startswith("<arc-notice>"):
            yield f"[{message.role}] {last['text']}"


def _in_words(estimate: CostEstimate) -> str:
    usd = estimate.cost_usd
    cost = "" if usd is None else f" and cost about ${usd:,.{2 if usd >= 0.1 else 4}f}"
    return f"The other {estimate.items:,} would take about {estimate.tokens:,} tokens{cost}."


def _users_path(workspace: Workspace, path: str | os.PathLike[str], write: bool = False) -> Path:
    """A path that the caller gave. Unlike a model's, it may lead out of the workspace."""
    named = Path(os.path.abspath(workspace.root / Path(path).expanduser()))  # noqa: PTH100
    is_inside = named.is_relative_to(workspace.root)
    return workspace.resolve(named, write=write) if is_inside else named.resolve()


def _checked_out(workspace: Workspace, out: str | os.PathLike[str]) -> str:
    """Its name in a record. A table that cannot be written is refused before it is paid for."""
    from arc._tables.writing import SUFFIXES

    path = _users_path(workspace, out, write=True)
    if path.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"The name of the output must end in one of: {', '.join(SUFFIXES)}.")
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if nearest.is_dir() == (nearest == path) or not is_writable(nearest):
        raise ConfigError(f"{workspace.relative(path)} cannot be written. Name another file.")
    return workspace.relative(path)


def _named(workspace: Workspace, items: Iterable[Any], out: str | None) -> list[Any]:
    """Each path by the name that a glob would give it, so that both find the same results."""
    named = []
    for item in items:
        if isinstance(item, str | os.PathLike):
            if not (real := workspace.resolve(item)).is_file():
                raise ConfigError(f"{item} is not a file. Give paths, dicts, or one glob.")
            if workspace.relative(real) == out:
                raise ConfigError(f"{out} is both an input and the output. Name another file.")
            named.append(workspace.shown(real))
        else:
            named.append(item)
    return named
