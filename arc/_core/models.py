"""What the rest of Arc asks of a model. Content blocks have the Messages API's shape."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

from pydantic_core import to_json

from arc._core.errors import Suspended
from arc._core.usage import Charge, Quote, Reservation, Tokens

Block = dict[str, Any]
THINKING = ("thinking", "redacted_thinking")
FALLING_BACK_TO = " or "  # joins several models into one name
MAX_IMAGES = 30  # in one request; older ones leave the conversation
IMAGE_TOKENS = 5_400  # at most, since the API scales a larger image down


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def notice_block(text: str) -> Block:
    """Arc's own voice, as the prompts describe it."""
    return text_block(f"<arc-notice>{text}</arc-notice>")


def section(tag: str, body: str) -> list[Block]:
    """A tagged block, or none if it would be empty.

    The body cannot close the tag, nor open one that a model would obey.
    """
    if not body.strip():
        return []
    body = re.sub(rf"<(?=/?(?:{tag}|arc-notice|instruction_files)\b)", "&lt;", body)
    return [text_block(f"<{tag}>\n{body}\n</{tag}>")]


def as_plain_text(role: str, blocks: Sequence[Block]) -> Iterator[str]:
    """A message's text, calls and results, each labelled, for another model to read."""
    for block in blocks:
        if block["type"] == "text":
            yield f"[{role}] {block['text']}"
        elif block["type"] == "tool_use":
            yield f"[call] {block['name']} {to_json(block['input']).decode()}"
        elif block["type"] == "tool_result":
            label = "error" if block.get("is_error") else "result"
            yield f"[{label}] {text_of(block.get('content', ''))}"


def text_of(content: str | Sequence[Block]) -> str:
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in content if block["type"] == "text")


@dataclass(frozen=True)
class Message:
    """Never changed once made, so it is encoded once however often it is sent."""

    role: Literal["user", "assistant"]
    content: list[Block]

    def as_dict(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content}

    @cached_property
    def encoded(self) -> bytes:
        return to_json(self.as_dict())


@dataclass(frozen=True)
class ModelChoice:
    tier: str  # the model id again, when it was named by id
    model: str


@dataclass(frozen=True)
class ModelRequest:
    model: str  # a tier or a model id
    system: str
    messages: Sequence[Message]
    max_tokens: int
    tools: Sequence[dict[str, Any]] = ()
    output_schema: dict[str, Any] | None = None
    counted: tuple[int, int] = (0, 0)  # the API has counted so many tokens in so many messages
    shared_blocks: int = 0  # so many blocks of the first message are the same for its siblings
    on_begin: Callable[[], None] | None = None  # called once the cache has been written
    cache: bool = True  # off for a request whose prefix will not be sent again
    effort: str | None = None  # of reasoning; the gateway sets it for the model that it asks
    optional: bool = False  # the task can go on without a reply, so an outage must not pause it


@dataclass(frozen=True)
class ModelReply:
    """`content` is safe to append to the history, and may be empty.

    It holds tool calls only when `stop_reason` is "tool_use", and nothing when it is "refusal".
    """

    content: list[Block]
    stop_reason: str
    model: str
    usage: Tokens
    context_tokens: int = 0  # the prompt, cached or not, and this reply
    refusal: str | None = None  # the category, when the model refused


class Meter(Protocol):
    """The bill that a request goes on."""

    @property
    def payer(self) -> str: ...

    def charge(self, charge: Charge) -> None: ...


class CachedPrompt(Protocol):
    """A prompt that the provider will drop from its cache, unless it is refreshed."""

    @property
    def due(self) -> float:
        """When to refresh it next, by `time.monotonic`."""

    async def refresh(self) -> bool:
        """Returns whether to do so again. The cost goes on the bill that the prompt was on."""


class Monitor(Protocol):
    """The conversation that waits for a request. Only a request that has one can pause a task."""

    def answered_models(self) -> list[str]:
        """Those that have replied to this task, in any process."""

    def attempt(self) -> AbstractContextManager[Callable[[], None]]:
        """Surrounds one attempt, and gives a function to call when its reply begins."""

    def retrying(self, model: str, error: str, attempts: int, wait: float) -> None:
        """So many attempts have failed, and `model` will be asked in `wait` seconds."""

    def cached(self, prompt: CachedPrompt) -> None:
        """The prompt of a reply that calls tools is in the cache."""


class TaskMeter(Meter, Protocol):
    """A task's bill, which may have a budget."""

    @property
    def monitor(self) -> Monitor | None: ...

    @property
    def has_budget(self) -> bool: ...

    async def reserve(self, quote: Quote) -> Reservation:
        """Waits while others hold the room, and raises Suspended if there is none to wait for."""

    async def cut_short(self) -> Suspended:
        """The pause for a reply that needed more tokens than the budget left it."""

    def waiting(self) -> AbstractContextManager[None]:
        """Surrounds the wait for a turn to send. Raises Suspended if the task stopped meanwhile."""


# Receives text as it streams. The flag says to drop what an earlier attempt had streamed.
TextListener = Callable[[str, bool], None]


class Models(Protocol):
    def resolve(self, name: str) -> ModelChoice:
        """Raises ConfigError, listing the tiers, for a name that is no tier or model id."""

    def context_limit(self, name: str) -> int:
        """The largest prompt, in tokens, that fits the model and stays below any price step."""

    def max_output(self, name: str) -> int:
        """The longest reply, in tokens, that the settings and the model allow."""

    def can_search(self, name: str) -> bool:
        """Whether the model's provider runs web searches for it."""

    def check_prices(self, *names: str) -> None:
        """Raises ConfigError if one of these models, or of any tier's, has no known price."""

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        """Retries what may pass. Raises ModelError, or Suspended for an outage or for money."""
