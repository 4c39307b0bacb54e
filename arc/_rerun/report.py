"""What a rerun found."""

from typing import Literal

from pydantic import BaseModel, computed_field

Outcome = Literal[
    "same",
    "different",
    "new",  # the code now writes it, and did not then
    "missing",  # the code no longer writes it
    "failed",  # it rests on a step that now fails
    "out_of_date",  # it rests on what a model saw in the old inputs
    "not_repeated",  # it rests on a step that was not repeated
    "unknown",  # there is nothing left to compare it with
]


class RerunArtifact(BaseModel):
    path: str
    outcome: Outcome
    reason: str = ""
    written: bool = False


class ChangedInput(BaseModel):
    path: str
    change: Literal["changed", "missing", "new", "replaced"]
    replaced_by: str | None = None


class ReviewItem(BaseModel):
    """Words that a model typed, which may no longer be true."""

    path: str  # of the artifact that they may have gone into
    text: str


class StepNote(BaseModel):
    episode_id: str | None  # None for a flow's tool stage
    tool: str
    subject: str  # the start of its code, or its path
    reason: str


class RerunReport(BaseModel):
    task_id: str
    write: bool
    artifacts: list[RerunArtifact] = []
    changed_inputs: list[ChangedInput] = []
    review: list[ReviewItem] = []
    not_repeated: list[StepNote] = []
    failed: list[StepNote] = []
    steps_run: int = 0
    undo_id: str | None = None  # the episode that stands for the writes, if there were any

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether steps ran, none newly failed, and each artifact is the same or was written."""
        current = all(each.outcome == "same" or each.written for each in self.artifacts)
        return bool(self.steps_run) and current and not self.failed
