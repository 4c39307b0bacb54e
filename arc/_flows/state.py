"""Where a flow stands and what its stages have produced, as the fold of its visits."""

import operator
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from arc._core.records import Visit
from arc._flows.model import Flow, Transition, tests_of, transitions
from arc._flows.templates import as_text, look_up

_COMPARISONS = {"above": operator.gt, "below": operator.lt}


class State:
    def __init__(
        self, flow: Flow, prompt: str, regions: Mapping[str, str], metadata: Mapping[str, Any]
    ) -> None:
        self._flow = flow
        self.values: dict[str, Any] = {"prompt": prompt, "meta": metadata}
        self.last: Visit | None = None
        self.files: dict[str, str] = {}  # what the stages have delivered, with its SHA-256
        self.visits: Counter[str] = Counter()  # that have ended
        self._windows: dict[str, deque[str]] = {}
        self._all_items: dict[str, dict[str, Any]] = {}
        for name, region in flow.regions.items():
            text = self.values[name] = regions.get(name, region.text)
            self._windows[name] = deque([text] if text else [], region.window)

    def apply(self, visit: Visit) -> None:
        name, stage = visit.name, self._flow.stages[visit.name]
        own: dict[str, Any] = {"text": visit.text, "status": visit.status, "error": visit.error}
        own |= {"visits": visit.number, "output": visit.output}
        if stage.ask:
            own["answer"] = visit.text
        if stage.for_each is not None:
            items, latest = visit.output or [], self._all_items.setdefault(name, {})
            for row in items:
                latest.pop(as_text(row["item"]), None)
                latest[as_text(row["item"])] = row
            failed = [row["item"] for row in items if row["status"] != "completed"]
            own |= {"items": items, "all_items": list(latest.values()), "failed": failed}
        self.values[name] = own | (visit.output if isinstance(visit.output, dict) else {})
        for region in stage.append_to:
            said = as_text(visit.output) or visit.text or visit.error
            self._windows[region].append(f"[{name}, visit {visit.number}] {said or ''}")
            self.values[region] = "\n\n".join(self._windows[region])
        self.visits[name] = visit.number
        self.files |= {artifact.path: artifact.sha256 for artifact in visit.artifacts}
        self.last = visit

    def transition(self, visit: Visit) -> Transition | None:
        """The first that fits the visit that has just been applied."""
        for step in transitions(self._flow, visit.name):
            if {visit.status, "any"} & set(step.on) and self._holds(step):
                return step
        return None

    def _holds(self, step: Transition) -> bool:
        if step.when is None:
            return True
        value = look_up(step.when, self.values)
        if not tests_of(step):
            return bool(value)
        return all(_passes(value, test, wanted) for test, wanted in tests_of(step).items())


def _passes(value: Any, test: str, wanted: Any) -> bool:
    if test not in _COMPARISONS:
        # Text equals the number that it spells: answers and `--meta` give nothing else.
        has_text = isinstance(value, str) or isinstance(wanted, str)
        same = value == wanted or (has_text and as_text(value).strip() == as_text(wanted))
        return bool(same) == (test == "equals")
    try:
        size = len(value) if isinstance(value, list | dict) else float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return bool(_COMPARISONS[test](size, wanted))
