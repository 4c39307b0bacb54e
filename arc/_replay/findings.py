"""The differences that a replay has met, in words."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from arc._core.text import one_line
from arc._replay.comparing import Difference
from arc._replay.entries import ORCHESTRATOR


@dataclass
class Findings:
    path: Path  # of the recording
    actions: dict[str, str] = field(default_factory=dict)  # by episode, to name threads by
    warnings: dict[tuple[str, str], str] = field(default_factory=dict)  # by conversation and place
    mismatch: str | None = None

    def warn(self, conversation: str, difference: Difference) -> None:
        if (conversation, difference.place) not in self.warnings:
            warning = self.warnings[conversation, difference.place] = (
                f"Replay of {self._name(conversation)}: {difference.place} changed: "
                f"{difference.detail}."
            )
            logging.getLogger("arc").warning("%s", warning)

    def fail(self, conversation: str, when: str, difference: Difference) -> None:
        """The first mismatch stands, since later ones follow from it."""
        self.mismatch = self.mismatch or (
            f"Replay mismatch in {self._name(conversation)}, {when}: {difference.place} changed: "
            f"{difference.detail}. Undo the change, or record {self.path.name} again."
        )

    def _name(self, conversation: str) -> str:
        if conversation == ORCHESTRATOR:
            return "the orchestrator"
        action = self.actions.get(conversation)
        return f"thread {conversation}" + (f" ({one_line(action, 50)!r})" if action else "")
