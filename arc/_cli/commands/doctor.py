"""Checking the set-up."""

from typing import Annotated

from typer import Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit, emit_json, note


@command
async def doctor(
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    sandbox: options.Sandbox = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Remove leaked sandboxes unasked.")] = False,
    as_json: options.Json = False,
) -> ExitCode:
    """Check the key, models, store, search index and sandboxes."""
    from arc._cli.questions import confirm

    arc = options.open_arc(workspace=workspace, store=store, scope=scope, sandbox=sandbox)
    try:  # `async with` would raise the faults that this should list
        checks = await arc.doctor(remove_leaks=yes)
        leaked = "\n".join(check.detail for check in checks if check.leaks)
        if leaked and await confirm(f"Remove these sandboxes?\n{leaked}"):
            checks = await arc.doctor(remove_leaks=True)
        elif leaked:
            note("To remove the leaked sandboxes, run: arc doctor --yes")
    finally:
        await arc.close()
    if as_json:
        emit_json(checks)
    else:
        width = max(len(check.name) for check in checks)
        emit("\n".join(f"{c.status:<8}{c.name:<{width}}  {c.detail}" for c in checks))
    return ExitCode.FAILED if any(c.status == "failed" for c in checks) else ExitCode.COMPLETED
