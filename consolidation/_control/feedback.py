"""Recording that a task was right or wrong, and what follows from that for memory.

A later verdict on the same task takes back all that the earlier one did.
"""

import contextlib
from collections.abc import Callable, Sequence

from arc._core.entries import TurnEntry, UserEntry, evidence_of
from arc._core.errors import ConfigError, ConflictError, NotFoundError
from arc._core.leases import acquiring
from arc._core.records import Episode, Feedback, LongTermMemory, SessionMemo, Task, now
from arc._core.repository import Repository, session_log
from arc._core.store import Write
from arc._core.text import derived_id, one_line, well_formed
from arc.consolidation._consolidator import LEASE
from arc.consolidation._long_term import ACTIVE, LESSON, is_a_persons

MAX_REASON_CHARS = 2_000
_PROMPT_CHARS = 200
_WRONG = "It rests only on a task that was marked wrong."
_LATER = "A later episode gave another value."


async def give_feedback(
    repository: Repository, task_id: str, good: bool, reason: str, mask: Callable[[str], str]
) -> Feedback:
    if not isinstance(good, bool):
        raise ConfigError(f"good must be True or False, not {good!r}.")
    if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS:
        raise ConfigError(f"The reason must be a text of up to {MAX_REASON_CHARS:,} characters.")
    repository = repository.lenient
    task, episodes = await repository.tasks.get(task_id), await repository.episodes_of(task_id)
    if not (task or episodes):  # ingested episodes have no task record
        raise NotFoundError(f"There is no task {task_id!r} in scope {repository.scope!r}.")
    if task and task.status in ("running", "paused"):
        raise ConfigError(f"The task {task_id} has not ended, so it has no result to judge.")
    given = Feedback(
        id=task_id, scope=repository.scope, good=good, reason=mask(well_formed(reason)).strip()
    )
    # Or a policy that is reading the task now could store its claims afterwards.
    async with acquiring(repository.store, repository.scope, LEASE) as lease:
        while True:
            feedback = given.model_copy(deep=True)
            writes = await _Revision(repository, task, episodes).writes(feedback)
            with contextlib.suppress(ConflictError):  # a person changed a memory meanwhile
                await repository.commit(writes, lease)
                return feedback


class _Revision:
    """The scope's memories, as one verdict changes them."""

    def __init__(
        self, repository: Repository, task: Task | None, episodes: Sequence[Episode]
    ) -> None:
        self._repository, self._task, self._episodes = repository, task, episodes
        self._memories: dict[str, LongTermMemory] = {}

    async def writes(self, feedback: Feedback) -> list[Write]:
        """Fills in what `feedback` has led to."""
        repository, table = self._repository, self._repository.memories
        rows = await repository.store.find(repository.scope, table.kind)
        self._memories = {memory.id: memory for memory in await table.read_all(rows)}
        before, shown = dict(self._memories), await self._shown_ids()
        if earlier := await repository.feedback.get(feedback.id):
            self._count(shown, earlier.good, -1)
            if (lesson := before.get(earlier.lesson_id or "")) and lesson.active:
                self._change(lesson.id, valid_to=now(), reason="Its feedback was replaced.")
        self._count(shown, feedback.good, 1)
        self._distrust(await self._wrong_episode_ids(feedback), self._trust_again())
        for memory in self._memories.values():
            if memory.reason == _WRONG and not before[memory.id].active:
                self._change(memory.id, valid_to=before[memory.id].valid_to)
            elif memory.reason == _WRONG:
                feedback.retired_ids.append(memory.id)
            elif memory.active and not before[memory.id].active:
                feedback.revived_ids.append(memory.id)
        writes = [] if feedback.good else await self._withdrawn_rows()
        writes += self._learn(feedback) if feedback.reason else []
        revisions = {row.id: row.revision for row in rows}
        changed = (each for each in self._memories.values() if each != before.get(each.id))
        writes += [table.put(each, revisions.get(each.id, 0)) for each in changed]
        return [*writes, repository.feedback.put(feedback)]

    def _change(self, memory_id: str, **fields: object) -> None:
        self._memories[memory_id] = self._memories[memory_id].model_copy(update=fields)

    async def _shown_ids(self) -> set[str]:
        """The notes of its threads, and those that its session had been shown by its end."""
        shown = {each for episode in self._episodes for each in episode.recalled_ids}
        if self._task is None:
            return shown
        has_begun = False
        for entry in await self._repository.entries(session_log(self._task.session_id)):
            if isinstance(entry, TurnEntry):
                if has_begun and entry.id != self._task.id:
                    break
                has_begun = entry.id == self._task.id
            shown.update(entry.recalled_ids if isinstance(entry, UserEntry) else ())
            shown.update(seen.recalled if (seen := evidence_of(entry)) else ())
        return shown

    def _count(self, shown: set[str], good: bool, by: int) -> None:
        name = "good_tasks" if good else "bad_tasks"
        for each in shown & self._memories.keys():
            self._change(each, **{name: max(getattr(self._memories[each], name) + by, 0)})

    async def _wrong_episode_ids(self, feedback: Feedback) -> set[str]:
        verdicts = {
            each.id: each.good for each in (*await self._repository.feedback.all(), feedback)
        }
        wrong = [task_id for task_id, good in verdicts.items() if not good]
        return {e.id for task_id in wrong for e in await self._repository.episodes_of(task_id)}

    def _trust_again(self) -> set[str]:
        """Undo what every verdict has done to claims. Returns the ids that had been retired."""
        retired = {memory.id for memory in self._memories.values() if memory.reason == _WRONG}
        for each in retired:
            self._change(each, **ACTIVE)
        for old in [each for each in self._memories.values() if each.wrong_successor_id]:
            new = self._memories.get(old.wrong_successor_id or "")
            self._change(old.id, wrong_successor_id=None)
            if new and old.active:
                self._change(old.id, superseded_by=new.id, valid_to=new.valid_from, reason=_LATER)
            elif new and new.active and old.superseded_by:  # which is later than both
                ended = old.model_dump(include={"superseded_by", "valid_to", "reason"})
                self._change(new.id, **ended)
        return retired

    def _distrust(self, wrong: set[str], retired: set[str]) -> None:
        """Retire what rests only on wrong episodes, and bring back what it had superseded.

        One that a person has restored stays, until there is a verdict on a task behind it.
        """
        own = {episode.id for episode in self._episodes}

        def is_unfounded(memory: LongTermMemory) -> bool:
            is_claim = memory.category != LESSON and not is_a_persons(memory)
            return is_claim and bool(sources := set(memory.source_episode_ids)) and sources <= wrong

        replaced = {m.superseded_by: m for m in self._memories.values() if m.superseded_by}
        for memory in list(self._memories.values()):
            is_concerned = memory.id in retired or own.intersection(memory.source_episode_ids)
            if memory.active and is_concerned and is_unfounded(memory):
                self._change(memory.id, valid_to=now(), reason=_WRONG)
                old = replaced.pop(memory.id, None)
                while old and is_unfounded(old):
                    old = replaced.pop(old.id, None)
                if old:
                    self._change(old.id, wrong_successor_id=old.superseded_by, **ACTIVE)

    async def _withdrawn_rows(self) -> list[Write]:
        table = self._repository.reusable
        used = {each.reused_from or each.id for each in self._episodes if each.is_row}
        kept = await table.all() if used else []
        return [table.remove(each.id) for each in kept if each.episode_id in used]

    def _learn(self, feedback: Feedback) -> list[Write]:
        """The lesson names the request, so that a similar one recalls it."""
        task, first = self._task, next(iter(self._episodes), None)
        asked = one_line(task.prompt if task else first.action if first else "", _PROMPT_CHARS)
        verdict = "right" if feedback.good else "wrong"
        content = f'The user marked the answer to "{asked}" {verdict}: {feedback.reason}'
        memo = SessionMemo(
            id=derived_id("memo", feedback.id, content),
            task_id=feedback.id,
            session_id=task.session_id if task else "",
            content=content,
        )
        lesson_id = feedback.lesson_id = derived_id("mem", feedback.id, content)
        self._memories.setdefault(
            lesson_id,
            LongTermMemory(
                id=lesson_id, content=content, category=LESSON, source_memo_ids=[memo.id]
            ),
        )
        self._change(lesson_id, **ACTIVE)
        return [self._repository.memos.put(memo)]
