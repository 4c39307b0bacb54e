"""Drawing a flow."""

import re

from arc._flows.model import END, FAIL, Flow, Transition, kind_of, tests_of, transitions
from arc._flows.templates import as_text

_SHAPES = {"thread": "[]", "orchestrator": "[[]]", "tool": "[//]", "ask": "{}"}
_SIGNS = {"equals": "is", "not_equals": "is not", "above": "above", "below": "below"}


def draw(flow: Flow) -> str:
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
