"""The `arc` command.

Help needs typer alone, so commands import everything else, asyncio and rich too, when they run.
"""

import gc
import io
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from arc._cli.commands import memory, records, run, serve, setup
from arc._cli.commands.lab import lab
from arc._cli.commands.map import map_
from arc._cli.commands.rerun import rerun
from arc._cli.execution import handle_stop_signals
from arc._cli.output import label

_EXTRA = "Got unexpected extra argument"
_MESSAGE_CHARS = 200  # a glob may have become thousands of arguments
_MAP_HINTS = {
    _EXTRA: "Put the glob in quotes, as in --each 'invoices/*.pdf', or the shell expands it. "
    "Quote the action and each field too, and give each field its own --field."
}
_HINTS = {
    _EXTRA: "Put a text of several words in quotes.",
    "No such command": '`arc --help` lists the commands. To give a task: arc run "..."',
}


class _GroupWithHints(TyperGroup):
    """Adds a hint to the errors for the commonest typing mistakes."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:  # typer's usage errors have no public class in every version
            message = getattr(error, "message", None)
            hints = _HINTS | _MAP_HINTS if ctx.invoked_subcommand == "map" else _HINTS
            for start, hint in hints.items():
                if isinstance(message, str) and message.startswith(start):
                    vars(error)["message"] = f"{label(message, _MESSAGE_CHARS)}\n{hint}"
            raise


app = typer.Typer(
    cls=_GroupWithHints,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# In the order that help lists them.
app.command()(run.run)
app.command("map")(map_)
for command in (
    run.resume,
    run.chat,
    run.answer,
    memory.feedback,
    rerun,
    records.undo,
    setup.trust,
):
    app.command()(command)
for command in (records.tasks, records.show, records.view, records.export):
    app.command()(command)
for command in (setup.demo, setup.doctor):
    app.command()(command)
app.command("import")(records.import_)
for command in (memory.consolidate, serve.worker, serve.mcp, lab):
    app.command()(command)
app.add_typer(memory.app, name="memory")
app.add_typer(setup.flow_app, name="flow")
app.add_typer(setup.sandbox_app, name="sandbox")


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
    handle_stop_signals(lambda: signal.default_int_handler(signal.SIGINT, None))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="arc")
    finally:
        gc.freeze()  # spares the exit a collection over every imported module
