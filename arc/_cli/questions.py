"""Questions and approvals, asked on the terminal that is stdin."""

import asyncio
import os
import sys
import termios

from arc._cli.output import exact

_APPROVAL = ["yes", "no", "always for this task"]
_APPROVAL_WORDS = {
    word: option for option in _APPROVAL for word in (option, option[0], option.split()[0])
}
_LONG_QUESTION_LINES = 10


async def ask(question: str, options: list[str]) -> str | None:
    """The answer, or None at the end of input."""
    # What was typed before the question appeared cannot be an answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    _write(layout(question, options))
    while True:
        _write("[y]es, [n]o, [a]lways for this task: " if options == _APPROVAL else "> ")
        line = await _read_line()
        if not line:
            return None
        if answer := interpret(line, options):
            return answer


async def confirm(question: str) -> bool:
    """False when there is no terminal to ask on."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    return (await ask(question, ["yes", "no"]) or "").lower() in ("y", "yes")


def layout(question: str, options: list[str]) -> str:
    """The whole question, with a margin so that no line of it can pass for Arc's own."""
    first, *rest = exact(question).split("\n")
    lines = [f"\n? {first}", *(f"  | {line}" for line in rest)]
    if len(rest) > _LONG_QUESTION_LINES:
        lines.append(f"  ({len(rest):,} lines; the first may have scrolled out of view)")
    if options != _APPROVAL:
        lines += (f"  {n}. {exact(' '.join(o.split()))}" for n, o in enumerate(options, 1))
    return "\n".join(lines) + "\n"


def interpret(line: str, options: list[str]) -> str | None:
    """The option that was picked, or else free text. None means ask again."""
    typed = line.strip()
    if options == _APPROVAL:
        return _APPROVAL_WORDS.get(typed.lower())
    if typed in options:
        return typed
    return {str(n): option for n, option in enumerate(options, 1)}.get(typed, typed) or None


def _write(text: str) -> None:
    if sys.stderr.isatty():
        print(text, end="", file=sys.stderr, flush=True)
        return
    # With stderr in a file, a question written there would look like a hang.
    terminal = os.open(os.ttyname(sys.stdin.fileno()), os.O_WRONLY | os.O_NOCTTY)
    with os.fdopen(terminal, "w", errors="backslashreplace") as stream:
        stream.write(text)


async def _read_line() -> str:
    """Wait on the loop, since a thread blocked in `input` could not be cancelled."""
    loop, descriptor, ready = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    line = b""
    try:
        await ready.wait()
        line = os.read(descriptor, 65_536)
    finally:
        loop.remove_reader(descriptor)
        if not line.endswith(b"\n"):
            _write("\n")
    return line.decode(sys.stdin.encoding, errors="replace")
