"""The results as Markdown and as JSON."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from rows import ROWS, Sizes, title_of
from targets import Samples, Target, figures, targets

_METHOD = """\
The model is scripted, on a loopback server. Every run is a fresh process, checked for the requests
served and the tool calls made. Loop and fan-out runs follow a small warm-up in the same process.
Figures are medians, with the least and the most in brackets.

All but DocETL use the same `anthropic` version on aiohttp, and the same async tool. Arc
streams its replies; the others do not, which is their default and costs less. Arc (its journal) and
Deep Agents (`AsyncSqliteSaver`) write to disk; the bare SDK loop and Pydantic AI keep nothing. Arc
has its default store, guards, sandbox, index and policy, with its step and thread limits raised.
Its loop figure includes the orchestrator's two requests, and its consolidation counts towards the
time to close. The tool runs in the client's process, so no sandboxed command is timed.

In the invoice rows the server computes each answer from the request, which must hold the whole
invoice, and every row is checked, both as returned and as saved. Requests and bytes include Arc's
consolidation. CPU is the whole process's, with imports and no warm-up. Arc and DocETL keep their
default limits. Arc also finds each value in its source; DocETL, on LiteLLM, does not stream."""


@dataclass
class Results:
    sizes: Sizes
    setting: dict[str, str]
    samples: Samples
    failures: dict[str, str]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(results: Results) -> str:
    judged = targets(results.samples, results.sizes)
    headings = ["Work", "Arc", "Against", "Ratio", "Must reach", "Aim"]
    parts = ["# Speed", _table(headings, _target_lines(judged))]
    for name, entrants in results.samples.items():
        row = ROWS[name]
        lines = [
            [title_of(entrant), str(len(samples))]
            + [_spread(figures(results.samples, name, entrant, key)) for key in row.figures]
            for entrant, samples in entrants.items()
        ]
        parts.append(f"## {row.title.format(**vars(results.sizes))}")
        parts.append(_table(["", "Runs", *row.figures.values()], lines))
    for run, failure in results.failures.items():
        parts.append(f"**Failed: {run}.** {failure.splitlines()[-1]}")
    setting = "\n".join(f"- {name}: {value}" for name, value in results.setting.items())
    return "\n\n".join([*parts, "## Method", _METHOD, setting]) + "\n"


def as_json(results: Results) -> str:
    judged = [
        asdict(t) | {"ratio": t.ratio, "must_holds": t.holds(t.must), "aim_holds": t.holds(t.aim)}
        for t in targets(results.samples, results.sizes)
    ]
    return json.dumps({"format": 1, **asdict(results), "targets": judged}, indent=1) + "\n"


def _target_lines(judged: Sequence[Target]) -> Iterable[list[str]]:
    previous = None
    for target in judged:
        own = [target.work, f"{number(target.arc)} {target.unit}"]
        comparison = ["", ""]
        if target.ratio is None:
            comparison = [target.against, ""]
        elif target.against:
            base = f"{target.against}: {number(target.base)} {target.unit}"
            comparison = [base, f"{number(target.ratio)}x"]
        verdicts = [_verdict(target, target.must), _verdict(target, target.aim)]
        yield (["", ""] if own == previous else own) + comparison + verdicts
        previous = own


def _verdict(target: Target, limit: float | None) -> str:
    if limit is None:
        return ""
    outcome = {True: "holds", False: "**missed**", None: "not measured"}[target.holds(limit)]
    unit = "x" if target.against else f" {target.unit}"
    return f"{'≥' if target.at_least else '≤'} {number(limit)}{unit}: {outcome}"


def _spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return "".join(map(number, values))
    return f"{number(statistics.median(values))} ({number(min(values))} to {number(max(values))})"


def _table(headings: list[str], lines: Iterable[list[str]]) -> str:
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, rule, *lines])
