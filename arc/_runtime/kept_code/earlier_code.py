"""Choosing the earlier code that a thread is offered, and telling models about it."""

import asyncio
import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pydantic import BaseModel, Field

from arc._core.memory import Notes, wrong_tasks
from arc._core.models import Block, section
from arc._core.records import Episode, Step
from arc._core.repository import Repository
from arc._core.text import one_line
from arc._runtime.kept_code.code_files import Scripts, code_folder, write_scripts
from arc._skills.library import SkillLibrary
from arc._tools.context import ThreadContext
from arc._tools.episode_scripts import MOUNT, ids_in
from arc._tools.local.names import first_few
from arc._tools.local.workspace import Workspace
from arc._tools.private_folders import name_for
from arc._tools.secrets import Masker

_MAX_GIVEN, _MAX_RECALLED, _MAX_CITED = 20, 2, 5
_SHOWN_CHARS = 4_000  # of all the scripts together
_NOTES_END = "</recalled_notes>"
_TO_REPEAT = (
    "To repeat this work, pass its id in context_episode_ids; the thread gets its code. Set rerun "
    "if the files have the same names:"
)
_HOW = (
    "Earlier code, as Python scripts. Do not retype it. Run or adapt it with "
    "exec(open(PATH).read().replace(OLD, NEW)), changing every file name, period and typed finding "
    "that no longer applies. _stop marks a step that you must redo."
)


class OfferedCode(BaseModel):
    """All that a thread gets of earlier code, so that a recording can hold it."""

    folder: str = Field(pattern=r"^[0-9a-f]{16}$")  # the same after a resume
    files: dict[str, str]  # by episode: what it read and wrote, in words
    bodies: dict[str, str]  # with those that they run


class EarlierCode:
    """One task's."""

    def __init__(
        self,
        repository: Repository,
        workspace: Workspace,
        masker: Masker,
        skills: SkillLibrary,
        builtin_names: Collection[str],
    ) -> None:
        self._repository, self._workspace = repository.lenient, workspace
        self.scripts = Scripts(repository, workspace, masker, skills)
        self._behind: dict[str, asyncio.Task[list[tuple[Episode, list[Step]]]]] = {}
        self._can_run = not {"Bash", "Python"}.isdisjoint(builtin_names)

    async def marked(self, notes: Notes) -> Notes:
        """The orchestrator's notes, with a line on each episode behind them that has code."""
        if not (found := await self._recalled(notes.ids) if self._can_run else {}):
            return notes
        lines = [_TO_REPEAT]
        lines += (f"- {each}{self._files(steps)}" for each, steps in found.items())
        added = "\n".join(lines).replace("<", "&lt;")
        return replace(notes, text=f"{notes.text.removesuffix(_NOTES_END)}{added}\n{_NOTES_END}")

    async def choose(self, thread: ThreadContext, note_ids: Sequence[str]) -> OfferedCode | None:
        if not self._can_run:
            return None
        given = {e.id: e for e in thread.context_episodes if not e.is_row}
        found = dict([*(await self.scripts.steps(list(given))).items()][:_MAX_GIVEN])
        if not found:  # the orchestrator's choice is better than a search's
            found = await self._recalled(note_ids)
        if not found:
            return None
        episodes = await self._repository.episodes.get_many(list(found))
        return OfferedCode(
            folder=name_for(f"{thread._task_key} {thread.episode_id} {thread._dispatched_at}")[:16],
            files={e.id: self._files(found[e.id], e) for e in episodes},
            bodies=await self.scripts.bodies(list(found)),
        )

    def mount(self, offered: OfferedCode, thread: ThreadContext) -> None:
        """Make the thread's folder, before its tools are chosen."""
        stack = ExitStack()

        async def remove() -> None:
            stack.close()

        thread.cleanups.append(remove)
        thread._mounts[MOUNT] = stack.enter_context(code_folder(offered.bodies, offered.folder))
        for skill in self.scripts.skills_in(offered.bodies.values()):
            thread._mounts[skill.mount] = skill.folder

    def section(self, offered: OfferedCode, thread: ThreadContext) -> list[Block]:
        """For the first message, once it is known where commands run. On the host, this also
        gives the scripts the host's paths."""
        bodies, place = offered.bodies, MOUNT
        if not thread._sandboxed:
            places = {mount: str(folder) for mount, folder in thread._mounts.items()}
            bodies = {each: self.scripts.on_host(body, places) for each, body in bodies.items()}
            write_scripts(thread._mounts[MOUNT], bodies)
            place = places[MOUNT]
        # What only runs another script says little, and a chain of them grows month by month.
        room, shown = _SHOWN_CHARS, set()
        for each in sorted(
            bodies, key=lambda e: e not in offered.files and bool(ids_in(bodies[e]))
        ):
            if len(bodies[each]) <= room:
                room -= len(bodies[each])
                shown.add(each)
        lines = [_HOW]
        for each, body in bodies.items():
            if each in offered.files or each in shown:
                lines.append(f"\n{place}/{each}.py{offered.files.get(each, '')}")
                size = f"[{len(body.splitlines()):,} lines: Read it.]"
                lines.append(re.sub(r"\A# Step 1\n", "", body) if each in shown else size)
        return section("earlier_code", "\n".join(lines))

    def commands(self, offered: OfferedCode, thread: ThreadContext) -> list[str]:
        """The Python that runs each context episode's script, in the order that they were given."""
        place = MOUNT if thread._sandboxed else thread._mounts[MOUNT]
        given = (each.id for each in thread.context_episodes if each.id in offered.files)
        return [f"exec(open({f'{place}/{each}.py'!r}).read())" for each in given]

    async def _recalled(self, note_ids: Sequence[str]) -> dict[str, list[Step]]:
        """Of the episodes that notes are or cite, the newest that completed and have code.
        Those that wrote files go first, and none is of a task that was marked wrong."""
        for each in note_ids:  # once a task, since its threads are mostly shown the same notes
            if each not in self._behind:
                self._behind[each] = asyncio.create_task(self._with_code_behind(each))
        found = [pair for each in note_ids for pair in await asyncio.shield(self._behind[each])]
        found.sort(
            key=lambda pair: (bool(pair[0].files_modified), pair[0].created_at), reverse=True
        )
        return dict([*{episode.id: steps for episode, steps in found}.items()][:_MAX_RECALLED])

    async def _with_code_behind(self, note_id: str) -> list[tuple[Episode, list[Step]]]:
        repository = self._repository
        episodes = await repository.episodes.get_many([note_id])
        if not episodes:
            memory = await repository.memories.get(note_id)
            ids = memory.source_episode_ids if memory else []
            if not ids:
                memos = await repository.memos.get_many(
                    memory.source_memo_ids[:_MAX_CITED] if memory else [note_id]
                )
                ids = [each for memo in memos for each in memo.source_episode_ids]
            episodes = await repository.episodes.get_many(ids[-_MAX_CITED:])
        wrong = await wrong_tasks(repository, (episode.task_id for episode in episodes))
        done = {e.id: e for e in episodes if e.success and not e.is_row and e.task_id not in wrong}
        steps = await self.scripts.steps(list(done)) if done else {}
        return [(done[each], kept) for each, kept in steps.items()]

    def _files(self, steps: Sequence[Step], episode: Episode | None = None) -> str:
        wrote = dict.fromkeys(path for step in steps for path in step.wrote)
        read = dict.fromkeys(path for step in steps for path in step.read if path not in wrote)
        lists: dict[str, Collection[str]] = {
            "read": read,
            "wrote": wrote,
            "changed only in its sandbox": episode.left_behind if episode else {},
        }
        text = "; ".join(f"{k} {first_few(list(paths), 5)}" for k, paths in lists.items() if paths)
        return f": {one_line(self._workspace.shorten(text), 500)}" if text else ""
