"""The orchestrator's tools: `Thread` and `Wait`. Those for memory are in `memory_tools`."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from arc._agent.journal import Conversation
from arc._core.errors import InvalidCallError, Suspended, ToolError
from arc._core.records import Assignment, Episode, ThreadBatch
from arc._core.text import derived_id, did_you_mean
from arc._runtime.batches.dispatch import (
    ITEM,
    Fill,
    add_batch,
    check_paths,
    items_again,
    items_of,
    names_item,
    still_done,
)
from arc._runtime.fields import checked_output_type
from arc._runtime.messages import describe_episode
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask
from arc._tools.context import ToolContext
from arc._tools.tool import Tool, ToolResponse, tool

# What running a batch again takes from the store. `local` would widen what its threads may do.
_REPEATED = {
    *("action", "model", "max_steps", "expect_files", "files", "output_schema", "skill"),
    *("tools", "sections", "context_episode_ids"),
}

Many = Annotated[list[str], Field(max_length=1_000)]


def thread_id(task_id: str, call_id: str) -> str:
    """The id of the episode, or of the batch, that a `Thread` call leaves."""
    return derived_id("ep", task_id, call_id, "")


@dataclass(frozen=True)
class StageOptions:
    """What a flow's stage adds to its `Thread` call."""

    fields: dict[str, Any]  # of each assignment, which no argument gives
    fill: Fill


class ThreadTools:
    """Turns calls into assignments, and starts them in the pool."""

    def __init__(
        self,
        running: RunningTask,
        pool: ThreadPool,
        caller: Conversation,
        stage: StageOptions | None = None,
    ) -> None:
        self._running, self._runtime = running, running.runtime
        self._pool = pool
        self._caller = caller
        self._stage = stage
        self._in_order = asyncio.Lock()

    @property
    def tools(self) -> list[Tool]:
        runtime = self._runtime
        needs = {
            "skill": runtime.skills.catalogue,
            "local": runtime.sandbox,
            "background": runtime.toolset.offers("Wait"),
            "final": not self._running.task.typed,
        }
        return [self.thread.without(*(name for name, met in needs.items() if not met)), self.wait]

    # A background call returns at once, and a Wait after it must find its thread.
    @tool(name="Thread", idempotent=True, concurrent=lambda given: not given.get("background"))
    async def thread(
        self,
        context: ToolContext,
        action: Annotated[str, Field(pattern=r"\S", description="Complete instructions.")]
        | None = None,
        model: Annotated[str | None, Field(description="A tier: fast, medium or strong.")] = None,
        context_episode_ids: Annotated[
            Many | None, Field(description="Episodes whose reports it needs.")
        ] = None,
        max_steps: Annotated[int | None, Field(ge=1, description="Lowers its step limit.")] = None,
        expect_files: Annotated[Many | None, Field(description="Paths it must deliver.")] = None,
        for_each: Annotated[
            list[Any] | str | None,
            Field(
                description="A list or glob: a thread for each {item} in action, files and "
                "expect_files. Or, with no action, an earlier batch's id."
            ),
        ] = None,
        output: Annotated[
            dict[str, Any] | None,
            Field(
                description='Fields of a JSON answer, as in {"total": "number: amount due", "due": '
                '"date?", "ok": "yes|no", "lines": [{"name": "string"}]}.'
            ),
        ] = None,
        files: Annotated[
            Annotated[list[str], Field(max_length=20)] | None,
            Field(description="Files to show it at once."),
        ] = None,
        rerun: Annotated[
            bool, Field(description="First run those episodes' code as it is.")
        ] = False,
        final: Annotated[
            bool, Field(description="If it completes, its report is your answer to the user.")
        ] = False,
        skill: Annotated[str | None, Field(description="The name of a skill it needs.")] = None,
        local: Annotated[
            bool, Field(description="Run its commands on the user's machine, not in the sandbox.")
        ] = False,
        background: Annotated[
            bool, Field(description="Return its id at once; collect its episode with Wait.")
        ] = False,
    ) -> ToolResponse:
        """Have a thread do one action, and get its episode. Calls in one reply run concurrently."""
        running, runtime = self._running, self._runtime
        episode_id = thread_id(running.task.id, context.call_id)
        async with self._in_order:  # so that indexes follow the order of the calls
            if episode_id not in self._pool:
                parents = await self.episodes(context_episode_ids or [])
                given = {
                    "action": action,
                    "model": model,
                    "max_steps": max_steps,
                    "context_episode_ids": [parent.id for parent in parents],
                    "expect_files": expect_files,
                    "files": files,
                    "output_schema": running.schema_of(checked_output_type(output)),
                    "skill": runtime.skills.named(skill).name if skill else None,
                    "local": local,
                    "rerun": rerun and for_each is None,
                    "background": background,
                    "final": final and for_each is None and not (background or running.task.typed),
                }
                given = {name: value for name, value in given.items() if value}
                await self._add(episode_id, given, for_each, context.call_id)
            thread = self._pool.start(episode_id)
        if background:
            return ToolResponse(f"Episode {episode_id}: running in the background. Wait for it.")
        episode = await thread
        return ToolResponse(
            describe_episode(episode, runtime.workspace), is_error=not episode.success
        )

    @tool(name="Wait", idempotent=True)
    async def wait(
        self, context: ToolContext, episode_ids: Many | None = None, any: bool = False
    ) -> str:
        """Get the episodes of background threads: those named, or all not yet collected.

        With `any`, returns as soon as one has ended. Answering the user cancels what still runs.
        """
        ids = list(dict.fromkeys(episode_ids or self._uncollected()))
        await self.episodes([each for each in ids if each not in self._pool])
        threads = {each: self._pool.start(each) for each in ids if each in self._pool}
        if not threads:
            return "No such thread is running in the background of this task."
        await self._until_ended(list(threads.values()), any)
        ended = [thread.result() for thread in threads.values() if thread.done()]
        context.evidence.collected += [episode.id for episode in ended]
        share = self._runtime.settings.max_tool_output * 3 // 4 // max(len(ended), 1)
        lines = [describe_episode(episode, self._runtime.workspace, share) for episode in ended]
        if waiting := [each for each, thread in threads.items() if not thread.done()]:
            lines.append(f"Still running: {', '.join(waiting)}")
        return "\n\n".join(lines)

    async def episodes(self, ids: Sequence[str]) -> list[Episode]:
        """The episodes with these ids, or an error that lets the model correct itself."""
        if not ids:
            return []
        table = self._runtime.repository.episodes
        episodes = await self._runtime.repository.episodes_or_digests(list(dict.fromkeys(ids)))
        unknown = sorted(set(ids) - {episode.id for episode in episodes})
        if unfinished := [each for each in unknown if each in self._pool]:
            raise ToolError(f"Still running: {', '.join(unfinished)}. Wait for it first.")
        if unknown:
            known = [e.id for e in await table.where("session_id", self._running.task.session_id)]
            raise ToolError(
                f"Unknown episode id: {', '.join(unknown)}.{did_you_mean(unknown[0], known)} "
                f"This session's latest episodes: {', '.join(known[-20:]) or 'none yet'}."
            )
        return episodes

    async def _add(
        self, episode_id: str, given: dict[str, Any], for_each: list[Any] | str | None, call_id: str
    ) -> None:
        """Store what a call asks for. `given` are the fields that its arguments fill."""
        running, runtime, pool, stage = self._running, self._runtime, self._pool, self._stage
        earlier = await self._batch(for_each) if isinstance(for_each, str) and not stage else None
        if earlier:
            await self.episodes([earlier.id])
            await self._check_is_own(earlier)
            given = self._as_before(earlier, given)
        if "action" not in given:
            raise InvalidCallError("Invalid arguments for Thread: action: Field required.")
        assignment = Assignment(
            id=episode_id,
            task_id=running.task.id,
            index=len(pool.assignments),
            **{"model": runtime.settings.thread_model, **given, **(stage.fields if stage else {})},
        )
        running.check_model(assignment.model)
        self._check_thread_limit()
        if for_each is None:
            if not stage:
                assignment.action = running.inputs.dated(assignment.action)
            if assignment.expect_files:
                await asyncio.to_thread(check_paths, [assignment], runtime)
            return pool.add(assignment)
        if stage:  # each visit does its work afresh
            items = (await items_of(for_each, runtime)).without_repeats()
            return await add_batch(running, pool, assignment, items, call_id, {}, stage.fill)
        if not (
            assignment.output_schema or any(map(names_item, [assignment.action, *assignment.files]))
        ):
            raise ToolError(f"With for_each, write {ITEM} in the action where each item goes.")
        if earlier:
            items = await items_again(earlier, runtime)
        else:
            items = (await items_of(for_each, runtime)).without_repeats()
            same = [each for each in pool.batches.values() if each.action == assignment.action]
            # Repeating a batch that had failures is a retry. Repeating one that had none is not.
            earlier = next((b for b in same[-1:] if b.digest and not b.digest.success), None)
        done = await still_done(earlier, assignment, running) if earlier else {}
        await add_batch(running, pool, assignment, items, call_id, done)

    async def _check_is_own(self, earlier: ThreadBatch) -> None:
        """Someone else's batch would choose what is run, where it is written, and what is done."""
        if earlier.id not in self._pool:
            task = await self._runtime.repository.tasks.get(earlier.task_id)
            if not (task and self._runtime.is_own(task)):
                raise ToolError(
                    "That batch came from someone else's store, so it is not run again. "
                    "Give an action, and a glob or a list."
                )

    def _as_before(self, earlier: ThreadBatch, given: dict[str, Any]) -> dict[str, Any]:
        """An earlier batch's fields, under those that the call gives anew.

        An action without `{item}`, such as "run it again", replaces only one that had none.
        """
        before = {"action": earlier.action}
        if earlier.template:
            before = earlier.template.model_dump(include=_REPEATED, exclude_defaults=True)
        if names_item(before["action"]) and not names_item(given.get("action", "")):
            given = {name: value for name, value in given.items() if name != "action"}
        return before | given

    async def _batch(self, batch_id: str) -> ThreadBatch | None:
        """The batch with this id, of this task or an earlier one."""
        stored = self._runtime.repository.batches
        return self._pool.batches.get(batch_id) or await stored.get(batch_id)

    def _uncollected(self) -> list[str]:
        collected = set(self._caller.transcript.turn.evidence.collected)
        return [a.id for a in self._pool.calls if a.background and a.id not in collected]

    async def _until_ended(self, threads: list[asyncio.Task[Episode]], first: bool) -> None:
        """Wait for all the threads or the first of them, or for a message from the user."""
        when = asyncio.FIRST_COMPLETED if first else asyncio.ALL_COMPLETED
        waits = [
            asyncio.create_task(asyncio.wait(threads, return_when=when)),
            asyncio.create_task(self._caller.has_mail.wait()),
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()

    def _check_thread_limit(self) -> None:
        limit = self._runtime.settings.max_threads
        if len(self._pool.assignments) >= limit and len(self._pool.calls) >= limit:
            raise Suspended("max_threads", f"The task has used its {limit} threads (max_threads).")
