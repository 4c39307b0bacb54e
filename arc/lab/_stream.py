"""What the lab replays."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from arc._core.records import Episode, Time


class Question(BaseModel):
    """Something to recall, and the episodes that hold the answer.

    With an `answer`, any one of the evidence episodes is enough, and a note must contain the
    answer. Without one, each evidence episode is a part of what should be recalled.
    """

    model_config = ConfigDict(extra="forbid")

    text: str
    evidence: list[str]
    asked_at: Time | None = None  # None: after the last episode
    scope: str = "default"
    answer: str | None = None
    stale_answers: list[str] = []  # once true, or wrongly reported
    stale_evidence: list[str] = []  # the episodes that gave those
    topic: str = ""  # questions on one topic are not independent, so are resampled together


@dataclass(frozen=True)
class Stream:
    """Episodes in time order, and questions about them."""

    name: str
    episodes: list[Episode]
    questions: list[Question]

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.episodes)} episodes, {len(self.questions)} questions>"
