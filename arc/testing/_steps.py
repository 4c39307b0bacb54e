"""What a script can answer with."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from arc.testing._blocks import Json
from arc.testing._errors import ERROR_TYPES


@dataclass(frozen=True)
class Call:
    name: str
    input: Json


Part = str | Call | Json


def call(name: str, /, **input: Any) -> Call:
    """The model calls the tool `name` with these arguments."""
    return Call(name, input)


class Reply:
    """A model's reply, made of texts, calls and raw content blocks.

    `usage` replaces the counts it names; naming `input_tokens` also zeroes the cache counts that
    it leaves out. `delay` is in seconds, on top of the server's latency.
    """

    def __init__(
        self,
        *parts: Part,
        thinking: str | None = None,
        redacted_thinking: bool = False,
        stop_reason: str | None = None,
        usage: Json | None = None,
        delay: float = 0.0,
    ) -> None:
        for part in parts:
            if not isinstance(part, str | Call | dict):
                raise TypeError(f"a reply is made of strings, calls and block dicts, not {part!r}")
        self.parts = parts
        self.thinking = thinking
        self.redacted_thinking = redacted_thinking
        self.stop_reason = stop_reason
        self.usage = usage or {}
        self.delay = delay


@dataclass(frozen=True)
class Fault:
    """A way for a request to fail. `after` is the text that is streamed before it does."""

    kind: Literal["status", "stream_error", "drop", "truncate", "empty", "stall"]
    code: int = 200
    type: str = ""
    message: str = ""
    error_code: str | None = None
    retry_after: float | None = None
    after: str = ""

    @classmethod
    def status(
        cls,
        code: int,
        message: str | None = None,
        type: str | None = None,
        error_code: str | None = None,
        retry_after: float | None = None,
    ) -> Self:
        """An HTTP error, of the type that the API gives that status unless told otherwise."""
        type = type or ERROR_TYPES.get(code) or ERROR_TYPES[500 if code >= 500 else 400]
        return cls("status", code, type, message or f"Scripted {type}", error_code, retry_after)

    @classmethod
    def stream_error(cls, type: str = "overloaded_error", after: str = "partial text") -> Self:
        """An error event in a stream that began with status 200."""
        code = next((code for code, known in ERROR_TYPES.items() if known == type), 500)
        return cls("stream_error", code, type, f"Scripted {type}", after=after)

    @classmethod
    def drop(cls, after: str = "partial text") -> Self:
        """The connection closes in the middle of the response."""
        return cls("drop", after=after)

    @classmethod
    def truncate(cls, after: str = "partial text") -> Self:
        """The response ends cleanly, but without a stop reason."""
        return cls("truncate", after=after)

    @classmethod
    def empty(cls) -> Self:
        """Status 200 with no body."""
        return cls("empty")

    @classmethod
    def stall(cls) -> Self:
        """No answer, until the client or the server closes."""
        return cls("stall")
