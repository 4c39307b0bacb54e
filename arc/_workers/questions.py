"""A task's questions, when its threads ask them from several processes."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from arc._core.errors import Suspended, ToolError
from arc._core.leases import holding
from arc._core.records import Assignment, Question
from arc._core.settings import Settings
from arc._loop.journal import Journal
from arc._loop.reporter import Reporter
from arc._orchestration.control import Control
from arc._orchestration.questions import Questions
from arc._workers.outbox import Line

_POLL_SECONDS = 0.1
_REMINDER_SECONDS = 2.0


class SharedQuestions(Questions):
    """Those of one conversation, which looks in the store for the others' before it asks."""

    def __init__(
        self,
        journal: Journal,
        control: Control,
        settings: Settings,
        task_id: str,
        episode_id: str | None = None,
    ) -> None:
        callback = settings.ask_user if callable(settings.ask_user) else None
        super().__init__([], journal, control, callback)
        self._task_id = task_id
        self._episode_id = episode_id
        self._limit = settings.max_questions

    async def refresh(self) -> None:
        await self._journal.flush()
        stored = {q.id: q for q in await self._table.where("task_id", self._task_id)}
        for question in list(self.asked.values()):
            if question.id not in stored and question.episode_id != self._episode_id:
                del self.asked[question.id]
        for question in stored.values():
            known = self.asked.setdefault(question.id, question)
            known.answer = known.answer if question.answer is None else question.answer

    async def ask(
        self,
        question: Question,
        reporter: Reporter,
        unanswered: Suspended,
        moot: Callable[[], bool],
    ) -> str | None:
        await self.refresh()
        if question.kind == "question" and question.id not in self.asked:
            await self._enter_within_limit(question)
        return await super().ask(question, reporter, unanswered, moot)

    async def _enter_within_limit(self, question: Question) -> None:
        store, scope = self._table.store, self._table.scope
        while True:
            self._control.check()
            async with holding(store, scope, f"questions:{self._task_id}") as turn:
                if turn:
                    await self.refresh()
                    self.refuse_past(self._limit, question)
                    self.asked[question.id] = question
                    self._journal.stage(self._table.put(question))
                    return await self._journal.flush()
            await asyncio.sleep(_POLL_SECONDS)


class WorkerQuestions(SharedQuestions):
    """The owner puts them to its user, and says so if no answer will come."""

    def __init__(
        self,
        journal: Journal,
        control: Control,
        settings: Settings,
        assignment: Assignment,
        line: Line,
    ) -> None:
        super().__init__(journal, control, settings, assignment.task_id, assignment.id)
        self._line = line

    async def _wait(
        self, question: Question, unanswered: Suspended, moot: Callable[[], bool]
    ) -> None:
        with contextlib.ExitStack() as waiting:
            waiting.callback(self._line.send, "asked", text=question.id)
            remind_at = 0.0
            while question.answer is None and not moot():
                self._control.check()
                if time.monotonic() >= remind_at:  # a note can be lost
                    remind_at = time.monotonic() + _REMINDER_SECONDS
                    self._line.send("asks", text=question.id)
                await asyncio.sleep(_POLL_SECONDS)
                error = await self._line.declined(question.id)
                await self.refresh()
                if error is not None and question.answer is None and not moot():
                    raise ToolError(error) if error else _for_workers(unanswered, question)


def _for_workers(unanswered: Suspended, question: Question) -> Suspended:
    if question.kind != "approval":
        return unanswered
    what = str(unanswered).rpartition(" Answer it")[0]
    advice = "Answer it, or start the workers with --yes: each applies its own permissions."
    return Suspended("approval", f"{what} {advice}")
