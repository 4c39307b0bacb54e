"""Which stages can follow which, and whether placeholders name values that will exist."""

from collections.abc import Iterator
from typing import Any

from arc._core.text import did_you_mean
from arc._flows.model import END, FAIL, Flow, Stage, transitions
from arc._flows.source import Place, Problem, unknown
from arc._flows.templates import placeholders, spaced
from arc._runtime.fields import STORED_SCHEMA, FieldError, output_type


class Paths:
    """The ways through a flow. It finds no problem while a target is misspelt, as those mislead."""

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


def wrong_references(flow: Flow, paths: Paths) -> Iterator[Problem]:
    for place, template in templates_of(flow):
        for path in placeholders(template):
            yield from _placeholder(flow, paths, place, path)
        yield from _spaces(flow, place, template)


def templates_of(flow: Flow) -> Iterator[tuple[Place, str]]:
    """Every string in which placeholders count. A `when` is one without its braces."""
    yield from _strings(("result",), flow.result)
    for name, stage in flow.stages.items():
        for key in ("thread", "orchestrator", "ask", "for_each", "expect_files", "arguments"):
            yield from _strings(("stages", name, key), getattr(stage, key))
        for position, step in enumerate(stage.next):
            yield from _strings(("stages", name, "next", position, "when"), _braced(step.when))


def _braced(path: str | None) -> str | None:
    return path and f"{{{path}}}"


def _strings(place: Place, value: Any) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings((*place, key), item)


def _spaces(flow: Flow, place: Place, template: str) -> Iterator[Problem]:
    for path in spaced(template):
        root, _, field = path.partition(".")
        is_field = field and root in ("meta", *flow.stages)
        if is_field or path in ("prompt", *flow.regions):
            yield Problem(place, f"Write {{{path}}}, with no spaces and single braces.", path)


def _placeholder(flow: Flow, paths: Paths, place: Place, path: str) -> Iterator[Problem]:
    root, *rest = path.split(".")
    user = str(place[1]) if place[0] == "stages" else None
    per_item = user and flow.stages[user].for_each is not None
    roots = ["prompt", "meta", "today", *flow.regions, *flow.stages]
    roots += ["item"] if per_item and place[2] in ("thread", "expect_files") else []
    if root not in roots:
        hint = did_you_mean(root, roots) or f" For the text itself, write {{{{{path}}}}}."
        hint = " It needs for_each." if root == "item" else hint
        yield Problem(place, f"Unknown placeholder {{{path}}}.{hint}", path)
    elif root in flow.stages:
        if not rest:
            yield Problem(place, f"Say which value of the stage, as in {root}.text.", path)
        else:
            yield from unknown(place, f"value of {root}", rest[0], _values(flow.stages[root]))
            yield from _inner_fields(place, flow.stages[root], rest)
        is_own_result = user == root and place[2] == "next"
        if user and not is_own_result and paths.never_follows(user, root):
            yield Problem(place, f"The stage {root!r} never runs before this one.", path)
    elif rest and root not in ("meta", "item"):
        yield Problem(place, f"{{{root}}} is text, and has no fields.", path)


def _values(stage: Stage) -> list[str]:
    names = ["text", "status", "error", "visits"]
    if stage.for_each is not None:
        return [*names, "items", "all_items", "failed"]
    fields = [] if stage.output is None else ["output", *output_fields(stage)]
    return [*names, *fields, *["answer"] * bool(stage.ask)]


def output_fields(stage: Stage) -> list[str]:
    if isinstance(stage.output, dict) and STORED_SCHEMA not in stage.output:
        return list(stage.output)
    try:
        model = output_type(stage.output)
    except FieldError:
        return []
    return list(model.model_json_schema().get("properties", ())) if model else []


def _inner_fields(place: Place, stage: Stage, keys: list[str]) -> Iterator[Problem]:
    """Follows a path into the stage's output, as far as its table states the fields."""
    stated = stage.output
    if stage.for_each is not None or not isinstance(stated, dict) or STORED_SCHEMA in stated:
        return
    if keys[0] not in stated:
        keys = keys[1:] if keys[0] == "output" else []
    for key in keys:
        if isinstance(stated, dict):
            yield from unknown(place, "field", key, stated)
            stated = stated.get(key)
        elif isinstance(stated, list) and len(stated) == 1:
            if not key.isdecimal():
                yield Problem(place, f"Say which entry of the list, as in 0.{key}.", key)
                return
            stated = stated[0]
