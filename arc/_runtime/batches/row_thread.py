"""A thread for one item of a typed batch: one short request, or none if it was answered before."""

from dataclasses import replace
from typing import Any

from arc._agent.agent import Agent
from arc._agent.tool_executor import ToolExecutor
from arc._core.entries import EndEntry, EscalatedEntry
from arc._core.errors import ModelError
from arc._core.records import Episode
from arc._runtime.batches.reuse import READING_TOOLS, Reuse
from arc._runtime.given_files import is_table
from arc._runtime.prompt_inputs import OpeningInputs
from arc._runtime.thread import Thread
from arc._runtime.toolset import BUILTIN_FOR_THREADS
from arc._tools.tool import Tool

_NEXT_TIER = {"fast": "medium", "medium": "strong"}
# Each item's request carries these, so they are worded as briefly as can be.
_BRIEF = {
    "Read": ('Read a file from a line offset, or view pages such as "3-4".', ("limit", "encoding")),
    "Grep": ("Find a file's lines that match a regex.", ("context",)),
}


class RowThread(Thread):
    """It is shown nothing that its reuse key does not cover: no listing, request or date."""

    _prompt = "item"

    async def _leave_episode(self) -> Episode:
        await self._reuse.keep(self._assignment.id)  # first: a resume skips what has an episode
        return await super()._leave_episode()

    @property
    def _has_work(self) -> bool:
        return super()._has_work or self._next_tier() is not None

    async def _work(self, executor: ToolExecutor, reader: ToolExecutor) -> None:
        conversation, turn = self._conversation, self._conversation.transcript.turn
        if not (turn.steps or turn.escalated_to or turn.ending):
            unread = [result.text for _, result in turn.given if result.is_error]
            if unread and not self._can_compute(executor):  # no model could do better
                return conversation.fail(unread[0])
            reuse = replace(self._reuse, system=self.system, tools=executor.definitions)
            if not self._assignment.fresh and (old := await reuse.earlier(reader, self._expected)):
                text = f"Reused the result of {old.id}."
                return conversation.end(EndEntry(status="completed", text=text, reused_from=old.id))
        if not turn.ending:
            await self._try(await self._agent(executor))
        if tier := self._next_tier():
            conversation.record(EscalatedEntry(model=tier))
            await self._try(await self._agent(executor))

    async def _try(self, agent: Agent) -> None:
        try:
            await agent.run()
        except ModelError as error:
            self._conversation.end(self._ending_by(error))

    def _next_tier(self) -> str | None:
        """The tier for a second try, if the model has failed and nothing would be done twice."""
        transcript = self._conversation.transcript
        turn = transcript.turn
        has_failed = turn.ending and turn.ending.status in ("failed", "incomplete", "step_limit")
        if not (has_failed and transcript.system) or turn.escalated_to or turn.was_refused:
            return None
        if any(call["name"] not in READING_TOOLS and not r.invalid for call, r in turn.calls):
            return None
        return _NEXT_TIER.get(self._runtime.models.resolve(self.model).tier)

    @property
    def _reuse(self) -> Reuse:
        transcript, model = self._conversation.transcript, self._assignment.model
        return Reuse(self._running, transcript.turn, model, transcript.system, transcript.tools)

    @property
    def _has_default_tools(self) -> bool:
        assignment = self._assignment
        return assignment.tools is None and not (assignment.skill or assignment.expect_files)

    @property
    def _wanted_builtins(self) -> set[str]:
        """A table's figures must be computed, and not added up in a model's head."""
        return {*_BRIEF, *(["Python"] if any(map(is_table, self._assignment.files)) else [])}

    def _can_compute(self, executor: ToolExecutor) -> bool:
        return not self._has_default_tools and any(not t.read_only for t in executor.offered)

    def _context_details(self) -> dict[str, Any]:
        wanted = self._wanted_builtins if self._has_default_tools else self._assignment.tools
        only_reads = wanted is not None and set(wanted) <= READING_TOOLS
        # Not those that the action's words would call up, which are for writing files.
        skills = self._runtime.skills.for_thread("", self._assignment.skill)
        return {"_skills": skills, "_only_reads": only_reads}

    def _narrowed(self, tools: list[Tool]) -> list[Tool]:
        if not self._has_default_tools:
            return super()._narrowed(tools)
        builtin = BUILTIN_FOR_THREADS.intersection(self._runtime.toolset.builtin_names)
        unwanted = builtin - self._wanted_builtins
        return [
            _brief(tool) if tool.name in builtin else tool
            for tool in tools
            if tool.name not in unwanted and tool.listed
        ]

    async def _opening_inputs(self) -> OpeningInputs:
        return await self._running.inputs.for_row(self._context)

    async def _show_previews(self, reader: ToolExecutor) -> None:
        """None: the item's own file is shown."""


def _brief(tool: Tool) -> Tool:
    description, hidden = _BRIEF.get(tool.name, (tool.description, ()))
    return replace(tool.without(*hidden), description=description)
