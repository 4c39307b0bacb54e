"""The orchestrator's tools for threads: `Thread` and `Wait`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from arc._core.errors import Suspended, ToolError
from arc._core.records import Assignment, Episode
from arc._core.text import derived_id, did_you_mean
from arc._orchestration import briefing
from arc._orchestration.pool import ThreadPool
from arc._orchestration.running import RunningTask
from arc._tools.context import ToolContext
from arc._tools.tool import Tool, ToolOutput, tool

Many = Annotated[list[str], Field(max_length=1_000)]


class Dispatcher:
    def __init__(self, running: RunningTask, pool: ThreadPool) -> None:
        self._running = running
        self._pool = pool
        self._in_order = asyncio.Lock()

    @property
    def tools(self) -> list[Tool]:
        services = self._running.services
        needs = {
            "skill": services.skills.catalogue,
            "local": services.sandbox,
            "background": services.toolset.offers("Wait"),
        }
        return [self.thread.without(*(name for name, met in needs.items() if not met)), self.wait]

    # A background call returns at once, and a Wait after it must find its thread.
    @tool(name="Thread", idempotent=True, concurrent=lambda given: not given.get("background"))
    async def thread(
        self,
        context: ToolContext,
        action: Annotated[str, Field(pattern=r"\S", description="Complete instructions.")],
        model: Annotated[str | None, Field(description="A tier: fast, medium or strong.")] = None,
        context_episode_ids: Annotated[
            Many | None, Field(description="Episodes whose reports it needs.")
        ] = None,
        max_steps: Annotated[int | None, Field(ge=1, description="Lowers its step limit.")] = None,
        expect_files: Annotated[Many | None, Field(description="Paths it must deliver.")] = None,
        skill: Annotated[str | None, Field(description="The name of a skill it needs.")] = None,
        local: Annotated[
            bool, Field(description="Run its commands on the user's machine, not in the sandbox.")
        ] = False,
        background: Annotated[
            bool, Field(description="Return its id at once; collect its episode with Wait.")
        ] = False,
    ) -> ToolOutput:
        """Have a thread do one action, and get its episode. Calls in one reply run concurrently."""
        running, services = self._running, self._running.services
        episode_id = derived_id("ep", running.task.id, context.call_id, "")
        async with self._in_order:  # so that indexes follow the order of the calls
            if episode_id not in self._pool.assignments:
                model = model or services.settings.thread_model
                services.models.resolve(model)
                if running.task.budget_usd:
                    services.models.check_prices(model)
                parents = await self.episodes(context_episode_ids or [])
                assignment = Assignment(
                    id=episode_id,
                    task_id=running.task.id,
                    index=len(self._pool.assignments),
                    action=action,
                    model=model,
                    max_steps=max_steps,
                    context_episode_ids=[parent.id for parent in parents],
                    expect_files=await self._checked_paths(expect_files or []),
                    skill=services.skills.named(skill).name if skill else None,
                    local=local,
                    background=background,
                )
                self._check_thread_limit()
                self._pool.add(assignment)
            thread = self._pool.start(episode_id)
        if background:
            return ToolOutput(f"Episode {episode_id}: running in the background. Wait for it.")
        episode = await thread
        return ToolOutput(briefing.describe(episode), is_error=not episode.success)

    @tool(name="Wait", read_only=True)
    async def wait(
        self, context: ToolContext, episode_ids: Many | None = None, any: bool = False
    ) -> str:
        """Get the episodes of background threads: those named, or all not yet collected.

        With `any`, returns as soon as one has ended. Answering the user cancels what still runs.
        """
        ids = list(dict.fromkeys(episode_ids or self._uncollected()))
        await self.episodes([each for each in ids if each not in self._pool.assignments])
        threads = {each: self._pool.start(each) for each in ids if each in self._pool.assignments}
        if not threads:
            return "No such thread is running in the background of this task."
        await self._until_ended(list(threads.values()), any)
        ended = [thread.result() for thread in threads.values() if thread.done()]
        context.evidence.collected += [episode.id for episode in ended]
        share = self._running.services.settings.max_tool_output * 3 // 4 // max(len(ended), 1)
        lines = [briefing.describe(episode, share) for episode in ended]
        if waiting := [each for each, thread in threads.items() if not thread.done()]:
            lines.append(f"Still running: {', '.join(waiting)}")
        return "\n\n".join(lines)

    async def episodes(self, ids: Sequence[str]) -> list[Episode]:
        """The episodes with these ids, or an error that lets the model correct itself."""
        if not ids:
            return []
        table = self._running.services.repository.episodes
        episodes = await table.get_many(list(dict.fromkeys(ids)))
        unknown = sorted(set(ids) - {episode.id for episode in episodes})
        if unfinished := [each for each in unknown if each in self._pool.assignments]:
            raise ToolError(f"Still running: {', '.join(unfinished)}. Wait for it first.")
        if unknown:
            known = [e.id for e in await table.where("session_id", self._running.task.session_id)]
            raise ToolError(
                f"Unknown episode id: {', '.join(unknown)}.{did_you_mean(unknown[0], known)} "
                f"This session's latest episodes: {', '.join(known[-20:]) or 'none yet'}."
            )
        return episodes

    def _uncollected(self) -> list[str]:
        collected = set(self._running.session.transcript.turn.evidence.collected)
        return [
            a.id for a in self._pool.assignments.values() if a.background and a.id not in collected
        ]

    async def _until_ended(self, threads: list[asyncio.Task[Episode]], first: bool) -> None:
        """A message from the user ends the wait too."""
        when = asyncio.FIRST_COMPLETED if first else asyncio.ALL_COMPLETED
        waits = [
            asyncio.create_task(asyncio.wait(threads, return_when=when)),
            asyncio.create_task(self._running.session.has_mail.wait()),
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()

    def _check_thread_limit(self) -> None:
        limit = self._running.services.settings.max_threads
        if len(self._pool.assignments) >= limit:
            raise Suspended("max_threads", f"The task has used its {limit} threads (max_threads).")

    async def _checked_paths(self, paths: Sequence[str]) -> list[str]:
        workspace = self._running.services.workspace
        if not paths:
            return []
        return await asyncio.to_thread(
            lambda: [workspace.relative(workspace.resolve(path, write=True)) for path in paths]
        )
