"""The orchestrator's turn: its first message, its tools, and what counts as an answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import BaseModel, JsonValue, RootModel

from arc._agent.clock import Clock
from arc._agent.journal import Conversation, FollowUp
from arc._core.entries import EndEntry, UserEntry, WithdrawnEntry
from arc._core.errors import Suspended
from arc._core.models import notice_block, section, text_block
from arc._core.records import unverified_in
from arc._runtime.instructions import Instructions, unless_held
from arc._runtime.memory_tools import MemoryTools
from arc._runtime.messages import builtin_prompt, sections
from arc._runtime.orchestrator_tools import ThreadTools, thread_id
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask
from arc._runtime.typed_answers import answer_format, judge_typed


class Orchestrator:
    """Directs a task that has no flow, or one stage of a flow. It is also its agent's `Role`."""

    wrap_up_notice = "Answer now with what you have, and say what remains undone."

    def __init__(
        self,
        running: RunningTask,
        pool: ThreadPool,
        session: Conversation,
        output_type: type[BaseModel] | None,
    ) -> None:
        self._session = session
        self.output: Any = None  # for the live caller: the stored copy is JSON, and masked
        self.model = running.task.tier
        self.max_steps = running.runtime.settings.max_turns
        self._running, self._runtime = running, running.runtime
        self._pool = pool
        self._output_type = output_type
        self._restored: Instructions | None = None
        self._valid: list[BaseModel] = []  # kept, so that the user's validators run only once

    async def begin(
        self,
        prompt: str,
        history: list[dict[str, Any]] | None,
        tagged: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Open this task's turn in its session. `tagged` are a flow's sections for the message."""
        session, transcript = self._session, self._session.transcript
        if transcript.refused and history is None:  # or every later request is refused as well
            notice = await self._running.inputs.withdrawal(transcript.refused)
            session.record(WithdrawnEntry(content=[notice_block(notice)]))
        seen = transcript.recalled_ids if history is None else []
        inputs = await self._running.inputs.for_orchestrator(prompt, seen, self._running.caller)
        earlier, files = transcript.messages if history is None else [], inputs.instructions
        content = [
            *(unless_held(files.text, earlier) if files else []),
            *section("environment", inputs.environment),
            *section("workspace", inputs.listing),
            *([text_block(inputs.notes.text)] if inputs.notes.text else []),
            *sections(tagged),
            *answer_format(self._output_type.model_json_schema() if self._output_type else None),
            text_block(prompt),
        ]
        # Nothing is awaited from here on, so these entries are committed together.
        session.begin_turn(self._running.task.id, history)
        session.warn(*(files.warnings if files else ()))
        session.record(UserEntry(content=content, recalled_ids=inputs.notes.ids))

    async def run(self) -> None:
        """Run the turn, from wherever it stands, until it ends."""
        from arc._runtime.graph import run_graph

        running, session, clock = self._running, self._session, Clock(None)
        threads = ThreadTools(running, self._pool, session)
        builtin = [*threads.tools, *MemoryTools(running, threads).tools, *running.user_tools(clock)]
        tools = self._runtime.toolset.for_orchestrator(builtin)
        executor = running.tool_executor(session, running.context(session, clock), clock, tools)
        await run_graph(running.agent(self, executor))
        ending = session.transcript.turn.ending
        if executor.finish:
            self.output = executor.finish.result
        elif self._output_type and self._valid and ending and ending.document:
            self.output = self._valid[-1]

    @cached_property
    def system(self) -> str:
        runtime, settings = self._runtime, self._runtime.settings
        parts = [settings.prompts.get("orchestrator", builtin_prompt("orchestrator"))]
        if sandbox := self._running.inputs.sandbox():
            parts.append(sandbox)
        if runtime.skills.catalogue:
            parts.append(f"{builtin_prompt('skills')}\n\n{runtime.skills.catalogue}")
        if served := ", ".join(tool.name for tool in runtime.toolset.served):
            parts.append(f"Threads also have these tools, from the user's MCP servers: {served}.")
        return "\n\n".join([*parts, settings.system_prompt]).strip()

    async def before_step(self) -> None:
        """Bring back the instruction files after a compaction, which may have dropped them."""
        transcript = self._session.transcript
        if transcript.turn.compacted_at is None:
            return
        if self._restored is None:
            self._restored = await self._running.inputs.instructions(None, "restored instructions")
        if self._restored and (blocks := unless_held(self._restored.text, transcript.messages)):
            self._session.notify("instructions", blocks[0]["text"])

    async def known_reply(self) -> str | None:
        """The report of a final thread, if it has completed and nothing else needs an answer."""
        turn, pool = self._session.transcript.turn, self._pool
        if turn.stop_reason != "tool_use" or turn.mail or not turn.rounds:
            return None
        calls = [each for each in turn.rounds[-1] if each[0]["name"] != "Remember"]
        if len(calls) != 1 or any(result.is_error for _, result in turn.rounds[-1]):
            return None
        [(call, result)] = calls
        assignment = pool.assignments.get(thread_id(self._running.task.id, call["id"]))
        is_waiting = any(e.background and e.id not in turn.evidence.collected for e in pool.calls)
        if not (assignment and assignment.final) or is_waiting:
            return None
        episode = await self._runtime.repository.episodes.get(assignment.id)
        # A hook may have rewritten the result, and then the report must not get past it.
        is_rewritten = "after_tool" in self._runtime.hooks.named and (
            episode is None or not result.text.endswith(episode.summary)
        )
        if not episode or is_rewritten or episode.left_behind or unverified_in(episode.sources):
            return None
        return episode.report or episode.summary

    async def judge(self, reply: str) -> EndEntry | FollowUp:
        if self._output_type is None and not self._running.task.typed:
            return EndEntry(status="completed", text=reply)
        # A task that is resumed without its type can still be held to JSON.
        expected: type[BaseModel] = self._output_type or RootModel[JsonValue]
        return judge_typed(
            self._session.transcript.turn,
            reply,
            expected,
            on_valid=lambda valid, _: self._valid.append(valid),
        )

    def out_of_steps(self) -> EndEntry:
        limit = self.max_steps
        raise Suspended("max_turns", f"The orchestrator reached its limit of {limit} (max_turns).")
