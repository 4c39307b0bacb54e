"""How a request or an ending differs from the recorded one, and whether that fails the replay.

A change in what the user wrote is fatal. One in Arc's own prompts and tools only warns, so that a
recording outlives an upgrade. Both requests are compared as a recording holds them.
"""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from arc._core.models import Block
from arc._core.records import Episode
from arc._core.text import in_common, one_line
from arc._replay.entries import ORCHESTRATOR, Authorship, Ending, Header, StoredMessage
from arc._runtime.toolset import BUILTIN_FOR_THREADS

_BEFORE, _AFTER = 30, 70  # characters shown around a difference
_NOTICE = "<arc-notice>"
_SECTION = re.compile(r"<([a-z_]+)>\n(.*)\n</\1>", re.DOTALL)
_USERS_SECTIONS = ("user_request", "user_messages", "region", "expected_files", "instruction_files")
_FOR_A_PERSON = ("AskUser", "TellUser")  # offered only when someone is there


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


class RequestComparer:
    """Compares the requests of a replay with those of its recording."""

    def __init__(
        self, header: Header, now: Authorship, settings: Mapping[str, Any], sandbox: str | None
    ) -> None:
        def is_same(name: str) -> bool:
            return bool(header.settings.get(name, settings[name]) == settings[name])

        was = header.authorship or now
        self._was, self._now = was, now
        self._is_system_prompt_same = is_same("system_prompt")
        # Choosing among the built-in ones is the user's change.
        tools, skills = (
            was.builtin_tools + now.builtin_tools,
            was.builtin_skills + now.builtin_skills,
        )
        self._builtin_tools = tools if is_same("builtin_tools") else []
        self._are_skills_same = bool(was.builtin_skills) == bool(now.builtin_skills)
        self._builtin_skills = skills if is_same("enabled_skills") else []
        self._ignored = {*_FOR_A_PERSON}
        if sandbox != header.sandbox:
            self._ignored |= {*BUILTIN_FOR_THREADS, "Thread"}

    def in_system(self, conversation: str, recorded: str, live: str) -> Iterator[Difference]:
        if conversation == ORCHESTRATOR:
            was, now = self._was.orchestrator, self._now.orchestrator
            is_same = was == now and self._is_system_prompt_same and self._are_skills_same
        else:
            was, now = self._was.thread, self._now.thread
            is_same = was == now
        is_users = not (is_same and all(text in recorded for text in now))
        yield from in_text("the system prompt", recorded, live, is_users)

    def in_tools(
        self, recorded: Sequence[dict[str, Any]], live: Sequence[dict[str, Any]]
    ) -> Iterator[Difference]:
        was, now = (
            {t["name"]: t for t in ts if t["name"] not in self._ignored} for ts in (recorded, live)
        )
        for name in was | now:
            is_users = name not in self._builtin_tools
            if name not in was or name not in now:
                yield Difference(
                    "the tools", f"{name} is {'new' if name in now else 'missing'}", is_users
                )
            elif was[name] != now[name]:
                yield from in_text(f"the tool {name}", _text(was[name]), _text(now[name]), is_users)

    def in_messages(
        self, recorded: Sequence[StoredMessage], live: Sequence[StoredMessage], start: int
    ) -> Iterator[Difference]:
        nothing: StoredMessage = {"content": []}
        pairs = zip_longest(recorded[start:], live[start:], fillvalue=nothing)
        for number, (was, now) in enumerate(pairs, start + 1):
            if was != now:
                before = live[number - 2]["content"] if 1 < number <= len(live) else []
                names = {b["id"]: b["name"] for b in before if b["type"] == "tool_use"}
                yield from self._in_message(
                    number, _Parts(was["content"]), _Parts(now["content"]), names
                )

    def _in_message(
        self, number: int, was: "_Parts", now: "_Parts", names: dict[str, str]
    ) -> Iterator[Difference]:
        place = f"message {number}"
        users = [self._users_part(each.prompt) for each in (was, now)]
        yield from in_text(f"the prompt ({place})", users[0], users[1])
        yield from in_text(
            f"Arc's wording in {place}", "\n".join(was.prompt), "\n".join(now.prompt), False
        )
        for call_id in was.results | now.results:
            outputs = was.results.get(call_id, ""), now.results.get(call_id, "")
            yield from in_text(f"the output of {names.get(call_id)} ({call_id})", *outputs, False)
        notices = "\n".join(was.notices), "\n".join(now.notices)
        yield from in_text(f"Arc's notices in {place}", *notices, False)

    def _users_part(self, texts: Sequence[str]) -> str:
        """A message without the sections that Arc words. Its last text is always the user's."""
        kept = []
        for text in texts[:-1]:
            match = _SECTION.fullmatch(text)
            tag, body = match.groups() if match else (None, text)
            if tag is None or tag in _USERS_SECTIONS:
                kept.append(text)
            elif tag == "answer_format":
                kept.append(body.rpartition("\n")[2])  # the schema
            elif (
                tag == "skill"
                and body.partition("\n")[0].rpartition(" ")[2] not in self._builtin_skills
            ):
                kept.append(body.partition("\n\nIts files")[0])
        return "\n".join([*kept, *texts[-1:]])


def in_ending(recorded: Ending, live: Episode) -> Iterator[Difference]:
    yield from in_text("the status", recorded.status, live.status)
    was, now = ({a.path: a.sha256 for a in each.artifacts} for each in (recorded, live))
    for path in was | now:
        yield from in_text(f"the artifact {path}", was.get(path, "none"), now.get(path, "none"))


class _Parts:
    """A message's blocks by kind, as text."""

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
            elif block["type"] == "image":  # of a file that was given, which may be drawn otherwise
                self.notices.append("[An image]")
            elif block["type"] not in ("thinking", "redacted_thinking"):
                self.prompt.append(_text(block))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


@dataclass
class Findings:
    """The differences that a replay has met, in words."""

    path: Path  # of the recording
    actions: dict[str, str] = field(default_factory=dict)  # by episode, to name threads by
    warnings: dict[tuple[str, str], str] = field(default_factory=dict)  # by conversation and place
    mismatch: str | None = None

    def warn(self, conversation: str, difference: Difference) -> None:
        if (conversation, difference.place) not in self.warnings:
            warning = self.warnings[conversation, difference.place] = (
                f"Replay of {self._name(conversation)}: {difference.place} changed: "
                f"{difference.detail}."
            )
            logging.getLogger("arc").warning("%s", warning)

    def fail(self, conversation: str, when: str, difference: Difference) -> None:
        """Note a mismatch. The first stands, since later ones follow from it."""
        self.mismatch = self.mismatch or (
            f"Replay mismatch in {self._name(conversation)}, {when}: {difference.place} changed: "
            f"{difference.detail}. Undo the change, or record {self.path.name} again."
        )

    def _name(self, conversation: str) -> str:
        if conversation == ORCHESTRATOR:
            return "the orchestrator"
        action = self.actions.get(conversation)
        return f"thread {conversation}" + (f" ({one_line(action, 50)!r})" if action else "")
