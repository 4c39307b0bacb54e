"""A request in the shape of chat completions."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from arc._core.errors import ModelError
from arc._core.models import Block, Message, ModelRequest, text_block, text_of

Json = dict[str, Any]
_LONGEST_CALL_ID = 40


def chat_body(request: ModelRequest, model: str, limit_field: str) -> Json:
    messages = [{"role": "system", "content": request.system}] if request.system.strip() else []
    for message in request.messages:
        messages += _from_user(message) if message.role == "user" else _from_assistant(message)
    body: Json = {"model": model, "messages": messages, limit_field: request.max_tokens}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        body["tools"] = [_function(tool, model) for tool in request.tools]
    if (schema := request.output_schema) is not None:
        described = {"name": "answer", "schema": schema, "strict": _can_be_strict(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.effort:
        body["reasoning_effort"] = request.effort
    return body


def _function(tool: Json, model: str) -> Json:
    if "input_schema" not in tool:
        raise ModelError(f"{model} cannot use {tool['name']}, which only Anthropic's API runs.")
    function = {"name": tool["name"], "description": tool.get("description", "")}
    # Some servers refuse an object schema that lists no properties.
    parameters = {"properties": {}, **tool["input_schema"]}
    return {"type": "function", "function": {**function, "parameters": parameters}}


def _can_be_strict(schema: Any) -> bool:
    """Strict mode refuses an object that is open or has an optional field."""
    if isinstance(schema, list):
        return all(map(_can_be_strict, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        optional = schema.get("properties", {}).keys() - set(schema.get("required", ()))
        if optional or schema.get("additionalProperties") is not False:
            return False
    return all(map(_can_be_strict, schema.values()))


def _from_assistant(message: Message) -> list[Json]:
    """Thinking and server tools are left out: only the provider that wrote them can read them."""
    calls = [
        {
            "id": _call_id(block["id"]),
            "type": "function",
            "function": {
                "name": block["name"],
                "arguments": json.dumps(block["input"], ensure_ascii=False),
            },
        }
        for block in message.content
        if block["type"] == "tool_use"
    ]
    reply = {"role": "assistant", "content": text_of(message.content) or None}
    return [{**reply, "tool_calls": calls}] if calls else [reply] if reply["content"] else []


def _from_user(message: Message) -> Iterator[Json]:
    """A tool message holds only text, so a result's images follow in a user message."""
    parts: list[Json] = []
    for block in message.content:
        if block["type"] != "tool_result":
            parts += _parts(block)
            continue
        content, call_id = block.get("content", ""), _call_id(block["tool_use_id"])
        blocks = [text_block(content)] if isinstance(content, str) else content
        inner = [part for each in blocks for part in _parts(each)]
        text = "\n".join(part["text"] for part in inner if part["type"] == "text")
        if attached := [part for part in inner if part["type"] != "text"]:
            text = f"{text}\n(The attachment follows.)".lstrip()
            parts += [text_block(f"Attached to the result of {call_id}:"), *attached]
        text = f"Error: {text}" if block.get("is_error") else text or "(no output)"
        yield {"role": "tool", "tool_call_id": call_id, "content": text}
    if parts:
        is_plain = len(parts) == 1 and parts[0]["type"] == "text"
        yield {"role": "user", "content": parts[0]["text"] if is_plain else parts}


def _parts(block: Block) -> list[Json]:
    match block:
        case {"type": "text", "text": text} | {"source": {"type": "text", "data": text}}:
            return [text_block(text)]
        case {"type": "image", "source": {"type": "base64" | "url"} as source}:
            return [{"type": "image_url", "image_url": {"url": _url(source)}}]
        case {"type": "document", "source": {"type": "base64"} as source}:
            file = {"filename": "document.pdf", "file_data": _url(source)}
            return [{"type": "file", "file": file}]
        case {"type": "search_result"}:
            return [
                text_block(f"{block['title']} ({block['source']})\n{text_of(block['content'])}")
            ]
        case {"source": {"type": "content", "content": content}}:
            inner = [text_block(content)] if isinstance(content, str) else content
            return [part for each in inner for part in _parts(each)]
    return [text_block(f"(A block of type {block['type']} that this model cannot be sent.)")]


def _url(source: Json) -> str:
    return source.get("url") or f"data:{source['media_type']};base64,{source['data']}"


def _call_id(given: str) -> str:
    if len(given) <= _LONGEST_CALL_ID:
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:_LONGEST_CALL_ID]
