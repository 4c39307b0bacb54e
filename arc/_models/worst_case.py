"""The most that a request can cost."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from arc._core.models import IMAGE_TOKENS, Block, Message, ModelChoice, ModelRequest
from arc._core.usage import Price, Quote, Tokens
from arc._models.prices import USD_PER_SEARCH, cost_of

_OVERHEAD_TOKENS = 1_000  # what the API adds, such as its instructions on tool use
_SEARCH_RESULT_TOKENS = 25_000
_SEARCHES_WITHOUT_MAX_USES = 10
_PROMPT_KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens")


def quote_for(request: ModelRequest, choice: ModelChoice, price: Price, window: int) -> Quote:
    prompt = min(_most_prompt_tokens(request, window), window)
    searches = sum(
        tool.get("max_uses", _SEARCHES_WITHOUT_MAX_USES)
        for tool in request.tools
        if tool.get("type", "").startswith("web_search")
    )
    # After each search the model reads everything again, with the results and its own words.
    prompt += sum(
        prompt + request.max_tokens + done * _SEARCH_RESULT_TOKENS
        for done in range(1, searches + 1)
    )
    steps = list(_steps_within(price, prompt))
    input_usd = max(
        cost_of(Tokens.model_validate({kind: prompt}), step)
        for step in steps
        for kind in _PROMPT_KINDS
    )
    return Quote(
        model=choice.model,
        tier=choice.tier,
        fixed_usd=input_usd + searches * USD_PER_SEARCH,
        usd_per_token=max(step.output for step in steps) / 1e6,
        max_tokens=request.max_tokens,
    )


def _steps_within(price: Price, prompt: int) -> Iterator[Price]:
    """Each price that a prompt of up to this size could be charged at."""
    yield price.model_copy(update={"above_step": None})
    if price.above_step and price.step_tokens and prompt > price.step_tokens:
        yield from _steps_within(price.above_step, prompt)


def _most_prompt_tokens(request: ModelRequest, window: int) -> int:
    """No token is shorter than a byte."""
    tokens, counted = request.counted
    if not counted:
        head = [request.system, list(request.tools), request.output_schema]
        tokens = len(to_json(head))
    rest = sum(_most_tokens_in(message, window) for message in request.messages[counted:])
    return tokens + rest + _OVERHEAD_TOKENS


def _most_tokens_in(message: Message, window: int) -> int:
    tokens = len(message.encoded)
    for block in _nested(message.content):
        if block["type"] == "image":
            tokens += IMAGE_TOKENS - len(block["source"].get("data", ""))
        elif block["type"] == "document" and block["source"]["type"] not in ("text", "content"):
            return window  # a PDF's size says nothing of its pages
    return tokens


def _nested(blocks: Sequence[Any]) -> Iterator[Block]:
    for block in blocks:
        yield block
        holder = block["source"] if block["type"] == "document" else block
        if isinstance(inner := holder.get("content"), list):
            yield from _nested(inner)
