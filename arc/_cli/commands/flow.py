"""Commands for flows."""

from pathlib import Path
from typing import Annotated

import typer

from arc._cli import options
from arc._cli.execution import command
from arc._cli.output import emit, note

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Check and draw flows.")


@app.command()
@command
async def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A flow, in TOML.")],
    workspace: options.Workspace = None,
) -> None:
    """Validate a flow against the settings, and print it as Mermaid. Needs no key."""
    flow = await options.open_arc(workspace=workspace).check_flow(file)
    emit(flow.mermaid())
    note(f"{file} is valid.")
