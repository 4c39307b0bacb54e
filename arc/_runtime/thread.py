"""One thread, from its first message to the end of its turn."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from arc._agent.agent import Agent
from arc._agent.clock import Clock
from arc._agent.journal import REPLY_KEPT, Conversation, FollowUp
from arc._agent.tool_executor import ToolExecutor
from arc._core.entries import EndEntry, EvidenceEntry, TurnEntry, UserEntry
from arc._core.errors import ArcError, ConfigError, StoreError
from arc._core.events import ThreadStart
from arc._core.evidence import UNAPPLIED, Evidence
from arc._core.memory import Notes
from arc._core.models import Block, notice_block, section, text_block
from arc._core.records import Assignment, Episode, unverified_in
from arc._core.repository import thread_log
from arc._core.text import well_formed
from arc._runtime.batches.reuse import READING_TOOLS
from arc._runtime.episode import leave_episode
from arc._runtime.given_files import preview_tables, run_code, show_files
from arc._runtime.instructions import add_nested, instructions_section
from arc._runtime.kept_code.earlier_code import OfferedCode
from arc._runtime.messages import builtin_prompt, context_section, sections
from arc._runtime.prompt_inputs import OpeningInputs
from arc._runtime.running import RunningTask
from arc._runtime.typed_answers import (
    answer_format,
    ask_for_sources,
    judge_typed,
    model_of_schema,
    schema_key,
)
from arc._skills.library import instructions
from arc._tools.context import ThreadContext
from arc._tools.local.names import first_few
from arc._tools.tool import Tool

ITEM_TAG = "item"  # of the section that holds an item which the action does not name
_INCOMPLETE = "INCOMPLETE"
_GAVE_UP = "The thread reported that it could not finish."
_FINAL = (
    "Your report goes straight to the user, as the answer. Write it for them, in the format that "
    "they asked for."
)
_IF_INCOMPLETE = f'Begin with "{_INCOMPLETE}:" if any of the action is still undone.'


@dataclass(frozen=True)
class ThreadSpec:
    """What a thread is given when it starts, besides its stored assignment."""

    listing: str  # of the workspace; one for all siblings, so that they share a cached prefix
    batch_size: int
    recalled_ids: list[str]  # the notes that its session has been shown


class Thread:
    """Runs one assignment in this process. It is also its agent's `Role`."""

    wrap_up_notice = f'Reply now with your report, beginning "{_INCOMPLETE}:" if any work remains.'
    _prompt = "thread"

    def __init__(
        self,
        running: RunningTask,
        assignment: Assignment,
        spec: ThreadSpec,
        on_reply_begin: Callable[[], None],
        before_first_request: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        settings = running.runtime.settings
        self.system = settings.prompts.get("thread", builtin_prompt(self._prompt))
        self._running, self._runtime = running, running.runtime
        self._assignment = assignment
        self._spec = spec
        self._on_reply_begin = on_reply_begin
        self._before_first_request = before_first_request
        self._clock = Clock(settings.thread_timeout)

    @property
    def model(self) -> str:
        return self._conversation.transcript.turn.escalated_to or self._assignment.model

    @property
    def max_steps(self) -> int:
        most = self._runtime.settings.thread_max_steps
        spent = self._conversation.transcript.turn.escalated_at
        return spent + min(self._assignment.max_steps or most, most)

    async def run(self) -> Episode:
        """Start or continue the thread. A suspension passes through; a failure is an episode."""
        running, assignment = self._running, self._assignment
        conversation = self._conversation = await open_thread(running, assignment)
        self._announce()
        if self._has_work:
            self._context = await self._new_context()
            try:
                async with self._clock.running():
                    await self._work(*await self._prepare())
            except StoreError:
                raise
            except Exception as error:
                conversation.end(self._ending_by(error))
            finally:
                await clean_up(conversation, self._context)
        return await self._leave_episode()

    async def _leave_episode(self) -> Episode:
        shown_ids = self._spec.recalled_ids
        return await leave_episode(self._running, self._assignment, self._conversation, shown_ids)

    async def before_step(self) -> None:
        read = self._conversation.transcript.turn.evidence.read
        add_nested(self._conversation, await self._running.inputs.nested_instructions(read))

    async def known_reply(self) -> None:
        """A thread has none."""

    async def judge(self, reply: str) -> EndEntry | FollowUp:
        """A report completes the thread, unless it gives up or an expected file is missing."""
        turn, assignment = self._conversation.transcript.turn, self._assignment
        if reminder := self._unapplied_changes():
            return reminder
        openings = (text.lstrip("*# \n") for text in (reply, turn.replies[-1].text))
        gave_up = any(text.startswith(_INCOMPLETE) for text in openings)
        missing = self._runtime.workspace.shorten(
            ", ".join(await self._missing_files(turn.evidence))
        )
        has_steps_left, was_reminded = turn.steps < self.max_steps, turn.notices["missing_files"]
        if not (missing or gave_up):
            if assignment.output_schema is None:
                return EndEntry(status="completed", text=reply)
            return await self._judge_typed(reply, has_steps_left)
        problem = f"Expected files were not written, or are missing: {missing}." if missing else ""
        is_due = missing and has_steps_left and not was_reminded
        if is_due and self._runtime.replay.allows_follow_up(assignment.id, "missing_files"):
            # A program reads a typed reply, so that one must come whole again.
            how = "" if assignment.output_schema else f" {REPLY_KEPT} {_IF_INCOMPLETE}"
            return FollowUp(
                "missing_files", f"{problem} Create them, or report why you cannot.{how}"
            )
        if not (has_steps_left or was_reminded):
            error = f"{self.out_of_steps().error} {problem}".strip()
            return EndEntry(status="step_limit", text=reply, error=error)
        if gave_up and turn.notices["low_on_time"]:
            error = f"{self._out_of_time().error} {problem}".strip()
            return EndEntry(status="timed_out", text=reply, error=error)
        error = problem or (reply if assignment.is_row else _GAVE_UP)
        return EndEntry(status="incomplete", text=reply, error=error)

    async def _judge_typed(self, reply: str, has_steps_left: bool) -> EndEntry | FollowUp:
        """Hold the answer to its type, and look for each value that came from a file."""
        turn, assignment = self._conversation.transcript.turn, self._assignment
        quotes: dict[str, Any] = {}
        verdict = judge_typed(
            turn, reply, self._expected, has_steps_left, lambda _, given: quotes.update(given)
        )
        has_source = (
            turn.given or assignment.table_row or (assignment.is_row and turn.evidence.read)
        )
        if not (has_source and isinstance(verdict, EndEntry) and verdict.document):
            return verdict
        from arc._sources.values import find_sources

        output, shown = from_json(verdict.document), [*turn.given, *turn.calls]
        verdict.sources = await asyncio.to_thread(
            find_sources, output, quotes, shown, self._runtime.workspace, assignment.table_row
        )
        unverified = unverified_in(verdict.sources)
        is_due = unverified and has_steps_left and not turn.notices["unverified"]
        if is_due and self._runtime.replay.allows_follow_up(assignment.id, "unverified"):
            return ask_for_sources(unverified)
        return verdict

    @property
    def _expected(self) -> type[BaseModel]:
        schema, known = self._assignment.output_schema or {}, self._running.output_types
        if (key := schema_key(schema)) not in known:
            known[key] = model_of_schema(schema)
        return known[key]

    def _unapplied_changes(self) -> FollowUp | None:
        """Remind the thread, once, of changes to the user's files that only its sandbox has."""
        turn, runtime = self._conversation.transcript.turn, self._runtime
        paths = [path for path, cause in turn.evidence.left_behind.items() if cause == UNAPPLIED]
        can_apply = any(
            tool["name"] == "ApplyChanges" for tool in self._conversation.transcript.tools
        )
        if not (paths and can_apply) or turn.notices["unapplied"] or turn.steps >= self.max_steps:
            return None
        if not runtime.replay.allows_follow_up(self._assignment.id, "unapplied"):
            return None
        how = "" if self._assignment.output_schema else f" {REPLY_KEPT}"
        return FollowUp(
            "unapplied",
            f"Your changes to {runtime.workspace.shorten(first_few(paths, 10))} exist only in the "
            "sandbox, and end with it. If the user should get them, call ApplyChanges. If not, "
            f"say that the files are unchanged.{how}",
        )

    def out_of_steps(self) -> EndEntry:
        error = f"The thread reached its limit of {self.max_steps} steps."
        return EndEntry(status="step_limit", error=error)

    def _out_of_time(self) -> EndEntry:
        error = f"The thread timed out at its limit of {self._clock.seconds:g} seconds."
        return EndEntry(status="timed_out", error=error)

    def _ending_by(self, error: Exception) -> EndEntry:
        if self._clock.expired:
            return self._out_of_time()
        logging.getLogger("arc").debug("A thread failed", exc_info=True)
        cause = str(error) if isinstance(error, ArcError) else f"{type(error).__name__}: {error}"
        return EndEntry(status="failed", error=self._runtime.masker.mask(well_formed(cause)))

    def _announce(self) -> None:
        assignment, choice = self._assignment, self._runtime.models.resolve(self.model)
        self._running.reporter(assignment.id).emit(
            ThreadStart(
                index=assignment.index,
                action=self._runtime.masker.mask(assignment.action),
                tier=choice.tier,
                model=choice.model,
                batch_id=assignment.batch_id,
                batch_size=self._spec.batch_size,
            )
        )

    async def _new_context(self) -> ThreadContext:
        assignment, runtime = self._assignment, self._runtime
        parents = await runtime.repository.episodes_or_digests(assignment.context_episode_ids)
        return self._running.context(
            self._conversation,
            self._clock,
            episode_id=assignment.id,
            action=assignment.action,
            context_episodes=parents,
            _local=assignment.local,
            _dispatched_at=assignment.created_at.timestamp(),
            _inherited=assignment.inherited,
            **self._context_details(),
        )

    def _context_details(self) -> dict[str, Any]:
        assignment = self._assignment
        return {"_skills": self._runtime.skills.for_thread(assignment.action, assignment.skill)}

    @property
    def _has_work(self) -> bool:
        return not self._conversation.transcript.turn.ending

    async def _prepare(self) -> tuple[ToolExecutor, ToolExecutor]:
        """Write the first message, unless the thread is being resumed.

        Returns the executor of the model's calls, and that of Arc's own reads for it.
        """
        running, conversation, context = self._running, self._conversation, self._context
        groups = await running.tool_groups.for_thread(
            conversation, context, self._assignment.batch_id
        )
        builtin = running.user_tools(self._clock)
        offered = await self._recall()
        tools = await self._runtime.toolset.for_thread(context, builtin, groups)
        code = running.inputs.code.section(offered, context) if offered else []
        executor = running.tool_executor(conversation, context, self._clock, self._narrowed(tools))
        reader = replace(executor, offered=[tool for tool in tools if tool.name in READING_TOOLS])
        if conversation.transcript.messages:
            self._tell_if_moved()
        else:
            await show_files(reader, self._assignment.files)
            await self._show_previews(reader)
            if offered and self._assignment.rerun:
                await run_code(executor, running.inputs.code.commands(offered, context))
            conversation.close_open_calls()
            conversation.record(await self._first_message(groups, code))
        return executor, reader

    async def _recall(self) -> OfferedCode | None:
        """Its notes and earlier code. They come before its tools, as a sandbox mounts the code."""
        inputs, transcript = self._running.inputs, self._conversation.transcript
        if self._assignment.is_row:
            return None
        self._notes = Notes("", list(transcript.recalled_ids))
        if not transcript.messages:
            self._notes = await inputs.thread_notes(self._context)
        if {"Bash", "Python"}.isdisjoint(self._assignment.tools or ["Bash"]):
            return None
        return await inputs.mount_code(self._context, self._notes.ids)

    async def _work(self, executor: ToolExecutor, reader: ToolExecutor) -> None:
        await (await self._agent(executor)).run()

    async def _agent(self, executor: ToolExecutor) -> Agent:
        agent = self._running.agent(self, executor, self._on_reply_begin)
        if self._before_first_request:  # last, so that siblings get ready while the first one asks
            with self._clock.paused():
                await self._before_first_request()
        return agent

    async def _show_previews(self, reader: ToolExecutor) -> None:
        assignment, runtime = self._assignment, self._runtime
        may_read = assignment.tools is None or "Read" in assignment.tools
        if may_read and "Read" in runtime.toolset.builtin_names:
            await preview_tables(reader, runtime.workspace, assignment.action, assignment.files)

    async def _opening_inputs(self) -> OpeningInputs:
        return await self._running.inputs.for_thread(self._context, self._spec.listing, self._notes)

    async def _first_message(self, groups: dict[str, str], code: list[Block]) -> UserEntry:
        """What siblings share comes first, so that it can be cached. The action is last.

        The transcript puts the files that were read for it before the action.
        """
        assignment, context, workspace = self._assignment, self._context, self._runtime.workspace
        skills = [
            await asyncio.to_thread(instructions, s, context._sandboxed) for s in context._skills
        ]
        inputs = await self._opening_inputs()
        has_source = bool(assignment.files or assignment.table_row)
        items = [each for each in assignment.sections if each[0] == ITEM_TAG]
        shared = [
            *(instructions_section(inputs.instructions.text) if inputs.instructions else []),
            *section("user_request", inputs.request),
            *section("workspace", inputs.listing),
            *section("environment", inputs.environment),
            *(block for skill in skills for block in section("skill", skill)),
            *context_section(context.context_episodes, workspace),
            *sections([each for each in assignment.sections if each not in items]),
            *answer_format(assignment.output_schema, has_source),
        ]
        own = [
            *([text_block(inputs.notes.text)] if inputs.notes.text else []),
            *code,
            *section("expected_files", "\n".join(map(workspace.shorten, assignment.expect_files))),
            *section("audience", self._audience),
            *sections(items),
            text_block(assignment.action),
        ]
        setting = {
            "sandbox": self._sandbox,
            "skills": [skill.name for skill in context._skills],
            "tool_groups": groups,
        }
        return UserEntry(
            content=shared + own, shared=len(shared), setting=setting, recalled_ids=inputs.notes.ids
        )

    @property
    def _audience(self) -> str:
        if not self._assignment.final or self._assignment.output_schema:
            return ""
        return _FINAL + self._running.inputs.where_outputs_are

    @property
    def _sandbox(self) -> str | None:
        return self._runtime.sandbox if self._context._sandboxed else None

    def _tell_if_moved(self) -> None:
        """Say so if a resume has changed where commands run, since their files land elsewhere."""
        conversation, now = self._conversation, self._sandbox
        before = conversation.transcript.turn.setting.get("sandbox", now)
        if now != before:
            places = [f"in the {name} sandbox" if name else "on the host" for name in (before, now)]
            text = "This thread's commands ran {} before it was resumed, and now run {}."
            text = text.format(*places)
            text += " Only what they save under outputs/ reaches the workspace." if now else ""
            blocks = [notice_block(text)]
            conversation.record(UserEntry(notice="moved", content=blocks, setting={"sandbox": now}))
            conversation.warn(text)

    def _narrowed(self, tools: list[Tool]) -> list[Tool]:
        """Only those that a flow's stage names, if it names any."""
        wanted = self._assignment.tools
        if wanted is None:
            return tools
        missing = set(wanted) - {tool.name for tool in tools}
        if missing and self._runtime.settings.tool_provider:  # not known any sooner
            raise ConfigError(f"The tool_provider does not give: {', '.join(sorted(missing))}.")
        return [tool for tool in tools if tool.name in wanted]

    async def _missing_files(self, evidence: Evidence) -> list[str]:
        """The expected files that it has not delivered. An older one counts only from a parent."""
        root, assignment = self._runtime.workspace.root, self._assignment
        if not assignment.expect_files:
            return []
        written = {*evidence.modified, *evidence.artifacts}
        for episode in self._context.context_episodes:
            written.update(episode.files_modified, (each.path for each in episode.artifacts))

        def is_delivered(path: str) -> bool:
            try:
                is_new = (root / path).stat().st_mtime > assignment.created_at.timestamp()
            except OSError:
                return False
            return is_new or path in written or any(p.startswith(f"{path}/") for p in written)

        return await asyncio.to_thread(list, filterfalse(is_delivered, assignment.expect_files))


async def open_thread(running: RunningTask, assignment: Assignment) -> Conversation:
    conversation = await running.journal.conversation(thread_log(assignment.id))
    if not conversation.transcript.turn.id:
        conversation.record(TurnEntry(id=assignment.id, ttl=running.runtime.settings.trace_ttl))
    return conversation


async def clean_up(conversation: Conversation, context: ThreadContext) -> None:
    """Run what the tools' providers asked to have run at the end, and record what it observed."""
    for cleanup in reversed(context.cleanups):
        try:
            evidence = await cleanup()
        except Exception as error:
            evidence = Evidence(warnings=[well_formed(f"Clean-up failed: {error}")])
        if isinstance(evidence, Evidence):
            conversation.record(EvidenceEntry(evidence=evidence))
