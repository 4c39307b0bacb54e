"""`arc lab`: compare policies on a stream of episodes, or on a series of real tasks."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit_result, label, note
from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc.lab import LearningCurves, Report, Stream
    from arc.lab._series import TaskScore

_PARTS = ("dev", "held-out")
_SCRIPTED_BUDGET_USD = 1_000.0  # nothing is paid


@command
async def lab(
    stream: Annotated[
        str | None,
        Argument(
            metavar="STREAM",
            help="synthetic (the default), or a file: a stream, an export, trajectories or LoCoMo.",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE.py:CLASS",
            help="A policy or baseline to compare; repeat it. Default: those that need no model.",
        ),
    ] = None,
    recall: Annotated[
        str | None, Option(metavar="bm25|FILE.py:NAME", help="Replace the recall step.")
    ] = None,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="A JSON list of questions about the file.")
    ] = None,
    part: Annotated[
        str | None, Option(metavar="dev|held-out", help="Ask only that half of the questions.")
    ] = None,
    notes: Annotated[
        str | None,
        Option(metavar="N|missed|all", help="Also print the notes that these questions got."),
    ] = None,
    series: Annotated[
        str | None,
        Option(metavar="data|FILE", help="Run real tasks instead, and report learning curves."),
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="USD", help="The most that a whole series may cost.")
    ] = None,
    scripted: Annotated[
        bool, Option("--scripted", help="Check a series' plumbing with a scripted model.")
    ] = False,
    tokens: Annotated[int, Option(metavar="N", help="The budget for recalled notes.")] = 2_000,
    seed: Annotated[int, Option(metavar="N", help="For generated data and intervals.")] = 0,
    index: Annotated[str, Option(metavar="NAME", help="As the `index` setting.")] = "text",
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Save the plots as .png, .svg or .pdf.")
    ] = None,
    as_json: options.Json = False,
) -> ExitCode | None:
    """Compare memory policies on a stream of episodes, or on a series of tasks."""
    from arc._core.settings import load_settings
    from arc.lab._compare import DEFAULT, compare

    if plot:
        from arc.lab._plot import check_destination

        check_destination(plot)  # before the replay, which may be long or paid for
    if series and (stream or recall or questions or part or notes):
        raise ConfigError("--series takes no STREAM, --recall, --questions, --part or --notes.")
    if not series and (scripted or budget is not None):
        raise ConfigError("--budget and --scripted go with --series.")
    options.load_with_trust(lambda: load_settings({}))
    report: Report | LearningCurves
    if series:
        settings = {"index": index, "recall_tokens": tokens}
        with redirect_stdout(sys.stderr):  # what a policy prints is not the result
            report = await _run_series(series, seed, policy, budget, scripted, settings)
        emit_result(report, as_json)
    else:
        chosen = _stream(stream or "synthetic", questions, part, seed)
        _check_notes(notes, len(chosen.questions))
        with redirect_stdout(sys.stderr):
            report = await compare(
                chosen, policy or DEFAULT, tokens=tokens, seed=seed, recall=recall, index=index
            )
        _emit_with_notes(report, notes, as_json)
    if plot:
        report.plot(plot)
        note(f"Saved {plot}")
    return ExitCode.FAILED if getattr(report, "stopped", None) else None


def _stream(name: str, questions: Path | None, part: str | None, seed: int) -> "Stream":
    from arc.lab import from_file, synthetic

    if name == "synthetic" and questions:
        raise ConfigError("--questions goes with an export: arc lab EXPORT --questions FILE.")
    if part not in (None, *_PARTS):
        raise ConfigError(f"--part is {' or '.join(_PARTS)}, not {part!r}.")
    stream = synthetic(seed) if name == "synthetic" else from_file(name, questions)
    # Not by --seed, or trying other seeds would use up the held-out questions.
    return stream.split()[_PARTS.index(part)] if part else stream


def _check_notes(which: str | None, questions: int) -> None:
    if which not in (None, "missed", "all", *map(str, range(1, questions + 1))):
        raise ConfigError(f"--notes is missed, all, or a number up to {questions}, not {which!r}.")


def _emit_with_notes(report: "Report", which: str | None, as_json: bool) -> None:
    data, texts = report.model_dump(), [str(report)]
    for result, dumped in zip(report.results, data["results"], strict=True) if which else ():
        dumped["asked"] = [
            each
            for each in result.asked
            if which in ("all", str(each.number))
            or (which == "missed" and (each.recall < 1 or each.stale))
        ]
        texts += (f"[{result.policy}] {each}" for each in dumped["asked"])
    emit_result(data, as_json, "\n\n".join(texts))


async def _run_series(
    name: str,
    seed: int,
    policies: list[str] | None,
    budget: float | None,
    scripted: bool,
    settings: dict[str, Any],
) -> "LearningCurves":
    from arc.lab import data_tasks, run_series, series_from_file
    from arc.lab._series_run import DEFAULT

    def show(policy: str, number: int, score: "TaskScore") -> None:
        note(f"Task {number}, {label(policy)}: {'right' if score.success else 'wrong'}")

    if budget is None and not scripted:
        raise ConfigError(
            "A series pays for a model. Give --budget USD, or try it with --scripted."
        )
    series = data_tasks(seed) if name == "data" else series_from_file(name)
    with ExitStack() as stack:
        if scripted:
            from arc._demo.series_model import scripted_model

            solutions = {task.prompt: task.solution for task in series.tasks}
            settings = settings | stack.enter_context(scripted_model(solutions))
        limit = _SCRIPTED_BUDGET_USD if budget is None else budget
        curves = await run_series(
            series, policies or DEFAULT, budget_usd=limit, on_task=show, **settings
        )
    curves.scripted = scripted
    return curves
