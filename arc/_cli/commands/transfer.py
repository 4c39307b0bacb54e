"""Moving records out of a store, and into another."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import command
from arc._cli.output import emit_json, emit_result
from arc._cli.task_flags import Place
from arc._core.errors import ConfigError


@command
async def export(
    place: Place,
    all_scopes: Annotated[bool, Option("--all-scopes", help="Export the whole store.")] = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> None:
    """Print all of a scope's records as one JSON object."""
    async with place.open_arc() as arc:
        emit_json(await arc.export(place.scope, all_scopes=all_scopes))


@command
async def import_(
    place: Place,
    file: Annotated[Path, Argument(metavar="FILE", help="What `arc export` printed; - for stdin.")],
    as_json: options.Json = False,
) -> None:
    """Add an export's records to a scope."""
    from arc._cli.formats import counts

    data = _read_json(file)
    async with place.idle_arc() as arc:
        report = await arc.import_(data, place.scope)
        summary = f"Imported: {counts(report.imported)}\nSkipped: {counts(report.skipped)}"
        emit_result(report, as_json, summary)


def _read_json(file: Path) -> Any:
    import json

    try:
        return json.loads(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"Nothing was imported: {file} is not the JSON that `arc export` prints ({error})."
        ) from None
