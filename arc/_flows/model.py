"""A flow, as a file or a program states it, and its drawing."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_serializer, field_validator

from arc._flows.templates import as_text
from arc._runtime.fields import STORED_SCHEMA

END, FAIL = "end", "fail"
MAX_VISITS = 1_000
MAX_STAGES = 500

Kind = Literal["thread", "orchestrator", "tool", "ask"]
Status = Literal[
    "completed", "incomplete", "failed", "timed_out", "step_limit", "cancelled", "interrupted"
]
Text = Annotated[str, Field(pattern=r"\S")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Region(_Table):
    """Pinned text or, with `window`, the latest entries that stages have appended."""

    required: bool = False
    text: str = ""
    window: Annotated[int, Field(ge=1, le=MAX_VISITS)] | None = None


class Transition(_Table):
    to: str
    on: list[Literal[Status, "any"]] = Field(["completed"], min_length=1)
    when: str | None = None
    equals: JsonValue = None
    not_equals: JsonValue = None
    above: float | None = None
    below: float | None = None

    _lists = field_validator("on", mode="before")(_as_list)


class Stage(_Table):
    thread: Text | None = None
    orchestrator: Text | None = None
    tool: Text | None = None
    ask: Text | None = None

    model: list[str] = []
    tools: list[str] | None = None
    skill: str | None = None
    for_each: Any = None
    max_steps: Annotated[int, Field(ge=1)] | None = None
    expect_files: list[str] = []
    local: bool = False
    arguments: dict[str, JsonValue] = {}
    idempotent: bool = False
    options: list[Text] = []

    output: Any = None  # a field table, or a pydantic model
    regions: list[str] = []
    append_to: list[str] = []
    label: str = ""
    max_visits: Annotated[int, Field(ge=1, le=MAX_VISITS)] = 50
    next: list[Transition] = []

    _lists = field_validator(
        "model", "tools", "expect_files", "regions", "append_to", mode="before"
    )(_as_list)

    @field_validator("next", mode="before")
    @classmethod
    def _accept_one_transition(cls, value: Any) -> Any:
        steps = [value] if isinstance(value, str | dict) else value
        if not isinstance(steps, list):
            return steps
        return [{"to": step} if isinstance(step, str) else step for step in steps]

    @field_serializer("output")
    def _as_json(self, output: Any) -> Any:
        is_class = isinstance(output, type) and issubclass(output, BaseModel)
        return {STORED_SCHEMA: output.model_json_schema()} if is_class else output


class Flow(_Table):
    """Stages, and the transitions between them. The first stage is the start."""

    name: Text = "flow"
    regions: dict[str, Region] = {}
    stages: dict[str, Stage] = Field(min_length=1, max_length=MAX_STAGES)
    result: str | None = None

    def mermaid(self) -> str:
        return _draw(self)


# These are functions because the tables' members are public.
def transitions(flow: Flow, name: str) -> list[Transition]:
    """A stage that names none goes on to the one below it."""
    if stated := flow.stages[name].next:
        return stated
    names = [*flow.stages, END]
    return [Transition(to=names[names.index(name) + 1])]


def tests_of(step: Transition) -> dict[str, Any]:
    names = ("equals", "not_equals", "above", "below")
    return {name: value for name in names if (value := getattr(step, name)) is not None}


def kinds_of(stage: Stage) -> list[Kind]:
    return [kind for kind in get_args(Kind) if getattr(stage, kind) is not None]


def kind_of(stage: Stage) -> Kind:
    return kinds_of(stage)[0]


_SHAPES = {"thread": "[]", "orchestrator": "[[]]", "tool": "[//]", "ask": "{}"}
_SIGNS = {"equals": "is", "not_equals": "is not", "above": "above", "below": "below"}


def _draw(flow: Flow) -> str:
    # Numbered, since a stage's name may be one of Mermaid's keywords.
    ids = {name: f"s{number}" for number, name in enumerate(flow.stages, 1)}
    ids |= {END: "done", FAIL: "failed"}
    lines = ['begin(("start")) --> s1']
    for name, stage in flow.stages.items():
        shape = _SHAPES[kind_of(stage)]
        kind = (
            "thread for each item" if stage.for_each is not None else stage.tool or kind_of(stage)
        )
        label = _quoted(f"{stage.label or name} ({kind})")
        lines.append(f"{ids[name]}{shape[: len(shape) // 2]}{label}{shape[len(shape) // 2 :]}")
    edges = [(name, step) for name in flow.stages for step in transitions(flow, name)]
    lines += [f'{ids[e]}(("{e}"))' for e in (END, FAIL) if any(s.to == e for _, s in edges)]
    for name, step in edges:
        condition = _condition(step)
        lines.append(f"{ids[name]} -->{f'|{_quoted(condition)}|' * bool(condition)} {ids[step.to]}")
    return "\n    ".join(["flowchart TD", *lines])


def _condition(step: Transition) -> str:
    parts = [] if step.on == ["completed"] else [" or ".join(step.on)]
    if step.when:
        tests = " and ".join(f"{_SIGNS[t]} {as_text(value)}" for t, value in tests_of(step).items())
        parts.append(f"{step.when} {tests}".strip())
    return ", ".join(parts)


def _quoted(label: str) -> str:
    escaped = re.sub(r"[^\w .,()-]", lambda match: f"#{ord(match[0])};", " ".join(label.split()))
    return f'"{escaped}"'
