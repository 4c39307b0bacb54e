"""A conversation's log as a list that reads in order, each call beside its result."""

import re
from collections.abc import Iterable, Iterator

from arc._core.entries import Entry, ReplyEntry, ToolResultEntry, UserEntry
from arc._core.models import Block, text_block, text_of
from arc._tools.overflow import SCHEME
from arc._viewer.overview import Json

_NOTICE_TAGS = ("<arc-notice>", "</arc-notice>")
_READ_MORE = re.compile(
    rf"To see more, Read {SCHEME}[\w-]+ \([\d,]+ lines\) with offset and limit\.[^\]\n]*"
)
_KEPT_OUTPUT = re.compile(rf"{SCHEME}[\w-]+")


def trace_of(entries: Iterable[Entry], asked: str = "") -> list[Json]:
    """`asked` is the prompt as its run masked it, which knew secrets that this process may not."""
    items = _items_of(entries)
    if asked and (prompt := next((item for item in items if item["kind"] == "prompt"), None)):
        prompt["text"] = asked
    return items


def for_people(output: str) -> str:
    """The whole of a long output has an address that only the task's models can open."""
    output = _READ_MORE.sub("The middle is not stored.", output)
    return _KEPT_OUTPUT.sub("the long output of an earlier call", output)


def _items_of(entries: Iterable[Entry]) -> list[Json]:
    items: list[Json] = []
    calls: dict[str, Json] = {}
    for entry in _with_history_unpacked(entries):
        call = calls.get(getattr(entry, "id", ""), {})
        match entry.type:
            case "user":
                items += _said_to_the_model(entry)
            case "damaged":
                items.append({"kind": "notice", "text": "An entry of the log is damaged here."})
            case "compacted":
                items.append({"kind": "compacted", "text": entry.summary})
            case "reply":
                said = [
                    (block, item) for block in entry.content if (item := _said_by_the_model(block))
                ]
                items += [item for _, item in said]
                calls |= {block["id"]: item for block, item in said if item["kind"] == "call"}
            case "call":
                calls[entry.id] = _call(entry.name, entry.input) | {"purpose": entry.purpose}
                items.append(calls[entry.id])
            case "tool_change":
                call |= {"input": entry.input, "changed_by_hook": True}
            case "tool_start":
                call["start"] = entry.at
            case "tool_result":
                call |= {"end": entry.at or None, **_result(entry)}
    return items


def _said_to_the_model(entry: UserEntry) -> Iterator[Json]:
    texts = [block["text"] for block in entry.content if block["type"] == "text"]
    if entry.notice:
        text = "\n".join(texts).removeprefix(_NOTICE_TAGS[0]).removesuffix(_NOTICE_TAGS[1])
        yield {"kind": "notice", "text": text}
    elif texts:
        if texts[:-1]:
            yield {"kind": "briefing", "text": for_people("\n\n".join(texts[:-1]))}
        yield {"kind": "prompt", "text": texts[-1]}


def _said_by_the_model(block: Block) -> Json | None:
    if block["type"] == "tool_use":
        return _call(block["name"], block["input"])
    if block["type"] in ("text", "thinking") and block.get(block["type"]):
        return {"kind": block["type"], "text": block[block["type"]]}
    return None


def _call(name: str, arguments: Json) -> Json:
    if isinstance(path := arguments.get("path"), str):
        arguments = arguments | {"path": for_people(path)}
    return {"kind": "call", "name": name, "input": arguments}


def _result(entry: ToolResultEntry) -> Json:
    blocks = _as_blocks(entry.content)
    sources = [block.get("source", {}) for block in blocks if block["type"] == "image"]
    return {
        "output": for_people(text_of(blocks)),
        "images": [source for source in sources if source.get("type") == "base64"],
        "is_error": entry.is_error,
        "exit_code": entry.exit_code,
    }


def _with_history_unpacked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """An imported trace is one entry that holds all its messages."""
    for entry in entries:
        if entry.type != "history":
            yield entry
            continue
        for message in entry.messages:
            blocks = _as_blocks(message["content"])
            for block in (each for each in blocks if each["type"] == "tool_result"):
                content, is_error = block.get("content", ""), bool(block.get("is_error"))
                yield ToolResultEntry(id=block["tool_use_id"], content=content, is_error=is_error)
            if message["role"] == "assistant":
                yield ReplyEntry(stop_reason="", model="", content=blocks)
            else:
                yield UserEntry(content=blocks)


def _as_blocks(content: str | list[Block]) -> list[Block]:
    return [text_block(content)] if isinstance(content, str) else content
