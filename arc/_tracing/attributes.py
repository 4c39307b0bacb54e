"""Arc's facts under the names of OpenTelemetry's GenAI conventions, or else under `arc.`."""

from typing import Any

from pydantic_core import to_json

from arc._core.text import clip
from arc._core.usage import Tokens
from arc._models.names import split

Attributes = dict[str, Any]
CONTENT_CHARS = 20_000


def agent(name: str, agent_id: str) -> Attributes:
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": name,
        "gen_ai.agent.id": agent_id,
    }


def model(name: str) -> Attributes:
    provider, model_id = split(name)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": model_id}


def usage(tokens: Tokens) -> Attributes:
    """The conventions count cached tokens as input too."""
    cost = {} if tokens.cost_usd is None else {"arc.cost_usd": tokens.cost_usd}
    return {
        "gen_ai.usage.input_tokens": tokens.prompt_tokens,
        "gen_ai.usage.output_tokens": tokens.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": tokens.cache_write_tokens,
        **cost,
    }


def said(text: str) -> Attributes:
    return {"gen_ai.input.messages": _message("user", text)} if text else {}


def answered(text: str, finish_reason: str) -> Attributes:
    message = _message("assistant", text, finish_reason=finish_reason)
    return {"gen_ai.output.messages": message} if text else {}


def arguments(given: dict[str, Any]) -> Attributes:
    return {"gen_ai.tool.call.arguments": clip(to_json(given).decode(), CONTENT_CHARS)}


def _message(role: str, text: str, **more: str) -> str:
    parts = [{"type": "text", "content": clip(text, CONTENT_CHARS)}]
    return to_json([{"role": role, "parts": parts, **more}]).decode()
