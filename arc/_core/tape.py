"""Where a task takes in what its model did not say, and so where a recording can step in."""

from collections.abc import Awaitable, Callable

from arc._core.memory import Notes
from arc._core.records import Question

Permit = Callable[..., Awaitable[object]]


class Tape:
    """Lets everything through. `episode_id` is None for the orchestrator."""

    def text(self, episode_id: str | None, name: str, live: str) -> str:
        """Part of a prompt that depends on the day, the folder or the machine."""
        return live

    def notes(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        return live

    def known_answer(self, question: Question) -> str | None:
        return None

    def answered(self, question: Question, answer: str) -> None:
        pass

    def guarding(self, permit: Permit) -> Permit:
        return permit


LIVE = Tape()
