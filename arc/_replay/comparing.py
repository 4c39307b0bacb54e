"""How a request or an ending differs from the recorded one.

Both requests are as a recording holds them.
"""

import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from arc._core.models import Block
from arc._core.records import Episode
from arc._replay.entries import Ending, Said, in_common

_BEFORE, _AFTER = 30, 70  # characters shown around a difference
_NOTICE = "<arc-notice>"


@dataclass(frozen=True)
class Difference:
    place: str
    detail: str
    is_fatal: bool = True


def in_text(place: str, recorded: str, live: str, is_fatal: bool = True) -> Iterator[Difference]:
    if recorded != live:
        at = in_common(recorded, live)
        was, now = (text[max(at - _BEFORE, 0) : at + _AFTER] for text in (recorded, live))
        yield Difference(place, f"recorded {was!r}, now {now!r}", is_fatal)


def in_tools(
    recorded: Sequence[dict[str, Any]], live: Sequence[dict[str, Any]], ignored: Container[str]
) -> Iterator[Difference]:
    was, now = ({t["name"]: t for t in ts if t["name"] not in ignored} for ts in (recorded, live))
    for name in was | now:
        if name in was and name in now:
            if was[name] != now[name]:
                yield from in_text(f"the tool {name}", _text(was[name]), _text(now[name]))
        else:
            yield Difference("the tools", f"{name} is {'new' if name in now else 'missing'}")


def in_messages(recorded: Sequence[Said], live: Sequence[Said], start: int) -> Iterator[Difference]:
    nothing: Said = {"content": []}
    pairs = zip_longest(recorded[start:], live[start:], fillvalue=nothing)
    for number, (was, now) in enumerate(pairs, start + 1):
        if was != now:
            before = live[number - 2]["content"] if 1 < number <= len(live) else []
            names = {b["id"]: b["name"] for b in before if b["type"] == "tool_use"}
            yield from _in_message(number, _Parts(was["content"]), _Parts(now["content"]), names)


def in_ending(recorded: Ending, live: Episode) -> Iterator[Difference]:
    yield from in_text("the status", recorded.status, live.status)
    was, now = ({a.path: a.sha256 for a in each.artifacts} for each in (recorded, live))
    for path in was | now:
        yield from in_text(f"the artifact {path}", was.get(path, "none"), now.get(path, "none"))


class _Parts:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.results: dict[str, str] = {}
        self.notices: list[str] = []  # these depend on timing, and on what tools gave
        self.prompt: list[str] = []
        for block in blocks:
            if block["type"] == "tool_result":
                label = "[error] " * bool(block.get("is_error"))
                self.results[block["tool_use_id"]] = label + _text(block.get("content", ""))
            elif block["type"] == "text":
                is_notice = block["text"].startswith(_NOTICE)
                (self.notices if is_notice else self.prompt).append(block["text"])
            elif block["type"] not in ("thinking", "redacted_thinking"):
                self.prompt.append(_text(block))


def _in_message(
    number: int, was: _Parts, now: _Parts, names: dict[str, str]
) -> Iterator[Difference]:
    place = f"message {number}"
    yield from in_text(f"the prompt ({place})", "\n".join(was.prompt), "\n".join(now.prompt))
    for call_id in was.results | now.results:
        outputs = was.results.get(call_id, ""), now.results.get(call_id, "")
        yield from in_text(f"the output of {names.get(call_id)} ({call_id})", *outputs, False)
    notices = "\n".join(was.notices), "\n".join(now.notices)
    yield from in_text(f"Arc's notices in {place}", *notices, False)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
