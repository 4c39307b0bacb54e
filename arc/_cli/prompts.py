"""Reading what the user wants done, from a pipe or a terminal."""

import sys
from collections.abc import AsyncGenerator

from arc._core.errors import ConfigError

_MAX_BYTES = 8_000_000


class _ClearedError(Exception):
    """Ctrl-C at the prompt."""


def whole_stdin() -> str:
    return _decoded(sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b"")


async def piped_lines() -> AsyncGenerator[str]:
    import asyncio

    while sys.stdin and (
        line := await asyncio.to_thread(sys.stdin.buffer.readline, _MAX_BYTES + 1)
    ):
        yield _decoded(line)


async def typed_lines() -> AsyncGenerator[str]:
    """Lines with editing and history, until Ctrl-D. Text that is pasted stays one message."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    screen = create_output(sys.stdout if sys.stdout.isatty() else sys.stderr)
    editor = PromptSession[str]("arc> ", output=screen, interrupt_exception=_ClearedError)
    while True:
        try:
            yield (await editor.prompt_async(handle_sigint=False)).strip()
        except _ClearedError:
            continue
        except EOFError:
            return


def _decoded(data: bytes) -> str:
    if len(data) > _MAX_BYTES:
        raise ConfigError(
            f"The prompt on stdin is over {_MAX_BYTES:,} bytes. "
            "Put the data in a file in the workspace, and name that file in the prompt."
        )
    try:
        # Guessing the encoding garbles short texts, and a garbled prompt is still paid for.
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise ConfigError("The prompt on stdin is not UTF-8 text. Save it as UTF-8.") from None
