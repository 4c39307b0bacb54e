"""Stopping a model that is getting nowhere."""

from dataclasses import dataclass

from arc._core.models import Block
from arc._core.transcript import Entry
from arc._loop.journal import Conversation


@dataclass(frozen=True)
class Guards:
    max_repeats: int
    max_invalid_calls: int

    def inspect(self, conversation: Conversation) -> None:
        """Warn the model, or end the conversation, going by its latest calls."""
        turn = conversation.transcript.turn
        if turn.stop_reason != "tool_use":
            return
        latest = turn.rounds[-self.max_invalid_calls :]
        if len(latest) == self.max_invalid_calls and all(map(_is_invalid, latest)):
            problem = latest[-1][-1][1]["content"]
            error = f"{len(latest)} replies in a row made only invalid calls. The last: {problem}"
            conversation.end("failed", error=error)
            return
        # Twice the limit, so that going back and forth between two calls is caught too.
        recent = [_essence(calls) for calls in turn.rounds[-2 * self.max_repeats :]]
        repeats = recent.count(recent[-1])
        if repeats >= self.max_repeats:
            names = ", ".join(name for name, _, _ in recent[-1])
            error = f"It repeated the same call ({names}) {repeats} times with the same result."
            conversation.end("failed", error=error)
        elif repeats == (self.max_repeats + 1) // 2 and repeats > 1:
            conversation.notify(
                "repeating",
                f"You have repeated the same call {repeats} times, with the same result. Do "
                "something different, or report what you have; otherwise you will be stopped.",
            )


def _is_invalid(calls: list[tuple[Block, Entry]]) -> bool:
    return all(result.get("invalid") for _, result in calls)


def _essence(calls: list[tuple[Block, Entry]]) -> list[tuple[str, object, object]]:
    return [(call["name"], call["input"], result["content"]) for call, result in calls]
