"""Which stages of a flow can follow which."""

from collections.abc import Iterator

from arc._flows.model import END, FAIL, Flow, transitions
from arc._flows.source import Problem


class Paths:
    """A misspelt target would make its findings misleading, so with one it finds nothing."""

    def __init__(self, flow: Flow) -> None:
        self._after = _followers(flow)
        first = next(iter(flow.stages))
        self._reachable = {first, *self._after[first]}
        self._targets_exist = {END, FAIL, *flow.stages} >= set().union(*self._after.values())

    def problems(self) -> Iterator[Problem]:
        for name, after in self._after.items() if self._targets_exist else ():
            if name not in self._reachable:
                message = "The stage is unreachable. Name it in a `next`, or remove it."
                yield Problem(("stages", name), message)
            elif not after & {END, FAIL}:
                message = f'No path leads from here to the end. Add a transition to "{END}".'
                yield Problem(("stages", name), message)

    def never_follows(self, later: str, earlier: str) -> bool:
        is_run = self._targets_exist and later in self._reachable
        return is_run and later not in self._after[earlier]


def _followers(flow: Flow) -> dict[str, set[str]]:
    """For each stage, all that can come after it."""
    targets = {name: {step.to for step in transitions(flow, name)} for name in flow.stages}
    after: dict[str, set[str]] = {}
    for name, frontier in targets.items():
        seen = after[name] = set()
        while frontier:
            seen |= frontier
            frontier = {to for each in frontier for to in targets.get(each, ())} - seen
    return after
