"""How every command runs and ends: the event loop, signals, errors and exit codes."""

import errno
import functools
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from enum import IntEnum
from typing import Any, TextIO

import typer

from arc._cli.output import discard, note

_GRACE_SECONDS = 1.5
_SHOW_CURSOR = b"\x1b[?25h\n"


class ExitCode(IntEnum):
    """How a command ended, for the shell."""

    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141

    @classmethod
    def of(cls, status: str) -> "ExitCode":
        return {"completed": cls.COMPLETED, "paused": cls.PAUSED}.get(status, cls.FAILED)


Work = Coroutine[Any, Any, ExitCode | None]


def command(function: Callable[..., Work]) -> Callable[..., None]:
    """Turn an async function into a typer command. Returning None means success.

    A parameter that is a dataclass stands for a flag for each field that can have a value.
    """
    own = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    parameters = [p for p in own if p.name not in groups]
    parameters += [p for group in groups.values() for p in _flags_of(group)]

    @functools.wraps(function)
    def execute(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{flag.name: given.pop(flag.name) for flag in _flags_of(group)})
        raise typer.Exit(int(_exit_code_of(function(**given))))

    execute.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    execute.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return execute


def _flags_of(group: Any) -> list[inspect.Parameter]:
    kind = inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter(each.name, kind, default=each.default, annotation=each.type)
        for each in fields(group)
        if each.type is not None
    ]


def _exit_code_of(work: Work) -> ExitCode:
    """Run a command on a new event loop, and turn its errors and signals into an exit code."""
    import asyncio

    from arc._core.errors import ArcError, ConfigError, NotFoundError

    try:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            # Python runs a signal's handler only once this thread wakes. With any handler of the
            # loop's own in place, every signal wakes it, whichever thread it reaches and when.
            loop.add_signal_handler(signal.SIGCONT, lambda: None)
            task = loop.create_task(work)
            with _on_interrupt(lambda: loop.call_soon_threadsafe(task.cancel)):
                return loop.run_until_complete(task) or ExitCode.COMPLETED
    except asyncio.CancelledError:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        discard(sys.stdout)
        return ExitCode.PIPE_CLOSED
    except (ArcError, OSError) as error:
        note(f"Error: {error}")
        return ExitCode.USAGE if isinstance(error, ConfigError | NotFoundError) else ExitCode.FAILED


def handle_stop_signals(handler: Callable[[], object]) -> dict[signal.Signals, Any]:
    """Call `handler` at Ctrl-C, SIGTERM and SIGHUP. Returns the handlers that it replaces."""

    def handle(*_: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            _discard_if_hung_up(stream)
        handler()

    kinds = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` leaves it
        kinds.append(signal.SIGHUP)
    return {kind: signal.signal(kind, handle) for kind in kinds}


def _discard_if_hung_up(stream: TextIO) -> None:
    """Redirect a closed terminal to nothing, or failing writes would cut the clean-up short."""
    try:
        os.write(stream.fileno(), b"")
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EIO:
            discard(stream)


@contextmanager
def _on_interrupt(cancel: Callable[[], object]) -> Iterator[None]:
    """Cancel at a signal to stop, and end the process if it lingers."""
    deadline = threading.Timer(_GRACE_SECONDS, _exit_now)
    deadline.daemon = True
    interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        # Launchers such as `uv run` can repeat a signal, which must not cut the clean-up short.
        if not interrupted:
            interrupted = True
            deadline.start()
            cancel()

    earlier = handle_stop_signals(interrupt)
    try:
        yield
    finally:
        if not interrupted:
            for kind, handler in earlier.items():
                signal.signal(kind, handler)


def _exit_now() -> None:
    """Leave without clean-up. The journal and pending consolidation are already in the store."""
    with suppress(OSError):
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    os._exit(ExitCode.INTERRUPTED)
