"""The tour that needs no key."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit_result


@command
async def demo(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILES", help="CSV files to profile. Default: small samples."),
    ] = None,
    workspace: Annotated[
        Path, Option(metavar="DIR", help="The folder for the demo's report and store.")
    ] = Path("arc-demo"),
    as_json: options.Json = False,
) -> ExitCode:
    """Profile CSV files with a scripted model. Needs no key."""
    from arc._cli.display import Display
    from arc._demo import run_demo

    display = Display()
    result = await run_demo(files or [], workspace.expanduser(), display.watch, display.say)
    emit_result(result, as_json, str(result.report))
    return ExitCode.of(result.first.status) or ExitCode.of(result.second.status)
