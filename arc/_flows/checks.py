"""All that can be found wrong with a flow before it runs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from arc._core.errors import ConfigError
from arc._flows.model import (
    END,
    FAIL,
    Flow,
    Stage,
    Transition,
    kind_of,
    kinds_of,
    tests_of,
)
from arc._flows.references import Paths, output_fields, wrong_references
from arc._flows.source import Place, Problem, unknown
from arc._flows.templates import NAME, outside_expressions, placeholders, unquotable
from arc._runtime.fields import FieldError, output_type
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


@dataclass
class Checks:
    flow: Flow
    available: Available

    def problems(self) -> Iterator[Problem]:
        yield from self._names()
        for name, stage in self.flow.stages.items():
            at: Place = ("stages", name)
            if len(kinds_of(stage)) != 1:
                yield Problem(at, "Give exactly one of thread, orchestrator, tool and ask.")
                continue
            yield from self._keys(at, stage)
            yield from self._resources(at, stage)
            yield from self._regions(at, stage)
            yield from self._call(at, stage)
            for position, step in enumerate(stage.next):
                yield from self._transition((*at, "next", position), step, stage.next[:position])
        paths = Paths(self.flow)
        yield from wrong_references(self.flow, paths)
        yield from paths.problems()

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
            if (
                kind_of(stage) not in kinds
                and getattr(stage, key) != Stage.model_fields[key].default
            ):
                yield Problem((*at, key), f"It is only for {' and '.join(kinds)} stages.", key)
        if not isinstance(stage.for_each, str | list | None):
            yield Problem((*at, "for_each"), "Give a list, a glob or a placeholder.")
        elif stage.thread and stage.for_each is not None:
            roots = {path.partition(".")[0] for path in placeholders(stage.thread)}
            if "item" not in roots and stage.output is None:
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
                yield from unknown((*at, "tools"), "tool", name, available.thread_tools)

    def _regions(self, at: Place, stage: Stage) -> Iterator[Problem]:
        regions = self.flow.regions
        for name in stage.regions:
            yield from unknown((*at, "regions"), "region", name, regions)
        for name in stage.append_to:
            yield from unknown((*at, "append_to"), "region", name, regions)
            if name in regions and not regions[name].window:
                yield Problem((*at, "append_to"), f"{name!r} is pinned. Give it a window.", name)

    def _call(self, at: Place, stage: Stage) -> Iterator[Problem]:
        if stage.tool is None:
            return
        tools = {**self.available.other_tools, **(self.available.thread_tools or {})}
        if self.available.thread_tools is not None:
            yield from unknown((*at, "tool"), "tool", stage.tool, tools)
        if tool := tools.get(stage.tool):
            for key in stage.arguments:
                place = (*at, "arguments", key)
                yield from unknown(place, "argument", key, tool.schema["properties"])
            if missing := [k for k in tool.schema.get("required", []) if k not in stage.arguments]:
                yield Problem((*at, "arguments"), f"{tool.name} needs: {', '.join(missing)}.")
        if stage.tool == "Bash" and isinstance(command := stage.arguments.get("command"), str):
            for path in unquotable(command):
                message = (
                    f"Arc quotes {{{path}}} itself, so it cannot stand inside quotes, a comment, "
                    "a test, arithmetic or a here-document. Move it out, or set a variable to it."
                )
                yield Problem((*at, "arguments", "command"), message, path)
        if stage.tool == "Python" and isinstance(code := stage.arguments.get("code"), str):
            for path in outside_expressions(code):
                message = (
                    f"Arc makes {{{path}}} a Python literal, so it must stand as a value in valid "
                    "code, outside strings and comments. Double the braces of an f-string's own."
                )
                yield Problem((*at, "arguments", "code"), message, path)

    def _transition(
        self, at: Place, step: Transition, earlier: Iterable[Transition]
    ) -> Iterator[Problem]:
        yield from unknown((*at, "to"), "stage", step.to, [*self.flow.stages, END, FAIL])
        if step.when is None and tests_of(step):
            yield Problem(at, "Say with `when` which value to compare.", next(iter(tests_of(step))))
        if step.when is not None and placeholders(f"{{{step.when}}}") != [step.when]:
            yield Problem((*at, "when"), 'Name a value, without braces: "check.ok".', step.when)
        taken = {status for each in earlier if each.when is None for status in each.on}
        if "any" in taken or taken.issuperset(step.on):
            yield Problem(at, "It is never taken: an earlier one has no condition.", step.to)
        owner, _, field = (step.when or "").partition(".")
        choices = _choices(self.flow.stages[owner], field) if owner in self.flow.stages else []
        for value in (step.equals, step.not_equals) if choices else ():
            if value is not None:
                yield from unknown(at, "choice", str(value), choices)
        is_ranked = step.above is not None or step.below is not None
        if is_ranked and choices and not re.search(r"\d", "".join(choices)):
            yield Problem(at, f"{step.when} is no number. Test it with `equals`.", step.when or "")
        is_own_status = (owner, field) == (at[1], "status") and step.equals is not None
        if is_own_status and "any" not in step.on and step.equals not in step.on:
            stage = self.flow.stages[owner]
            if "status" not in output_fields(stage):
                message = f'It is never taken. For a status, write on = "{step.equals}".'
                yield Problem(at, message, step.when or "")


def _choices(stage: Stage, field: str) -> list[str]:
    if field == "answer" and stage.ask:
        return stage.options
    stated = stage.output.get(field) if isinstance(stage.output, dict) else None
    return stated if isinstance(stated, list) and all(isinstance(c, str) for c in stated) else []
