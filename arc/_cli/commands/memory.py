"""Commands on long-term memory: the memory group, feedback and consolidate."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import counts, emit, emit_json, emit_result, label, local_time, note
from arc._cli.task_flags import StoreFlags
from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc._core.records import LongTermMemory

app = Typer(help="Search, trace, correct and forget what Arc remembers.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID", help="An id from `search` or `list`.")]
Fact = Annotated[str, Argument(metavar="TEXT", help="A sentence that makes sense alone.")]


@app.command()
@command
async def search(
    flags: StoreFlags,
    query: Annotated[str, Argument(metavar="QUERY", help="Any text.")],
    limit: options.Limit = 10,
    kind: Annotated[
        list[str] | None, Option(metavar="K", help="Only memory, memo or episode. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Search memories, memos and episodes."""

    kinds: Any = kind or None  # `search` checks them
    async with flags.open_arc() as arc:
        hits = await arc.memory.search(query, limit, kinds)
        if as_json:
            return emit_json(hits)
        for hit in hits:
            emit(f"{label(hit.id, 200)}  {hit.kind}  {local_time(hit.created_at)}")
            emit(f"  {label(hit.text, 400)}")
        if not hits:
            note(f"Nothing in scope {arc.settings.scope!r} matches.")


@app.command()
@command
async def recall(
    flags: StoreFlags,
    prompt: Annotated[str, Argument(metavar="PROMPT", help="As you would give it to `arc run`.")],
    as_json: options.Json = False,
) -> None:
    """Show the notes that a task with this prompt would get."""
    async with flags.open_arc() as arc:
        notes = await arc.memory.recall(prompt)
        if as_json or notes:
            emit_result(notes, as_json)
        else:
            note(f"Nothing in scope {arc.settings.scope!r} would be recalled.")


@app.command("list")
@command
async def list_memories(
    flags: StoreFlags,
    limit: options.Limit = 50,
    history: Annotated[
        bool, Option("--history", help="Include superseded and retired memories.")
    ] = False,
    category: Annotated[str | None, Option(metavar="C", help="Only this category.")] = None,
    as_json: options.Json = False,
) -> None:
    """List long-term memories, newest first."""
    async with flags.open_arc() as arc:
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
async def add(flags: StoreFlags, text: Fact, as_json: options.Json = False) -> None:
    """Remember a fact."""
    async with flags.open_arc() as arc:
        _show(await arc.memory.remember(text), as_json)


@app.command()
@command
async def why(flags: StoreFlags, item_id: Id, as_json: options.Json = False) -> None:
    """Show the memos, episodes and tool output behind a memory."""
    async with flags.open_arc() as arc:
        emit_result(await arc.memory.why(item_id), as_json)


@app.command()
@command
async def correct(
    flags: StoreFlags, memory_id: Id, text: Fact, as_json: options.Json = False
) -> None:
    """Replace a memory. The old one stays in history."""
    async with flags.open_arc() as arc:
        _show(await arc.memory.correct(memory_id, text), as_json)


@app.command()
@command
async def restore(
    flags: StoreFlags,
    memory_id: Annotated[str, Argument(metavar="ID", help="An id from `list --history`.")],
    as_json: options.Json = False,
) -> None:
    """Bring back a superseded or retired memory."""
    async with flags.open_arc() as arc:
        _show(await arc.memory.restore(memory_id), as_json)


@app.command()
@command
async def forget(
    flags: StoreFlags,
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
    yes: options.SkipConfirmation = False,
    as_json: options.Json = False,
) -> ExitCode | None:
    """Erase an item, a text or a scope, for good."""
    from arc._cli.stdin import confirm, has_terminal

    async with flags.idle_arc() as arc:
        if not (yes or dry_run):
            note(
                str(await arc.memory.forget(target, text=text, everything=everything, dry_run=True))
            )
            if not has_terminal():
                raise ConfigError("Nothing was forgotten: with no terminal to ask on, pass --yes.")
            if not await confirm("Forget this? It cannot be undone."):
                note("Nothing was forgotten.")
                return ExitCode.FAILED
        receipt = await arc.memory.forget(target, text=text, everything=everything, dry_run=dry_run)
        emit_result(receipt, as_json)
    return None


@command
async def feedback(
    flags: StoreFlags,
    task_id: Annotated[str, Argument(metavar="TASK_ID", help="As listed by `arc tasks`.")],
    verdict: Annotated[str, Argument(metavar="good|bad", help="Whether it was right.")],
    reason: Annotated[str, Argument(metavar="REASON", help="It becomes a lesson.")] = "",
    as_json: options.Json = False,
) -> None:
    """Tell Arc that a task was right or wrong, and why."""
    if verdict.lower() not in ("good", "bad"):
        raise ConfigError(f"Say good or bad, not {verdict!r}.")
    async with flags.idle_arc() as arc:
        given = await arc.feedback(task_id, good=verdict.lower() == "good", reason=reason)
    lines = [f"Marked {task_id} {'right' if given.good else 'wrong'}."]
    if given.retired_ids:
        lines.append(f"No longer recalled: {', '.join(given.retired_ids)}")
    if given.revived_ids:
        lines.append(f"Current again: {', '.join(given.revived_ids)}")
    if given.lesson_id:
        lines.append(f"The reason is now the lesson {given.lesson_id}.")
    emit_result(given, as_json, "\n".join(lines))


@command
async def consolidate(flags: StoreFlags, as_json: options.Json = False) -> ExitCode | None:
    """Run pending consolidation, and try failed jobs again."""

    async with flags.idle_arc(runs_tasks=True) as arc:
        report = await arc.memory.consolidate(retry_failed=True)
        figures = {name: n for name, n in report if isinstance(n, int)}
        emit_result(report, as_json, counts(figures))
        for error in report.errors:
            note(f"Error: {error}")
    return ExitCode.FAILED if report.errors else None


def _described(memory: "LongTermMemory") -> str:

    facts = [memory.id, memory.category, local_time(memory.valid_from), f"support {memory.support}"]
    if not memory.active:
        facts.append(f"superseded by {memory.superseded_by}" if memory.superseded_by else "retired")
    return f"{'  '.join(label(fact, 200) for fact in facts)}\n  {label(memory.content, 4_000)}"


def _show(memory: "LongTermMemory", as_json: bool) -> None:
    emit_result(memory, as_json, _described(memory))
