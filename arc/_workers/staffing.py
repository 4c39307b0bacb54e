"""Which of the living workers can take a task's threads, and what to say if none can."""

import time
from collections import Counter
from dataclasses import dataclass, field

from arc._core.errors import Suspended
from arc._workers.roster import Card

PATIENCE_SECONDS = 4.0  # for a worker that is starting, or finding Redis again
_OBJECTIONS_SHOWN = 5


@dataclass
class Staffing:
    workspace_id: str
    tools: list[str]
    cards: list[Card] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)  # what workers have said, by name
    _alone_since: float | None = None

    def capacities(self) -> Counter[str]:
        """How many threads each queue's workers can run at once."""
        capacities: Counter[str] = Counter()
        for card in self.cards:
            if not self._objection(card):
                capacities[card.queue] += card.concurrency
        return capacities

    def lack(self) -> Suspended | None:
        """The pause, once no worker has been fit for a while."""
        if self.capacities():
            self._alone_since = None
            return None
        self._alone_since = self._alone_since or time.monotonic()
        if time.monotonic() - self._alone_since < PATIENCE_SECONDS:
            return None
        advice = (
            "Start one with `arc worker`, on the same store and workspace, then resume. "
            "Or resume without workers."
        )
        if not self.cards:
            return Suspended("workers", f"No worker is alive. {advice}")
        shown = self.cards[:_OBJECTIONS_SHOWN]
        objections = " ".join(f"The worker {c.name} {self._objection(c)}." for c in shown)
        return Suspended("workers", f"No worker can take this task. {objections} {advice}")

    def _objection(self, card: Card) -> str | None:
        return card.objection(self.workspace_id, self.tools) or self.refusals.get(card.name)
