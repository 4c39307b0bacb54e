"""The `map` command: one action for each file or row, into a table."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.task_flags import MapFlags
from arc._core.errors import ConfigError


@command
async def map_(
    flags: MapFlags,
    action: Annotated[
        str, Argument(metavar="ACTION", help="What to do with each item, or - to read stdin.")
    ],
    each: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="The files, in quotes, such as 'invoices/*.pdf'."),
    ] = None,
    rows: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV, JSON Lines or JSON file, or a workbook, of items."),
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=TYPE",
            help="A column; repeat it for each. Such as 'total=number: the amount due', "
            "'note=string?', 'verdict=accept|revise', or 'lines[].sum=number' for line items.",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows to a .xlsx, .csv or .jsonl file.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Try this many items, and estimate the cost of the rest."),
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no earlier result.")] = False,
    meta: options.Meta = None,
    replay: options.Replay = None,
    session: options.Session = None,
    task: options.TaskId = None,
    as_json: options.Json = False,
    events: options.Events = False,
) -> ExitCode:
    """Do one action for each file or row, into a checked table."""
    from arc._cli.map_arguments import MapArguments
    from arc._cli.running import run_task
    from arc._cli.stdin import whole_stdin

    if bool(each) == bool(rows):
        raise ConfigError("Give either --each 'GLOB' or --rows FILE.")
    if each and len(each) > 1:
        raise ConfigError("Give --each once. One glob can name several: '{bills,scans}/*.pdf'.")
    return await run_task(
        flags,
        whole_stdin() if action == "-" else action,
        task_id=task,
        session_id=session,
        as_json=as_json,
        events=events,
        replay=replay,
        mapping=MapArguments(each[0] if each else None, rows, out, limit, fresh),
        output_type=_parse_fields(field),
        model=flags.model,
        metadata=options.parse_pairs("--meta", meta),
    )


def _parse_fields(given: list[str] | None) -> dict[str, Any]:
    """A flow's table of fields. `a.b` is in the object `a`, and `a[].b` in each row of a list."""
    if not (pairs := options.parse_pairs("--field", given)):
        raise ConfigError("Give each column as --field NAME=TYPE, such as --field total=number.")
    fields: dict[str, Any] = {}
    for path, stated in pairs.items():
        # A dot beside a space, or at the end, is part of a name such as "Invoice no."
        *holders, name = [path] if ". " in path or path.endswith(".") else path.split(".")
        if not all(part.removesuffix("[]") for part in (*holders, name)) or name.endswith("[]"):
            raise ConfigError(
                f"--field cannot have the name {path!r}. Write 'tags=list[string]' for a list of "
                "values, or 'lines[].sum=number' for a column of line items."
            )
        table: Any = fields
        for holder in holders:
            empty: Any = [{}] if holder.endswith("[]") else {}
            table = table.setdefault(holder.removesuffix("[]"), empty)
            if type(table) is not type(empty):
                raise ConfigError(f"--field gives {holder.removesuffix('[]')!r} two types.")
            table = table[0] if empty else table
        if table.setdefault(name, stated) != stated:
            raise ConfigError(f"--field gives {name!r} two types.")
    return fields
