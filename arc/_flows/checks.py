"""All that can be found wrong with a flow before it runs."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arc._core.errors import ConfigError
from arc._core.text import did_you_mean
from arc._flows.model import END, FAIL, STORED_SCHEMA, Flow, Stage, Transition
from arc._flows.outputs import FieldError, output_type
from arc._flows.source import Place, Problem
from arc._flows.templates import NAME, placeholders, spaced, unquotable
from arc._tools.tool import Tool

_RESERVED = ("prompt", "item", "meta", END, FAIL)
_ONLY_FOR = {
    **dict.fromkeys(("model", "tools", "skill", "for_each", "max_steps"), ("thread",)),
    **dict.fromkeys(("expect_files", "local"), ("thread", "tool")),
    **dict.fromkeys(("arguments", "idempotent"), ("tool",)),
    "options": ("ask",),
    "regions": ("thread", "orchestrator"),
    "output": ("thread", "orchestrator", "tool"),
}


@dataclass(frozen=True)
class Available:
    """What the settings offer. The functions raise ConfigError for a name they do not know."""

    model: Callable[[str], object]
    skill: Callable[[str], object]
    thread_tools: Mapping[str, Tool | None] | None  # None when only a running provider knows
    other_tools: Mapping[str, Tool | None]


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


def _unknown(place: Place, what: str, name: str, known: Collection[str]) -> Iterator[Problem]:
    if name not in known:
        hint = did_you_mean(name, known) or f" There are: {', '.join(known) or 'none'}."
        yield Problem(place, f"Unknown {what} {name!r}.{hint}", name)


@dataclass
class Checks:
    flow: Flow
    available: Available

    def problems(self) -> Iterator[Problem]:
        yield from self._names()
        for name, stage in self.flow.stages.items():
            at: Place = ("stages", name)
            if len(stage.kinds) != 1:
                yield Problem(at, "Give exactly one of thread, orchestrator, tool and ask.")
                continue
            yield from self._keys(at, stage)
            yield from self._resources(at, stage)
            yield from self._regions(at, stage)
            yield from self._call(at, stage)
            for position, step in enumerate(stage.next):
                yield from self._transition((*at, "next", position), step, stage.next[:position])
        for place, template in templates_of(self.flow):
            for path in placeholders(template):
                yield from self._placeholder(place, path)
            yield from self._spaces(place, template)
        yield from self._paths()

    def _names(self) -> Iterator[Problem]:
        for table, names in (("regions", self.flow.regions), ("stages", self.flow.stages)):
            for name in names:
                if not re.fullmatch(NAME, name):
                    yield Problem(
                        (table, name), "A name is a letter, then letters, digits, _ or -."
                    )
                elif name in _RESERVED or (table == "stages" and name in self.flow.regions):
                    yield Problem((table, name), f"The name {name!r} is taken. Choose another.")

    def _keys(self, at: Place, stage: Stage) -> Iterator[Problem]:
        for key, kinds in _ONLY_FOR.items():
            if stage.kind not in kinds and getattr(stage, key) != Stage.model_fields[key].default:
                yield Problem((*at, key), f"It is only for {' and '.join(kinds)} stages.", key)
        if not isinstance(stage.for_each, str | list | None):
            yield Problem((*at, "for_each"), "Give a list, a glob or a placeholder.")
        elif stage.thread and stage.for_each is not None:
            roots = {path.partition(".")[0] for path in placeholders(stage.thread)}
            if "item" not in roots:
                yield Problem((*at, "thread"), "With for_each, write {item} where each item goes.")
        try:
            output_type(stage.output)
        except FieldError as error:
            yield Problem((*at, "output", *error.path), str(error), "".join(error.path[-1:]))

    def _resources(self, at: Place, stage: Stage) -> Iterator[Problem]:
        available = self.available
        named = [("model", name, available.model) for name in stage.model]
        named += [("skill", stage.skill, available.skill)] if stage.skill else []
        for key, name, find in named:
            try:
                find(name)
            except ConfigError as error:
                yield Problem((*at, key), str(error), name)
        if available.thread_tools is not None:
            for name in stage.tools or []:
                yield from _unknown((*at, "tools"), "tool", name, available.thread_tools)

    def _regions(self, at: Place, stage: Stage) -> Iterator[Problem]:
        regions = self.flow.regions
        for name in stage.regions:
            yield from _unknown((*at, "regions"), "region", name, regions)
        for name in stage.append_to:
            yield from _unknown((*at, "append_to"), "region", name, regions)
            if name in regions and not regions[name].window:
                yield Problem((*at, "append_to"), f"{name!r} is pinned. Give it a window.", name)

    def _call(self, at: Place, stage: Stage) -> Iterator[Problem]:
        if stage.tool is None:
            return
        tools = {**self.available.other_tools, **(self.available.thread_tools or {})}
        if self.available.thread_tools is not None:
            yield from _unknown((*at, "tool"), "tool", stage.tool, tools)
        if tool := tools.get(stage.tool):
            for key in stage.arguments:
                place = (*at, "arguments", key)
                yield from _unknown(place, "argument", key, tool.schema["properties"])
            if missing := [k for k in tool.schema.get("required", []) if k not in stage.arguments]:
                yield Problem((*at, "arguments"), f"{tool.name} needs: {', '.join(missing)}.")
        if stage.tool == "Bash" and isinstance(command := stage.arguments.get("command"), str):
            for path in unquotable(command):
                message = (
                    f"Arc quotes {{{path}}} itself, so it cannot stand inside quotes, a comment, "
                    "a test, arithmetic or a here-document. Move it out, or set a variable to it."
                )
                yield Problem((*at, "arguments", "command"), message, path)

    def _transition(
        self, at: Place, step: Transition, earlier: Iterable[Transition]
    ) -> Iterator[Problem]:
        yield from _unknown((*at, "to"), "stage", step.to, [*self.flow.stages, END, FAIL])
        if step.when is None and step.tests:
            yield Problem(at, "Say with `when` which value to compare.", next(iter(step.tests)))
        if step.when is not None and placeholders(f"{{{step.when}}}") != [step.when]:
            yield Problem((*at, "when"), 'Name a value, without braces: "check.ok".', step.when)
        taken = {status for each in earlier if each.when is None for status in each.on}
        if "any" in taken or taken.issuperset(step.on):
            yield Problem(at, "It is never taken: an earlier one has no condition.", step.to)
        owner, _, field = (step.when or "").partition(".")
        choices = _choices(self.flow.stages[owner], field) if owner in self.flow.stages else []
        for value in (step.equals, step.not_equals) if choices else ():
            if value is not None:
                yield from _unknown(at, "choice", str(value), choices)
        is_ranked = step.above is not None or step.below is not None
        if is_ranked and choices and not re.search(r"\d", "".join(choices)):
            yield Problem(at, f"{step.when} is no number. Test it with `equals`.", step.when or "")
        is_own_status = (owner, field) == (at[1], "status") and step.equals is not None
        if is_own_status and "any" not in step.on and step.equals not in step.on:
            stage = self.flow.stages[owner]
            if "status" not in _fields(stage):
                message = f'It is never taken. For a status, write on = "{step.equals}".'
                yield Problem(at, message, step.when or "")

    def _spaces(self, place: Place, template: str) -> Iterator[Problem]:
        for path in spaced(template):
            root, _, field = path.partition(".")
            is_field = field and root in ("meta", *self.flow.stages)
            if is_field or path in ("prompt", *self.flow.regions):
                yield Problem(place, f"Write {{{path}}}, with no spaces and single braces.", path)

    def _placeholder(self, place: Place, path: str) -> Iterator[Problem]:
        flow, (root, *rest) = self.flow, path.split(".")
        user = str(place[1]) if place[0] == "stages" else None
        per_item = user and flow.stages[user].for_each is not None
        roots = ["prompt", "meta", *flow.regions, *flow.stages]
        roots += ["item"] if per_item and place[2] in ("thread", "expect_files") else []
        if root not in roots:
            hint = did_you_mean(root, roots) or f" For the text itself, write {{{{{path}}}}}."
            hint = " It needs for_each." if root == "item" else hint
            yield Problem(place, f"Unknown placeholder {{{path}}}.{hint}", path)
        elif root in flow.stages:
            if not rest:
                yield Problem(place, f"Say which value of the stage, as in {root}.text.", path)
            else:
                yield from _unknown(place, f"value of {root}", rest[0], _values(flow.stages[root]))
                yield from _inner_fields(place, flow.stages[root], rest)
            is_after = user in self._after[root] or (user == root and place[2] == "next")
            if user and not is_after and self._targets_exist and self._is_reachable(user):
                yield Problem(place, f"The stage {root!r} never runs before this one.", path)
        elif rest and root not in ("meta", "item"):
            yield Problem(place, f"{{{root}}} is text, and has no fields.", path)

    def _paths(self) -> Iterator[Problem]:
        if not self._targets_exist:  # a misspelt target would make these misleading
            return
        for name in self.flow.stages:
            if not self._is_reachable(name):
                message = "The stage is unreachable. Name it in a `next`, or remove it."
                yield Problem(("stages", name), message)
            elif not self._after[name] & {END, FAIL}:
                message = f'No path leads from here to the end. Add a transition to "{END}".'
                yield Problem(("stages", name), message)

    def _is_reachable(self, name: str) -> bool:
        first = next(iter(self.flow.stages))
        return name == first or name in self._after[first]

    @cached_property
    def _targets_exist(self) -> bool:
        return {END, FAIL, *self.flow.stages}.issuperset(set().union(*self._after.values()))

    @cached_property
    def _after(self) -> dict[str, set[str]]:
        """For each stage, all that can follow it."""
        targets = {n: {step.to for step in self.flow.transitions(n)} for n in self.flow.stages}
        after: dict[str, set[str]] = {}
        for name, frontier in targets.items():
            seen = after[name] = set()
            while frontier:
                seen |= frontier
                frontier = {to for each in frontier for to in targets.get(each, ())} - seen
        return after


def _values(stage: Stage) -> list[str]:
    names = ["text", "status", "error", "visits"]
    if stage.for_each is not None:
        return [*names, "items", "all_items", "failed"]
    fields = [] if stage.output is None else ["output", *_fields(stage)]
    return [*names, *fields, *["answer"] * bool(stage.ask)]


def _fields(stage: Stage) -> list[str]:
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
            yield from _unknown(place, "field", key, stated)
            stated = stated.get(key)
        elif isinstance(stated, list) and len(stated) == 1:
            if not key.isdecimal():
                yield Problem(place, f"Say which entry of the list, as in 0.{key}.", key)
                return
            stated = stated[0]


def _choices(stage: Stage, field: str) -> list[str]:
    if field == "answer" and stage.ask:
        return stage.options
    stated = stage.output.get(field) if isinstance(stage.output, dict) else None
    return stated if isinstance(stated, list) and all(isinstance(c, str) for c in stated) else []
