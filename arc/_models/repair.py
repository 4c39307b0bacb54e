"""Turns whatever a model wrote into content that the API will take back."""

import contextlib
import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from arc._core.models import THINKING, Block, Message
from arc._core.text import new_id, well_formed

CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu"}


def repaired(
    content: list[Block], stop_reason: str, history: Sequence[Message]
) -> tuple[list[Block], str]:
    """The content that is safe to append to `history`, and the stop reason that fits it."""
    if stop_reason == "model_context_window_exceeded":
        stop_reason = "max_tokens"
    # A call that was cut off can look complete.
    blocks = [b for b in content if b["type"] != "tool_use" or stop_reason == "tool_use"]
    blocks = [_cleaned(b) for b in blocks if b["type"] not in THINKING or _is_intact(b)]
    blocks = _with_paired_server_tools(blocks, history, paused=stop_reason == "pause_turn")
    blocks = _without_blank_text(blocks)
    _make_ids_unique(blocks, history)
    blocks = _without_loose_thinking(blocks, content)
    if stop_reason == "tool_use" and not any(b["type"] == "tool_use" for b in blocks):
        stop_reason = "end_turn"
    # Only the reply that was paused can be sent back to carry on; anything else is a prefill.
    carries_on = any(b["type"] == "server_tool_use" for b in blocks) or (
        blocks and blocks == content
    )
    if stop_reason == "pause_turn" and not carries_on:
        stop_reason = "end_turn"
    return blocks, stop_reason


def plain_json(value: Any) -> Any:
    """A copy without lone surrogates. Raises ValueError or TypeError if it cannot be JSON."""
    try:
        return from_json(well_formed(_STRICT.encode(value)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_server_result(block: Block) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def _is_intact(thinking: Block) -> bool:
    """Signed thinking cannot be mended: any change breaks the signature."""
    text = thinking.get("thinking", "")
    signed = thinking.get("signature") or thinking.get("data")
    return bool(signed) and isinstance(text, str) and well_formed(text) == text


def _without_loose_thinking(blocks: list[Block], written: list[Block]) -> list[Block]:
    """Thinking is signed over what precedes it, so none may follow a repair. Nor may it be last."""
    kept, unchanged = [], True
    for block, original in zip(blocks, written, strict=False):
        unchanged = unchanged and block == _without_nulls(original)
        if unchanged or block["type"] not in THINKING:
            kept.append(block)
    while kept and kept[-1]["type"] in THINKING:
        kept.pop()
    return kept


def _without_nulls(block: Block) -> Block:
    # Nulls further in stay: they mean something in tool input, and citations require some.
    return {name: value for name, value in block.items() if value is not None}


def _cleaned(block: Block) -> Block:
    fields = _without_nulls(block)
    if fields.keys() == {"type", "text"} and isinstance(fields["text"], str):
        return {**fields, "text": well_formed(fields["text"])}
    if block["type"] not in _ID_PREFIXES:
        return dict(plain_json(fields))
    call: Block = {**fields, "name": fields.get("name") or "unnamed"}
    if isinstance(call.get("input"), dict):
        with contextlib.suppress(ValueError):
            return dict(plain_json(call))
    return dict(plain_json({**call, "input": {}}))


def _with_paired_server_tools(
    blocks: list[Block], history: Sequence[Message], *, paused: bool
) -> list[Block]:
    # A reply that carries on from a pause holds results for calls made before it.
    earlier = list(takewhile(lambda message: message.role == "assistant", reversed(history)))
    before = [block for message in reversed(earlier) for block in message.content]
    waiting: dict[Any, int] = {}
    unpaired: set[int] = set()
    for position, block in enumerate([*before, *blocks], -len(before)):
        if block["type"] == "server_tool_use":
            if waiting.setdefault(block.get("id"), position) != position:
                unpaired.add(position)
        elif is_server_result(block) and waiting.pop(block.get("tool_use_id"), None) is None:
            unpaired.add(position)
    if not paused:
        unpaired.update(waiting.values())
    return [block for position, block in enumerate(blocks) if position not in unpaired]


def _without_blank_text(blocks: list[Block]) -> list[Block]:
    kept: list[Block] = []
    gap = ""
    for block in blocks:
        if block["type"] != "text":
            kept.append(block)
        elif block.get("text", "").strip():
            kept.append({**block, "text": gap + block["text"]})
        elif kept and kept[-1]["type"] == "text":
            # The blank between two cited passages is all that keeps their words apart.
            gap += block.get("text", "")
            continue
        gap = ""
    return kept


def _make_ids_unique(blocks: list[Block], history: Sequence[Message]) -> None:
    if not any(block["type"] in _ID_PREFIXES for block in blocks):
        return
    taken = {
        block["id"]
        for message in history
        if message.role == "assistant"
        for block in message.content
        if "id" in block
    }
    server_ids: dict[Any, str] = {}
    for block in blocks:
        if prefix := _ID_PREFIXES.get(block["type"]):
            given = block.get("id")
            if not isinstance(given, str) or not CALL_ID.fullmatch(given) or given in taken:
                block["id"] = new_id(prefix)
            taken.add(block["id"])
            if block["type"] == "server_tool_use":
                server_ids[given] = block["id"]
        elif is_server_result(block) and block.get("tool_use_id") in server_ids:
            block["tool_use_id"] = server_ids[block.get("tool_use_id")]
