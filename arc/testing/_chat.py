"""Chat completions, checked by OpenAI's rules and translated, so one script serves both APIs."""

import json
import re
from collections.abc import Iterator

from aiohttp import web

from arc.testing._blocks import Json, to_json
from arc.testing._errors import error_body, require
from arc.testing._history import check_fields
from arc.testing._steps import Failure

PATH = "/v1/chat/completions"
_FIELDS = {
    *("model", "messages", "max_tokens", "max_completion_tokens", "stream", "stream_options"),
    *("tools", "response_format", "reasoning_effort"),
}
_FIELDS_OF_ROLE = {"assistant": {"tool_calls"}, "tool": {"tool_call_id"}, "user": set[str]()}
_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_DATA_URL = re.compile(r"data:([^;]+);base64,(.+)", re.DOTALL)


def as_messages_body(chat: Json) -> Json:
    """The Messages API's checks then apply too, such as that each call has its result."""
    check_fields(chat, _FIELDS, "body")
    require(chat.get("stream"), "stream", "this server only streams chat completions")
    limit = chat.get("max_completion_tokens", chat.get("max_tokens"))
    body: Json = {"model": chat["model"], "max_tokens": limit, "stream": True, "messages": []}
    for index, message in enumerate(chat["messages"]):
        role, where = message["role"], f"messages.{index}"
        if role == "system" and index == 0:
            body["system"] = message["content"]
            continue
        require(role in _FIELDS_OF_ROLE, f"{where}.role", f"{role!r} cannot stand here")
        check_fields(message, {"role", "content", *_FIELDS_OF_ROLE[role]}, where)
        role, blocks = "user" if role == "tool" else role, _blocks(message, where)
        if body["messages"] and body["messages"][-1]["role"] == role:
            body["messages"][-1]["content"] += blocks
        else:
            body["messages"].append({"role": role, "content": blocks})
    if "tools" in chat:
        require(chat["tools"], "tools", "must not be empty")
        body["tools"] = [_tool(tool["function"]) for tool in chat["tools"]]
    if described := chat.get("response_format"):
        schema = described["json_schema"]["schema"]
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return body


def _tool(function: Json) -> Json:
    check_fields(function, {"name", "description", "parameters", "strict"}, "function")
    return {("input_schema" if k == "parameters" else k): v for k, v in function.items()}


def _blocks(message: Json, where: str) -> list[Json]:
    content = message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [_block(part, message["role"], where) for part in parts]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    for call in message.get("tool_calls", ()):
        require(len(call["id"]) <= 40, where, "a call's id has at most 40 characters")
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _block(part: Json, role: str, where: str) -> Json:
    kind = part["type"]
    require(kind in ("text", "image_url", "file"), where, f"{kind!r} is no type of content")
    require(kind == "text" or role == "user", where, f"only a user message can hold {kind}")
    check_fields(part, {"type", kind}, where)
    if kind == "text":
        return part
    url = part[kind]["file_data" if kind == "file" else "url"]
    data = _DATA_URL.fullmatch(url)
    inline = data and {"type": "base64", "media_type": data[1], "data": data[2]}
    source = inline or {"type": "url", "url": url}
    return {"type": "document" if kind == "file" else "image", "source": source}


def streamed_response(message: Json, fault: Failure | None) -> web.Response:
    choices: list[Json] = [{"delta": delta, "finish_reason": None} for delta in _deltas(message)]
    if not fault:
        reason = _FINISH_REASONS.get(message["stop_reason"], "stop")
        choices.append({"delta": {}, "finish_reason": reason})
    head = {"id": message["id"], "object": "chat.completion.chunk", "model": message["model"]}
    lines = [to_json({**head, "choices": [{"index": 0, **choice}]}) for choice in choices]
    if not fault:
        lines += [to_json({**head, "choices": [], "usage": _usage(message["usage"])}), "[DONE]"]
    elif fault.kind == "stream_error":
        lines.append(to_json(error_body(fault.type, fault.message)))
    text = "".join(f"data: {line}\n\n" for line in lines)
    return web.Response(text=text, content_type="text/event-stream")


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    index = 0
    for block in message["content"]:
        if block["type"] == "text":
            yield from ({"content": half} for half in _halves(block["text"]))
        elif block["type"] == "thinking":
            yield {"reasoning_content": block["thinking"]}
        elif block["type"] == "tool_use":
            named = {"id": block["id"], "type": "function", "function": {"name": block["name"]}}
            pieces = [{"function": {"arguments": h}} for h in _halves(to_json(block["input"]))]
            yield from ({"tool_calls": [{"index": index, **piece}]} for piece in (named, *pieces))
            index += 1


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def _usage(usage: Json) -> Json:
    cached = usage["cache_read_input_tokens"] or 0
    prompt = usage["input_tokens"] + cached + (usage["cache_creation_input_tokens"] or 0)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage["output_tokens"],
        "total_tokens": prompt + usage["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": cached},
    }
