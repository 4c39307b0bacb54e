"""A stage that waits for a person."""

from dataclasses import dataclass

from arc._core.errors import ToolError
from arc._core.models import text_of
from arc._core.text import one_line
from arc._flows.calls import Outcome, Step, failure
from arc._flows.templates import render
from arc._loop.clock import Clock
from arc._orchestration.person import PersonChannel, awaiting_answer
from arc._tools.context import ToolContext
from arc._tools.tool import tool

_TRIES = 5


@dataclass
class _Asker:
    """Unlike a model's question, an author's is not rationed, and its options bind."""

    channel: PersonChannel

    @tool(name="AskUser", idempotent=True)
    async def ask(self, context: ToolContext, question: str, options: list[str]) -> str:
        """Ask the user and wait."""
        text, answer = question, ""
        for attempt in range(_TRIES):
            record = self.channel.question(
                context, kind="question", variant=str(attempt), question=text, options=options
            )
            answer = (await self.channel.ask(record, awaiting_answer(record)) or "").strip()
            if not options:
                return answer
            if option := _option(answer, options):
                return option
            text = f"{one_line(answer, 80)!r} is not one of the options. {question}"
        raise ToolError(f"{_TRIES} answers in a row were none of: {', '.join(options)}.")


def _option(answer: str, options: list[str]) -> str | None:
    """In any case, and shortened as far as it stays unambiguous."""
    if answer in options:
        return answer
    typed = answer.casefold().rstrip(".!")
    exact = [option for option in options if option.casefold().rstrip(".!") == typed]
    fitting = exact[:1] or [option for option in options if option.casefold().startswith(typed)]
    return fitting[0] if typed and len(fitting) == 1 else None


async def run_question(step: Step) -> Outcome:
    running, stage = step.running, step.stage
    channel = running.channel(None, Clock(None))
    arguments = {"question": render(stage.ask or "", step.values), "options": stage.options}
    context = running.context(running.main)
    result = await step.call("AskUser", arguments, [_Asker(channel).ask], context, channel)
    text = text_of(result["content"])
    if result.get("is_error"):
        return failure(text)
    answer = _option(text.strip(), stage.options) if stage.options else text
    if answer is None:  # a hook gave it, or changed the options
        return failure(f"{one_line(text, 80)!r} is none of: {', '.join(stage.options)}.")
    return {"status": "completed", "text": answer}
