"""Commands that run tasks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from arc._cli import options
from arc._cli.execution import ExitCode, command
from arc._cli.prompts import whole_stdin
from arc._cli.task_flags import TaskFlags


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
    meta: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Metadata for the run to carry.")
    ] = None,
    replay: Annotated[
        Path | None, Option(metavar="FILE", help="Run a recorded task again, with no model.")
    ] = None,
    session: options.Session = None,
    task: options.TaskId = None,
    as_json: options.Json = False,
    events: options.Events = False,
) -> ExitCode:
    """Run a task and print its answer."""
    from arc._cli.pairs import pairs, regions
    from arc._cli.running import run_task
    from arc._core.errors import ConfigError

    if prompt is None and flow is None and replay is None:
        raise ConfigError("Give a PROMPT, --flow FILE or --replay FILE.")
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
        regions=regions(region),
        metadata=pairs("--meta", meta),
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
    from arc._cli.running import attended
    from arc._core.errors import ConfigError

    display = Display()
    async with attended(flags, display) as arc:
        if arc.settings.record or arc.settings.replay:
            raise ConfigError("A recording holds one task. Use `arc run --session ID` for each.")
        return await Chat(arc, flags, display, session).run()
