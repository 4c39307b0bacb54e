"""A request as a script sees it."""

from collections.abc import Mapping
from functools import cached_property

from arc.testing._blocks import Json, blocks_of, text_of

NOTICE = "<arc-notice>"


class Request:
    """One valid call to the Messages API.

    `prompt` is the latest user text that ends its message and is not one of Arc's notices.
    `step` counts the assistant messages since. `usage` is empty until a response begins.
    """

    def __init__(self, body: Json, headers: Mapping[str, str] | None = None) -> None:
        self.body = body
        self.headers: Mapping[str, str] = headers or {}
        self.model: str = body["model"]
        self.messages: list[Json] = body["messages"]
        self.prompt, self.step = _prompt_and_step(self.messages)
        self.usage: Json = {}

    def __repr__(self) -> str:
        return f"Request(model={self.model!r}, prompt={self.prompt[:80]!r}, step={self.step})"

    @property
    def system(self) -> str:
        return text_of(self.body.get("system"))

    @property
    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools") or ()]

    @property
    def is_orchestrator(self) -> bool:
        return "Thread" in self.tools

    @property
    def results(self) -> list[str]:
        """The text of each tool result in the last user turn."""
        return [text_of([block]) for block in self._last_results()]

    @property
    def errors(self) -> list[str]:
        """Those of `results` that are marked as errors."""
        return [text_of([block]) for block in self._last_results() if block.get("is_error")]

    @cached_property
    def text(self) -> str:
        """The text of every message, with tool results."""
        return "\n".join(text_of(message["content"]) for message in self.messages)

    def _last_results(self) -> list[Json]:
        turn: list[Json] = []
        for message in reversed(self.messages):
            if message["role"] == "user":
                turn.append(message)
            elif turn:
                break
        return [
            block
            for message in reversed(turn)
            for block in blocks_of(message["content"])
            if block["type"] == "tool_result"
        ]


def _prompt_and_step(messages: list[Json]) -> tuple[str, int]:
    step = 0
    for message in reversed(messages):
        if message["role"] == "assistant":
            step += 1
        elif message["role"] == "user":
            last = blocks_of(message["content"])[-1]
            if last["type"] == "text" and not last["text"].startswith(NOTICE):
                return last["text"], step
    return "", step
