"""Commands that start and continue tasks: run, resume, chat and answer."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.output import emit, emit_json, local_time, note
from arc._cli.task_flags import StoreFlags, TaskFlags, how_to_continue
from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc import Arc


@command
async def run(
    flags: TaskFlags,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="What to do, or - to read stdin.")
    ] = None,
    flow: Annotated[
        Path | None, Option(metavar="FILE", help="Take the steps of this flow.")
    ] = None,
    region: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT|@FILE", help="Fill a region of the flow.")
    ] = None,
    direct: Annotated[
        bool, Option("--direct", help="Give the task to one thread, with no orchestrator.")
    ] = False,
    meta: options.Meta = None,
    replay: options.Replay = None,
    session: options.Session = None,
    task: options.TaskId = None,
    as_json: options.Json = False,
    events: options.Events = False,
) -> ExitCode:
    """Run a task and print its answer."""
    from arc._cli.running import run_task
    from arc._cli.stdin import whole_stdin

    if prompt is None and flow is None and replay is None:
        raise ConfigError("Give a PROMPT, --flow FILE or --replay FILE.")
    if direct and (flags.max_turns or flags.max_threads):
        raise ConfigError("--direct has no orchestrator, so no --max-turns or --max-threads.")
    if direct and flags.model and flags.thread_model:
        raise ConfigError("--direct has one model. Give --model or --thread-model, not both.")
    if prompt == "-":
        prompt = whole_stdin()
    return await run_task(
        flags,
        prompt,
        task_id=task,
        session_id=session,
        as_json=as_json,
        events=events,
        replay=replay,
        flow=flow,
        direct=direct,
        regions=_parse_regions(region),
        metadata=options.parse_pairs("--meta", meta),
    )


@command
async def resume(
    flags: TaskFlags,
    task: Annotated[str, Argument(metavar="TASK_ID", help="As listed by `arc tasks`.")],
    as_json: options.Json = False,
    events: options.Events = False,
) -> ExitCode:
    """Continue a task that paused or was killed, repeating nothing."""
    from arc._cli.running import run_task

    return await run_task(flags, None, task_id=task, as_json=as_json, events=events)


@command
async def chat(flags: TaskFlags, session: options.Session = None) -> ExitCode:
    """Hold a conversation, one task for each line."""
    from arc._cli.chat import Chat
    from arc._cli.display import Display
    from arc._cli.running import interactive_arc

    display = Display()
    async with interactive_arc(flags, display) as arc:
        if arc.settings.record or arc.settings.replay:
            raise ConfigError("A recording holds one task. Use `arc run --session ID` for each.")
        return await Chat(arc, flags, display, session).run()


def _parse_regions(given: list[str] | None) -> dict[str, str] | None:
    """Parse --region. `@FILE` stands for the file's text, and `@@` for a leading @."""
    return {
        name: _region_text(value)
        for name, value in (options.parse_pairs("--region", given) or {}).items()
    } or None


def _region_text(value: str) -> str:
    if not value.startswith("@") or value.startswith("@@"):
        return value.removeprefix("@")
    try:
        return Path(value[1:]).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"Cannot read {value[1:]} for --region: save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {value[1:]} for --region: {error.strerror}.") from None


@command
async def answer(
    flags: StoreFlags,
    request_id: Annotated[
        str | None, Argument(metavar="REQUEST_ID", help="Leave out to list what waits.")
    ] = None,
    text: Annotated[
        str | None, Argument(metavar="TEXT", help="An option, its number, or your own words.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the questions and approvals that wait, or answer one."""
    async with flags.open_arc() as arc:
        if request_id is None:
            await _list_questions(arc, flags, as_json)
        elif text is None:
            waiting = [question.id for question in await arc.pending()]
            if request_id in waiting:
                example = flags.command_line("answer", request_id, "TEXT")
                raise ConfigError(f"Give the answer too: {example}")
            which = waiting[0] if len(waiting) == 1 else "REQUEST_ID"
            example = flags.command_line("answer", which, request_id)
            raise ConfigError(f"Give the id of a waiting question first: {example}")
        else:
            await _answer_question(arc, flags, request_id, text, as_json)


async def _list_questions(arc: "Arc", flags: StoreFlags, as_json: bool) -> None:
    from arc._cli.stdin import layout

    waiting = await arc.pending()
    if as_json:
        emit_json(waiting)
        return
    for question in waiting:
        heading = f"{question.id}  {question.kind}  {question.task_id}"
        asked = layout(question.question, question.options)
        emit(f"{heading}  {local_time(question.created_at)}{asked}\n")
    if waiting:
        note(f"Answer with: {flags.command_line('answer', 'REQUEST_ID', 'TEXT')}")
    else:
        note(f"Nothing waits for an answer in scope {arc.settings.scope!r}.")
    if any(question.kind == "approval" for question in waiting):
        note("An approval takes yes, no or always; a batch also takes one, for one at a time.")


async def _answer_question(
    arc: "Arc", flags: StoreFlags, request_id: str, text: str, as_json: bool
) -> None:
    from arc._cli.stdin import interpret

    offered = next((q.options for q in await arc.pending() if q.id == request_id), [])
    question = await arc.answer(request_id, interpret(text, offered) or text)
    if as_json:
        emit_json(question)
    note(f"Answered: {question.answer}")
    task = await arc.task(question.task_id)
    if task.status == "paused":
        note(await how_to_continue(arc, TaskFlags(**vars(flags)), task.id))
    elif task.status == "running":
        note(f"The task {task.id} is running, and goes on by itself.")
