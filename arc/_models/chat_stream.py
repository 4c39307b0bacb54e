"""Retells the chunks of a chat completion as Messages events."""

import json
from typing import Any

from arc._models.failures import GARBLED, OverloadError, TransientError
from arc._models.provider import Fold

Json = dict[str, Any]
_TEXT = 0  # the block of the reply's text; each call has one after it
_STOP_REASONS = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}


class ChatStream:
    """Reasoning text is dropped: it is unsigned, so no provider would take it back."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._begun = self._has_text = self._refused = False
        self._calls: list[Json] = []
        self._block_at: dict[int | None, int] = {}  # by the server's index

    def add(self, chunk: Any) -> None:
        try:
            self._absorb(chunk)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise TransientError(GARBLED) from None

    def _absorb(self, chunk: Json) -> None:
        if not self._begun:
            self._begun = True
            self._fold.add({"type": "message_start", "message": {}})
        if usage := _usage(chunk.get("usage") or {}):
            self._fold.add({"type": "message_delta", "delta": {}, "usage": usage})
        for choice in (chunk.get("choices") or ())[:1]:
            delta = choice.get("delta") or {}
            self._refused = self._refused or bool(delta.get("refusal"))
            self._add_text(delta.get("content") or delta.get("refusal") or "")
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            if reason := choice.get("finish_reason"):
                self._finish(reason)

    def _add_text(self, content: str | list[Json]) -> None:
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        if content and not self._has_text:
            self._has_text = True
            self._start(_TEXT, {"type": "text", "text": ""})
        if content:
            self._extend(_TEXT, {"type": "text_delta", "text": content})

    def _add_to_call(self, piece: Json) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        block = self._block_for(piece, function)
        is_new = block is None
        if block is None:
            self._calls.append({"type": "tool_use", "id": None, "name": None, "input": {}})
            block = len(self._calls)
        self._block_at[index] = self._block_at[None] = block
        call = self._calls[block - 1]
        call["id"] = call["id"] or piece.get("id")
        call["name"] = call["name"] or function.get("name")
        if is_new or piece.get("id") or function.get("name"):  # these may come late
            self._start(block, dict(call))
        if arguments := function.get("arguments"):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            self._extend(block, {"type": "input_json_delta", "partial_json": text})

    def _block_for(self, piece: Json, function: Json) -> int | None:
        """None for a new call. Servers omit ids and indexes, or give every call index 0."""
        block = self._block_at.get(piece.get("index"))
        if block is None:
            return None
        call = self._calls[block - 1]
        if not (function.get("name") and call["name"]):
            return block
        if piece.get("id") and call["id"]:
            return block if piece["id"] == call["id"] else None
        # With no ids to go by, a name starts a call unless it only accompanies more arguments.
        arguments = function.get("arguments") or "{"
        opens = not isinstance(arguments, str) or arguments.lstrip().startswith("{")
        return None if opens else block

    def _finish(self, reason: str) -> None:
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise OverloadError("The server gave up in the middle of its reply")
        usual = "refusal" if self._refused else "tool_use" if self._calls else "end_turn"
        delta = {"stop_reason": _STOP_REASONS.get(reason, usual)}
        self._fold.add({"type": "message_delta", "delta": delta})

    def _start(self, index: int, block: Json) -> None:
        self._fold.add({"type": "content_block_start", "index": index, "content_block": block})

    def _extend(self, index: int, delta: Json) -> None:
        self._fold.add({"type": "content_block_delta", "index": index, "delta": delta})


def _usage(reported: Json) -> Json:
    """Empty unless it is a real count: some servers send zeros in place of one."""
    prompt, written = int(reported.get("prompt_tokens") or 0), reported.get("completion_tokens")
    if prompt <= 0 or written is None:
        return {}
    details = reported.get("prompt_tokens_details") or {}
    cached = min(int(details.get("cached_tokens") or 0), prompt)
    # Some count reasoning in the total alone.
    output = max(int(written), int(reported.get("total_tokens") or 0) - prompt)
    return {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    }
