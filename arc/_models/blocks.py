"""The content blocks that a user's history may hold."""

from dataclasses import dataclass
from typing import Any

from arc._core.models import THINKING, Block, text_block
from arc._models.repair import is_server_result

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
# The API refuses both: a marker past its limit of four, and the SDK's own parse of a text.
_STRIPPED = ("cache_control", "parsed_output")


@dataclass(frozen=True)
class _Shape:
    role: str | None  # None for either
    required: dict[str, type]
    optional: tuple[str, ...] = ()


_CALL: dict[str, type] = {"id": str, "name": str, "input": dict}
_SERVER_RESULT = _Shape("assistant", {"tool_use_id": str, "content": object}, ("caller",))
_SHAPES = {
    "text": _Shape(None, {"text": str}, ("citations",)),
    "image": _Shape("user", {"source": dict}, ("transformations",)),
    "document": _Shape("user", {"source": dict}, ("citations", "context", "title")),
    "search_result": _Shape("user", {"content": list, "source": str, "title": str}, ("citations",)),
    "tool_use": _Shape("assistant", _CALL, ("caller", "toolset_name")),
    "server_tool_use": _Shape("assistant", _CALL, ("caller",)),
    "tool_result": _Shape(
        "user", {"tool_use_id": str}, ("content", "is_error", "status", "toolset_name")
    ),
}


def checked_blocks(content: Any, role: str) -> list[Block]:
    """`content` as blocks, without thinking and cache markers. Raises ValueError."""
    if isinstance(content, str):
        content = [text_block(content)]
    if not isinstance(content, list):
        raise ValueError(f"content is a string or a list of blocks, not {type(content).__name__}")
    if not all(isinstance(block, dict) and isinstance(block.get("type"), str) for block in content):
        raise ValueError('each block must be a dict with a "type"')
    stripped = THINKING if role == "assistant" else ()
    return [_checked(block, role) for block in content if block["type"] not in stripped]


def _checked(given: Block, role: str) -> Block:
    block = {k: v for k, v in given.items() if v is not None and k not in _STRIPPED}
    _check_shape(block, role)
    match block["type"]:
        case "text" if not block["text"].strip():
            raise ValueError("a text is empty or only whitespace")
        case "text" if block.get("citations") and role == "user":
            raise ValueError("only the assistant's text can have citations")
        case "tool_use" if not block["name"]:
            raise ValueError("a tool_use block has an empty name")
        case "image" | "document":
            _check_source(block)
        case "search_result":
            block["content"] = checked_blocks(block["content"], role)
        case "tool_result":
            _check_result(block)
    return block


def _check_shape(block: Block, role: str) -> None:
    kind = block["type"]
    shape = _SERVER_RESULT if is_server_result(block) else _SHAPES.get(kind)
    if shape is None or shape.role not in (None, role):
        raise ValueError(f"a message from the {role} cannot hold a block of type {kind!r}")
    for name, expected in shape.required.items():
        if name not in block or not isinstance(block[name], expected):
            raise ValueError(f"a block of type {kind!r} needs {name!r}, as a {expected.__name__}")
    if unknown := block.keys() - {"type", *shape.required, *shape.optional}:
        raise ValueError(f"a block of type {kind!r} has no field {min(unknown)!r}")


def _check_source(block: Block) -> None:
    source = block["source"]
    if "type" not in source:
        raise ValueError(f'the source of the {block["type"]} needs a "type"')
    if source["type"] == "base64":
        allowed = _IMAGE_TYPES if block["type"] == "image" else ("application/pdf",)
        if source.get("media_type") not in allowed or not source.get("data"):
            raise ValueError(f"base64 needs data, and a media_type of {' or '.join(allowed)}")


def _check_result(result: Block) -> None:
    content = result.get("content", "")
    inner = [] if isinstance(content, str) else checked_blocks(content, "user")
    if any(block["type"] == "tool_result" for block in inner):
        raise ValueError("a tool_result cannot hold another")
    if result.get("is_error") and (not content or any(b["type"] != "text" for b in inner)):
        raise ValueError("a tool_result with is_error needs content, all of it text")
    if inner:
        result["content"] = inner
