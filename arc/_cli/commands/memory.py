"""Commands that read and change memory, and import."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit, emit_json, note
from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc import Arc
    from arc._core.records import LongTermMemory

app = Typer(help="Search, trace, correct and forget what Arc remembers.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID", help="An id from `search` or `list`.")]
Fact = Annotated[str, Argument(metavar="TEXT", help="A sentence that makes sense alone.")]
Limit = Annotated[int, Option(metavar="N", min=1, max=10**9, help="How many to show.")]


@app.command()
@command
async def search(
    query: Annotated[str, Argument(metavar="QUERY", help="Any text.")],
    limit: Limit = 10,
    kind: Annotated[
        list[str] | None, Option(metavar="K", help="Only memory, memo or episode. Repeatable.")
    ] = None,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Search memories, memos and episodes."""
    from arc._cli.formats import label, local_time

    kinds: Any = kind or None  # `search` checks them
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        hits = await arc.memory.search(query, limit, kinds)
        if as_json:
            return emit_json(hits)
        for hit in hits:
            emit(f"{label(hit.id, 200)}  {hit.kind}  {local_time(hit.created_at)}")
            emit(f"  {label(hit.text, 400)}")
        if not hits:
            note(f"Nothing in scope {arc.settings.scope!r} matches.")


@app.command("list")
@command
async def list_memories(
    limit: Limit = 50,
    history: Annotated[
        bool, Option("--history", help="Include superseded and retired memories.")
    ] = False,
    category: Annotated[str | None, Option(metavar="C", help="Only this category.")] = None,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """List long-term memories, newest first."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        found = await arc.memory.list(limit + 1, history=history, category=category)
        if as_json:
            emit_json(found[:limit])
        elif found:
            emit("\n".join(map(_described, found[:limit])))
        else:
            note(f'No memories in scope {arc.settings.scope!r}. Add one: arc memory add "..."')
        if len(found) > limit:
            note("There are older memories. Raise --limit to list them.")


@app.command()
@command
async def add(
    text: Fact,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Remember a fact."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        _show(await arc.memory.remember(text), as_json)


@app.command()
@command
async def why(
    item_id: Id,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Show the memos, episodes and tool output behind a memory."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        _print(await arc.memory.why(item_id), as_json)


@app.command()
@command
async def correct(
    memory_id: Id,
    text: Fact,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Replace a memory. The old one stays in history."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        _show(await arc.memory.correct(memory_id, text), as_json)


@app.command()
@command
async def restore(
    memory_id: Annotated[str, Argument(metavar="ID", help="An id from `list --history`.")],
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Bring back a superseded or retired memory."""
    async with options.open_arc(workspace=workspace, store=store, scope=scope) as arc:
        _show(await arc.memory.restore(memory_id), as_json)


@app.command()
@command
async def forget(
    target: Annotated[
        str | None, Argument(metavar="ID_OR_TEXT", help="An id, or else a literal text.")
    ] = None,
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="A text, even if it looks like an id.")
    ] = None,
    everything: Annotated[
        bool, Option("--everything", help="The whole scope, with its tasks and sessions.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> ExitCode | None:
    """Erase an item, a text or a scope, for good."""
    from arc._cli import questions

    async with _without_consolidating(workspace=workspace, store=store, scope=scope) as arc:
        if not (yes or dry_run):
            note(
                str(await arc.memory.forget(target, text=text, everything=everything, dry_run=True))
            )
            if not (sys.stdin and sys.stdin.isatty()):
                raise ConfigError("Nothing was forgotten: with no terminal to ask on, pass --yes.")
            if not await questions.confirm("Forget this? It cannot be undone."):
                note("Nothing was forgotten.")
                return ExitCode.FAILED
        receipt = await arc.memory.forget(target, text=text, everything=everything, dry_run=dry_run)
        _print(receipt, as_json)
    return None


@command
async def consolidate(
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> ExitCode | None:
    """Run pending consolidation, and try failed jobs again."""
    async with _without_consolidating(workspace=workspace, store=store, scope=scope) as arc:
        report = await arc.memory.consolidate(retry_failed=True)
        counts = {name: n for name, n in report if isinstance(n, int)}
        _print(report if as_json else _listed(counts), as_json)
        for error in report.errors:
            note(f"Error: {error}")
    return ExitCode.FAILED if report.errors else None


@command
async def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="What `arc export` printed; - for stdin.")],
    workspace: options.Workspace = None,
    store: options.Store = None,
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Add an export's records to a scope."""
    data = _read_json(file)
    async with _without_consolidating(workspace=workspace, store=store, scope=scope) as arc:
        report = await arc.import_(data, scope)
        summary = f"Imported: {_listed(report.imported)}\nSkipped: {_listed(report.skipped)}"
        _print(report if as_json else summary, as_json)


@asynccontextmanager
async def _without_consolidating(**settings: Any) -> AsyncIterator["Arc"]:
    """Entering an Arc starts its pending jobs, which would race with these commands."""
    arc = options.open_arc(**settings)
    try:
        yield arc
    finally:
        await arc.close()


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


def _described(memory: "LongTermMemory") -> str:
    from arc._cli.formats import label, local_time

    facts = [memory.id, memory.category, local_time(memory.valid_from), f"support {memory.support}"]
    if not memory.active:
        facts.append(f"superseded by {memory.superseded_by}" if memory.superseded_by else "retired")
    return f"{'  '.join(label(fact, 200) for fact in facts)}\n  {label(memory.content, 4_000)}"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items()) or "nothing"


def _show(memory: "LongTermMemory", as_json: bool) -> None:
    _print(memory if as_json else _described(memory), as_json)


def _print(result: object, as_json: bool) -> None:
    if as_json:
        emit_json(result)
    else:
        emit(str(result))
