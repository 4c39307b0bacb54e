"""The `arc` command.

Help needs typer alone, so commands import everything else, asyncio and rich too, when they run.
"""

import gc
import io
import signal
import sys
from typing import Annotated

import typer

from arc._cli.commands import (
    answer,
    demo,
    doctor,
    flow,
    lab,
    mcp,
    memory,
    records,
    run,
    transfer,
    undo,
    view,
    worker,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (run.run, run.resume, run.chat, answer.answer, undo.undo):
    app.command()(command)
for command in (records.tasks, records.show, view.view, transfer.export, demo.demo, doctor.doctor):
    app.command()(command)
app.command("import")(transfer.import_)
app.command()(memory.consolidate)
app.command()(worker.worker)
app.command()(mcp.mcp)
app.command()(lab.lab)
app.add_typer(memory.app, name="memory")
app.add_typer(flow.app, name="flow")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"arc {version('arc-threads')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Hand a task to concurrent model threads, and remember what they find.

    `arc demo` needs no API key.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="arc")
    finally:
        gc.freeze()  # spares the exit a collection over every imported module
