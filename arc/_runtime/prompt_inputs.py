"""Gathering all that a prompt takes from outside its conversation.

The date, the workspace's listing, instruction files and recalled notes differ from run to run.
Each passes through `PromptInputs._input`, where a recording saves it or a replay replaces it.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arc._core.memory import Notes
from arc._core.records import Task
from arc._core.text import CHARS_PER_TOKEN, clip
from arc._core.time_zone import TimeZone
from arc._core.transcript import Turn
from arc._runtime.instructions import InstructionFiles, Instructions, folders_above
from arc._runtime.kept_code.earlier_code import EarlierCode, OfferedCode
from arc._runtime.listing import workspace_listing
from arc._runtime.messages import builtin_prompt, withdrawal_notice
from arc._runtime.runtime import Runtime
from arc._tools.context import ThreadContext

_LISTING_CHARS = 6_000
_REQUEST_CHARS = 6_000
_RECALL_TOKENS = 3_000


@dataclass(frozen=True)
class OpeningInputs:
    """What a turn's first message holds besides its prompt or action."""

    instructions: Instructions | None  # None when the setting is off
    environment: str
    listing: str
    notes: Notes
    request: str = ""  # the user's, for a thread


class PromptInputs:
    """One task's. Each instruction file is read once, so all its threads get the same words."""

    def __init__(self, runtime: Runtime, task: Task) -> None:
        self.time_zone = task.time_zone or TimeZone.local()
        self.code = EarlierCode(
            runtime.repository,
            runtime.workspace,
            runtime.masker,
            runtime.skills,
            runtime.toolset.builtin_names,
        )
        self._runtime = runtime
        self._task = task
        self._files = InstructionFiles(runtime) if runtime.settings.instructions else None
        self._opening: asyncio.Task[Instructions] | None = None
        self._today = ""
        self._standing: asyncio.Task[Notes] | None = None
        self._nested: dict[str, Instructions] = {}

    async def for_orchestrator(
        self, prompt: str, seen_ids: Sequence[str], caller: Any
    ) -> OpeningInputs:
        """`seen_ids` are the notes that the session has been shown already."""
        settings, workspace = self._runtime.settings, self._runtime.workspace
        listing, notes, commands = await asyncio.gather(
            workspace_listing(self._runtime, _LISTING_CHARS, caller),
            self._runtime.memory.notes(prompt, settings.recall_tokens, seen_ids),
            self._commands(),
        )
        notes = await self.code.marked(notes)
        environment = (
            f"{self.time_zone.today} Threads run on {settings.thread_model} unless you choose a "
            f"tier. Files for the user go in {workspace.shown(workspace.output_dir)}/ unless they "
            f"say otherwise.{self.where_outputs_are}"
        )
        return await self._opening_inputs(None, environment + commands, listing, notes)

    @property
    def where_outputs_are(self) -> str:
        """A sentence for whoever answers the user, if they know the folder by another name."""
        workspace = self._runtime.workspace
        real, shown = (name(workspace.output_dir) for name in (workspace.relative, workspace.shown))
        told = f" The user finds {shown}/ at {real}/, so name it so in your answer."
        return told if real != shown else ""

    async def thread_notes(self, thread: ThreadContext) -> Notes:
        memory, tokens = self._runtime.memory, self._runtime.settings.recall_tokens
        if self._task.mode == "direct":  # no orchestrator has been shown any
            return await memory.notes(thread.action, tokens, batches=False)
        context = thread.context_episodes
        return await memory.thread_notes(thread.action, tokens, self._task.id, context)

    async def mount_code(
        self, thread: ThreadContext, note_ids: Sequence[str]
    ) -> OfferedCode | None:
        """Give the thread the scripts of the episodes that it was given or has recalled."""
        live = await self.code.choose(thread, note_ids)
        text = self._text(thread.episode_id, "code", live.model_dump_json() if live else "")
        if not text:
            return None
        offered = OfferedCode.model_validate_json(text)
        self.code.mount(offered, thread)
        return offered

    async def for_thread(self, thread: ThreadContext, listing: str, notes: Notes) -> OpeningInputs:
        """The listing is given, since siblings share one."""
        is_direct = self._task.mode == "direct"  # its action is the prompt
        request = "" if is_direct else clip(self._task.prompt, _REQUEST_CHARS)
        environment = "\n".join([self.time_zone.today, *thread.environment])
        inputs = await self._opening_inputs(thread.episode_id, environment, listing, notes)
        return replace(inputs, request=request)

    async def for_row(self, thread: ThreadContext) -> OpeningInputs:
        """Only what stays the same from task to task, so that the item's result can be reused."""
        if self._standing is None:
            tokens = self._runtime.settings.recall_tokens
            self._standing = asyncio.create_task(self._runtime.memory.standing_notes(tokens))
        notes = await asyncio.shield(self._standing)
        return await self._opening_inputs(
            thread.episode_id, "\n".join(thread.environment), "", notes
        )

    async def instructions(self, episode_id: str | None, name: str) -> Instructions | None:
        """The user's own and the project's. `name` tells apart the occasions in a conversation."""
        if self._files is None:
            return None
        if self._opening is None:
            self._opening = asyncio.create_task(asyncio.to_thread(self._files.opening))
        found = await asyncio.shield(self._opening)
        return replace(found, text=self._text(episode_id, name, found.text))

    async def nested_instructions(self, paths: Iterable[str]) -> dict[str, Instructions]:
        """Those of each folder that holds one of these files."""
        if self._files is None:
            return {}
        folders = folders_above(paths)
        if unknown := [folder for folder in folders if folder not in self._nested]:
            for folder, live in (await asyncio.to_thread(self._files.nested, unknown)).items():
                if folder not in self._nested:  # another thread may have been quicker
                    both = self._text(
                        None, f"instructions in {folder}", f"{live.name}\n{live.text}"
                    )
                    name, _, text = both.partition("\n")
                    self._nested[folder] = Instructions(name, text, live.warnings)
        return {folder: self._nested[folder] for folder in folders}

    def today(self) -> str:
        """What `{today}` stands for."""
        self._today = self._today or self._text(None, "today", self.time_zone.date)
        return self._today

    def dated(self, action: str) -> str:
        return action.replace("{today}", self.today()) if "{today}" in action else action

    def sandbox(self) -> str:
        """The part of the orchestrator's system prompt that says where commands run."""
        which = f"sandbox-{self._runtime.settings.sandbox_threads}"
        return self._text(None, "sandbox", builtin_prompt(which) if self._runtime.sandbox else "")

    async def recall(self, call_id: str, query: str) -> Notes:
        """The result of a `Recall` call."""
        room = self._runtime.settings.max_tool_output // CHARS_PER_TOKEN
        notes = await self._runtime.memory.notes(query, min(_RECALL_TOKENS, room), standing=False)
        return self._input(None, f"recall {call_id}", await self.code.marked(notes))

    async def withdrawal(self, refused: Sequence[Turn]) -> str:
        """What a session is told in place of its refused turns."""
        calls = Counter(call["name"] for turn in refused for call, _ in turn.calls)
        episodes = [
            episode
            for task_id in dict.fromkeys(turn.id for turn in refused)
            for episode in await self._runtime.repository.episodes_of(task_id)
        ]
        return self._text(None, "withdrawal", withdrawal_notice(calls, episodes))

    def interrupted_reply(self, turn: Turn) -> str:
        """What a stopped thread had streamed. A recording has only whole replies."""
        return self._text(turn.id, "partial", turn.partial)

    async def _commands(self) -> str:
        if not {"Bash", "Python"}.intersection(self._runtime.toolset.builtin_names):
            return ""  # what the user's own tools can do is not known
        return f"\n{await self._runtime.describe_commands()}"

    async def _opening_inputs(
        self, episode_id: str | None, environment: str, listing: str, notes: Notes
    ) -> OpeningInputs:
        return OpeningInputs(
            await self.instructions(episode_id, "instructions"),
            self._text(episode_id, "environment", environment),
            self._text(episode_id, "listing", listing),
            self._input(episode_id, "notes", notes),
        )

    def _text(self, episode_id: str | None, name: str, live: str) -> str:
        return self._input(episode_id, name, Notes(live, [])).text

    def _input(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        return self._runtime.replay.prompt_input(episode_id, name, live)
