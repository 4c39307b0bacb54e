"""Refuses a list of messages wherever the Messages API would."""

import re
from dataclasses import dataclass

from arc.testing._blocks import THINKING, Json, blocks_of
from arc.testing._errors import Rejection, require

_ID = re.compile(r"[a-zA-Z0-9_-]+")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


@dataclass
class _Shape:
    """Who may send a type of block, and its fields."""

    roles: tuple[str, ...]
    required: dict[str, type]
    optional: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.fields = {"type", *self.required, *self.optional}


_USER, _ASSISTANT = ("user",), ("assistant",)
_CALL: dict[str, type] = {"id": str, "name": str, "input": dict}
_SHAPES = {
    "text": _Shape(("user", "assistant", "system"), {"text": str}, ("cache_control", "citations")),
    "image": _Shape(_USER, {"source": dict}, ("cache_control", "transformations")),
    "document": _Shape(_USER, {"source": dict}, ("cache_control", "citations", "context", "title")),
    "search_result": _Shape(
        _USER, {"content": list, "source": str, "title": str}, ("cache_control", "citations")
    ),
    "container_upload": _Shape(_USER, {"file_id": str}, ("cache_control",)),
    "tool_reference": _Shape(_USER, {"tool_name": str}, ("cache_control",)),
    "tool_result": _Shape(
        _USER,
        {"tool_use_id": str},
        ("cache_control", "content", "is_error", "status", "toolset_name"),
    ),
    "thinking": _Shape(_ASSISTANT, {"thinking": str, "signature": str}),
    "redacted_thinking": _Shape(_ASSISTANT, {"data": str}),
    "tool_use": _Shape(_ASSISTANT, _CALL, ("cache_control", "caller", "toolset_name")),
    "server_tool_use": _Shape(_ASSISTANT, _CALL, ("cache_control", "caller")),
    "tool_addition": _Shape(("system",), {"tool": dict}, ("cache_control",)),
    "tool_removal": _Shape(("system",), {"tool": dict}, ("cache_control",)),
}
_SERVER_RESULT = _Shape(
    _ASSISTANT, {"tool_use_id": str, "content": object}, ("cache_control", "caller")
)


@dataclass
class _Turn:
    """Consecutive messages of one role, which the API merges."""

    role: str
    where: str
    blocks: list[Json]

    def ids(self, kind: str, field: str = "id") -> list[str]:
        return [block[field] for block in self.blocks if block["type"] == kind]


def check_fields(value: Json, allowed: set[str], where: str) -> None:
    if not value.keys() <= allowed:
        raise Rejection(f"{where}.{min(value.keys() - allowed)}: Extra inputs are not permitted")


def check_messages(messages: list[Json]) -> None:
    require(messages, "messages", "at least one message is required")
    turns = _checked_turns(messages)
    edge = _Turn("", "messages", [])
    for before, turn, after in zip([edge, *turns[:-1]], turns, [*turns[1:], edge], strict=True):
        if turn.role == "user":
            _check_results(turn, before)
        elif turn.role == "assistant":
            _check_reply(turn, after)
        else:
            require(
                before.role == "user" and after.role != "user",
                turn.where,
                "a system message must follow a user turn, and come last or before a reply",
            )
    calls = [id for turn in turns for id in turn.ids("tool_use")]
    require(len(set(calls)) == len(calls), "messages", "`tool_use` ids must be unique")
    _check_server_tools([turn for turn in turns if turn.role == "assistant"], turns[-1])


def _checked_turns(messages: list[Json]) -> list[_Turn]:
    turns: list[_Turn] = []
    for index, message in enumerate(messages):
        where = f"messages.{index}"
        check_fields(message, {"role", "content"}, where)
        role, blocks = message["role"], blocks_of(message["content"])
        require(role in ("user", "assistant", "system"), where, f"unexpected role {role!r}")
        require(blocks, where, "messages must have non-empty content")
        for position, block in enumerate(blocks):
            check_block(block, role, f"{where}.content.{position}")
        if not turns or turns[-1].role != role:
            turns.append(_Turn(role, where, []))
        turns[-1].blocks += blocks
    return turns


def check_block(block: Json, role: str, where: str) -> None:
    kind = block["type"]
    shape = _SERVER_RESULT if kind.endswith("_tool_result") else _SHAPES.get(kind)
    if shape is None or role not in shape.roles:
        raise Rejection(f"{where}: `{kind}` blocks are not permitted in {role} messages")
    check_fields(block, shape.fields, where)
    for name, expected in shape.required.items():
        if name not in block or not isinstance(block[name], expected):
            raise Rejection(f"{where}.{name}: Field required, of type {expected.__name__}")
    if kind == "text":
        text = block["text"]
        require(text and not text.isspace(), where, "text blocks must contain non-whitespace text")
        cited = block.get("citations") and role != "assistant"
        require(not cited, where, "citations are only permitted on assistant text")
    elif kind in ("tool_use", "server_tool_use"):
        require(_ID.fullmatch(block["id"]), where, "id should match pattern '^[a-zA-Z0-9_-]+$'")
    elif kind == "tool_result":
        _check_result_content(block, where)
    elif kind == "image" and block["source"]["type"] == "base64":
        known = block["source"]["media_type"] in _IMAGE_TYPES
        require(known, f"{where}.source.media_type", f"must be one of {_IMAGE_TYPES}")


def _check_result_content(result: Json, where: str) -> None:
    content = result.get("content")
    if result.get("is_error"):
        require(content, where, "content cannot be empty if `is_error` is true")
        only_text = all(block["type"] == "text" for block in blocks_of(content))
        require(only_text, where, "all content must be text if `is_error` is true")
    if isinstance(content, str):
        return
    for position, block in enumerate(blocks_of(content)):
        inner = f"{where}.content.{position}"
        require(not block.get("cache_control"), inner, "cache_control belongs on the tool_result")
        require(block["type"] != "tool_result", inner, "a tool_result cannot hold another")
        check_block(block, "user", inner)


def _check_results(turn: _Turn, before: _Turn) -> None:
    results = turn.ids("tool_result", "tool_use_id")
    if unexpected := set(results).difference(before.ids("tool_use")):
        raise Rejection(
            f"{turn.where}: unexpected `tool_use_id` in `tool_result` blocks: {min(unexpected)}. "
            "Each needs a `tool_use` block in the previous message."
        )
    require(len(set(results)) == len(results), turn.where, "each tool_use takes a single result")
    require(
        all(block["type"] == "tool_result" for block in turn.blocks[: len(results)]),
        turn.where,
        "`tool_result` blocks must come before any other content",
    )


def _check_reply(turn: _Turn, after: _Turn) -> None:
    ends_in_thinking = turn.blocks[-1]["type"] in THINKING
    require(not ends_in_thinking, turn.where, "an assistant message cannot end in `thinking`")
    if unanswered := set(turn.ids("tool_use")).difference(after.ids("tool_result", "tool_use_id")):
        raise Rejection(
            f"{turn.where}: `tool_use` ids were found without `tool_result` blocks immediately "
            f"after: {', '.join(sorted(unanswered))}"
        )


def _check_server_tools(replies: list[_Turn], last: _Turn) -> None:
    answered = {block.get("tool_use_id") for turn in replies for block in turn.blocks}
    for turn in replies:
        # The API has yet to run a server tool in a paused turn, or beside a call to the client.
        if turn is last or (turn is replies[-1] and turn.ids("tool_use")):
            continue
        for id in turn.ids("server_tool_use"):
            require(id in answered, turn.where, f"`server_tool_use` {id} has no result block")
