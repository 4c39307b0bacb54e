"""The command that runs a task's code again."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import count, emit_result, label
from arc._cli.task_flags import StoreFlags

if TYPE_CHECKING:
    from arc._facade.arc import RerunReport

_LISTED = 10


@command
async def rerun(
    flags: StoreFlags,
    task_id: Annotated[str, Argument(metavar="TASK_ID", help="As listed by `arc tasks`.")],
    write: Annotated[
        bool, Option("--write", help="Refresh the artifacts from today's files, undoably.")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="OLD=NEW", help="Stand a new file in for one that it read."),
    ] = None,
    sandbox: options.Sandbox = None,
    as_json: options.Json = False,
) -> ExitCode:
    """Run a task's code again, with no model.

    Says whether each artifact came out the same. Without --write it changes nothing.
    """
    pairs = options.parse_pairs("--input", inputs)
    # As for a task, since a permission rule may be a function that the settings name.
    async with flags.idle_arc(runs_tasks=True, sandbox=sandbox) as arc:
        report = await arc.rerun(task_id, write=write, inputs=pairs)
    emit_result(report, as_json, "\n".join(_lines(report, flags)))
    return ExitCode.COMPLETED if report.ok else ExitCode.FAILED


def _lines(report: "RerunReport", flags: StoreFlags) -> Iterator[str]:
    yield f"Ran {count(report.steps_run, 'step')} in a sandbox, with no model."
    for each in report.artifacts:
        outcome = "refreshed" if each.written else each.outcome.replace("_", " ")
        yield f"  {outcome:<12}  {each.path}" + f": {label(each.reason, 400)}" * bool(each.reason)
    if not report.artifacts:
        yield "  The task made no files, and its answer is not compared."
    changes = [
        f"{each.path}: {each.change}" + f" by {each.replaced_by}" * bool(each.replaced_by)
        for each in report.changed_inputs
    ]
    yield from _section("Changed inputs", changes) if changes else ["No input has changed."]
    yield from _section("Steps that now fail", _steps(report, have_failed=True))
    yield from _section("Not repeated", _steps(report, have_failed=False))
    typed = [f"{each.path}: {each.text}" for each in report.review]
    yield from _section("To review, since a model typed them", typed)
    if any(each.outcome == "out_of_date" for each in report.artifacts):
        yield "What is out of date is left alone. It needs a model: ask for it again."
    if report.undo_id:
        yield f"To undo: {flags.command_line('undo', report.undo_id)}"


def _steps(report: "RerunReport", *, have_failed: bool) -> list[str]:
    notes = report.failed if have_failed else report.not_repeated
    times = Counter(f"{f'{n.tool} {n.subject}'.strip()}: {n.reason}" for n in notes)
    return [line + f" ({number} calls)" * (number > 1) for line, number in times.items()]


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield f"{title}:"
        yield from (f"  {label(line, 400)}" for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield f"  and {len(lines) - _LISTED:,} more, which --json lists"
