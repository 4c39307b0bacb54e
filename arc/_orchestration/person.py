"""One conversation's line to the person behind the task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arc._core.errors import Suspended
from arc._core.records import Question
from arc._core.settings import Settings
from arc._core.tape import Tape
from arc._core.text import derived_id, one_line
from arc._loop.clock import Clock
from arc._loop.reporter import Reporter
from arc._orchestration.questions import Questions
from arc._tools.context import ToolContext
from arc._tools.secrets import Masker
from arc._tools.tool import Tool, call_either, tool


@dataclass
class PersonChannel:
    settings: Settings
    masker: Masker
    questions: Questions
    reporter: Reporter
    clock: Clock
    someone_answers: bool
    tape: Tape

    @property
    def tools(self) -> list[Tool]:
        # Even unlisted it works, since a model may have had it in an earlier turn.
        ask_user = self.ask_user if self.someone_answers else self.ask_user.unlisted()
        return [ask_user, self.tell_user] if self.settings.tell_user else [ask_user]

    @tool(name="AskUser", idempotent=True)
    async def ask_user(
        self, context: ToolContext, question: str, options: list[str] | None = None
    ) -> str | None:
        """Ask the user and wait. Only for what you cannot find out or safely assume."""
        record = self.question(context, kind="question", question=question, options=options or [])
        self.questions.refuse_past(self.settings.max_questions, record)
        return await self.ask(record, awaiting_answer(record))

    @tool(name="TellUser")
    async def tell_user(self, message: str) -> str:
        """Show the user a short progress note or warning. It gets no answer."""
        assert self.settings.tell_user
        await call_either(self.settings.tell_user, self.masker.mask(message))
        return "Shown."

    def question(self, context: ToolContext, *, kind: str, **fields: Any) -> Question:
        thread, variant = context.thread, fields.pop("variant", "")
        return Question(
            id=derived_id(
                "req", thread.task_id, thread.episode_id or "", context.call_id, kind, variant
            ),
            scope=thread.scope,
            task_id=thread.task_id,
            episode_id=thread.episode_id,
            **self.masker.mask_json({"kind": kind, **fields}),
        )

    async def ask(
        self, question: Question, unanswered: Suspended, moot: Callable[[], bool] = bool
    ) -> str | None:
        if (known := self.tape.known_answer(question)) is not None:
            self.questions.asked[question.id] = question.model_copy(update={"answer": known})
        with self.clock.paused():
            answer = await self.questions.ask(question, self.reporter, unanswered, moot)
        if answer is not None:
            self.tape.answered(question, answer)
        return answer


def awaiting_answer(question: Question) -> Suspended:
    text = one_line(question.question, 200)
    return Suspended("question", f"A question is waiting for an answer: {text}")
