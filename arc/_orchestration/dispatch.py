"""The `Thread` tool: from the orchestrator's call to an episode."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from arc._core.errors import ToolError
from arc._core.records import Assignment, Episode
from arc._core.text import derived_id, did_you_mean
from arc._orchestration import briefing
from arc._orchestration.episode import leave_episode
from arc._orchestration.running import RunningTask
from arc._orchestration.thread import Thread, open_thread
from arc._tools.context import ToolContext
from arc._tools.tool import Tool, ToolOutput, tool

_LISTING_CHARS = 2_000


class Dispatcher:
    def __init__(self, running: RunningTask, assignments: Sequence[Assignment]) -> None:
        self._running = running
        self._assignments = {assignment.id: assignment for assignment in assignments}
        self._in_order = asyncio.Lock()
        self._listing: tuple[int, asyncio.Task[str]] | None = None

    @property
    def tools(self) -> list[Tool]:
        services = self._running.services
        needs = {"skill": services.skills.catalogue, "local": services.sandbox}
        return [self.thread.without(*(name for name, met in needs.items() if not met))]

    @tool(name="Thread", idempotent=True, concurrent=True)
    async def thread(
        self,
        context: ToolContext,
        action: Annotated[str, Field(pattern=r"\S", description="Complete instructions.")],
        model: Annotated[str | None, Field(description="A tier: fast, medium or strong.")] = None,
        context_episode_ids: Annotated[
            list[str] | None,
            Field(max_length=1_000, description="Episodes whose reports it needs."),
        ] = None,
        max_steps: Annotated[int | None, Field(ge=1, description="Lowers its step limit.")] = None,
        expect_files: Annotated[
            list[str] | None, Field(max_length=1_000, description="Paths that it must deliver.")
        ] = None,
        skill: Annotated[str | None, Field(description="The name of a skill it needs.")] = None,
        local: Annotated[
            bool, Field(description="Run its commands on the user's machine, not in the sandbox.")
        ] = False,
    ) -> ToolOutput:
        """Have a thread do one action, and get its episode. Calls in one reply run concurrently."""
        running, repository = self._running, self._running.services.repository
        episode_id = derived_id("ep", running.task.id, context.call_id, "")
        async with self._in_order:  # so that indexes follow the order of the calls
            parents = await find_episodes(running, context_episode_ids or [])
            if episode_id in self._assignments:
                if episode := await repository.episodes.get(episode_id):
                    return _result(episode)
            else:
                model = model or running.services.settings.thread_model
                running.services.models.resolve(model)
                self._assignments[episode_id] = Assignment(
                    id=episode_id,
                    task_id=running.task.id,
                    index=len(self._assignments),
                    action=action,
                    model=model,
                    max_steps=max_steps,
                    context_episode_ids=[parent.id for parent in parents],
                    expect_files=await self._checked_paths(expect_files or []),
                    skill=running.services.skills.named(skill).name if skill else None,
                    local=local,
                )
                running.journal.stage(repository.assignments.put(self._assignments[episode_id]))
        async with running.thread_slots:
            thread = Thread(running, self._assignments[episode_id], parents, self._shared_listing)
            return _result(await thread.run())

    async def cancel_unfinished(self, why: str) -> list[str]:
        """Leave an episode for each thread that will never continue. Returns every thread's id."""
        running = self._running
        await running.journal.flush()
        finished = {e.id for e in await running.services.repository.episodes_of(running.task.id)}
        for assignment in self._assignments.values():
            if assignment.id not in finished:
                conversation = await open_thread(running, assignment)
                if not conversation.transcript.turn.ending:
                    conversation.end("cancelled", error=why)
                await leave_episode(running, assignment, conversation)
        return list(self._assignments)

    async def _checked_paths(self, paths: Sequence[str]) -> list[str]:
        workspace = self._running.services.workspace
        if not paths:
            return []
        return await asyncio.to_thread(
            lambda: [workspace.relative(workspace.resolve(path, write=True)) for path in paths]
        )

    async def _shared_listing(self) -> str:
        """Listed once for all the threads of one reply."""
        step = self._running.session.transcript.turn.steps
        if self._listing is None or self._listing[0] != step:
            listing = asyncio.to_thread(self._running.services.workspace.listing, _LISTING_CHARS)
            self._listing = (step, asyncio.create_task(listing))
        return await asyncio.shield(self._listing[1])


async def find_episodes(running: RunningTask, ids: Sequence[str]) -> list[Episode]:
    """The episodes with these ids, or an error that lets the model correct itself."""
    if not ids:
        return []
    repository = running.services.repository
    episodes = await repository.episodes.get_many(list(dict.fromkeys(ids)))
    if unknown := sorted(set(ids) - {episode.id for episode in episodes}):
        known = [
            e.id for e in await repository.episodes.where("session_id", running.task.session_id)
        ]
        raise ToolError(
            f"Unknown episode id: {', '.join(unknown)}.{did_you_mean(unknown[0], known)} "
            f"This session's latest episodes: {', '.join(known[-20:]) or 'none yet'}."
        )
    return episodes


def _result(episode: Episode) -> ToolOutput:
    return ToolOutput(briefing.describe(episode), is_error=not episode.success)
