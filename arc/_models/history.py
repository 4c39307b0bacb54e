"""Checks a history that a user supplies, before the API can reject it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from arc._core.errors import ConfigError
from arc._core.models import Block, Message
from arc._models.blocks import checked_blocks
from arc._models.repair import CALL_ID, is_server_result, plain_json


def checked_history(messages: Iterable[Any]) -> list[dict[str, Any]]:
    """Plain copies of `messages`, without thinking and cache markers.

    Raises ConfigError, naming the message, for anything else that the API would reject.
    """
    if isinstance(messages, str | bytes | Mapping | BaseModel) or not isinstance(
        messages, Iterable
    ):
        raise ConfigError(f"history must be a list of messages, not {type(messages).__name__}.")
    checked, pairing = [], _Pairing()
    for index, given in enumerate(messages):
        with _blaming(index):
            message = _checked_message(given)
        # A reply of thinking alone is left with nothing to send.
        if message.content:
            pairing.add(index, message)
            checked.append(message.as_dict())
    pairing.finish()
    return checked


@contextmanager
def _blaming(index: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise _problem(index, str(error)) from None


def _problem(index: int, problem: str) -> ConfigError:
    return ConfigError(f"history[{index}]: {problem}.")


def _checked_message(given: Any) -> Message:
    if isinstance(given, BaseModel | Message):
        given = {name: getattr(given, name, None) for name in ("role", "content")}
    if not isinstance(given, Mapping):
        raise ValueError(f"a message is a dict with a role and content, not {type(given).__name__}")
    role = given.get("role")
    if role not in ("user", "assistant"):
        advice = "; give instructions in the system_prompt setting" if role == "system" else ""
        raise ValueError(f"the role must be 'user' or 'assistant', not {role!r}{advice}")
    if given.get("tool_calls"):
        raise ValueError("write tool calls as tool_use blocks in the content, not as tool_calls")
    if not given.get("content"):
        raise ValueError("the content is empty")
    return Message(role, checked_blocks(plain_json(_plain(given["content"])), role))


def _plain(value: Any, depth: int = 0) -> Any:
    """SDK objects as dicts, as deep as blocks can lie."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping) and depth < 8:
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 8:
        return [_plain(item, depth + 1) for item in value]
    return value


@dataclass
class _Pairing:
    """Matches calls with results. Like the API, it takes a run of one role as one message."""

    role: str = ""
    ids: set[str] = field(default_factory=set)
    open_calls: dict[str, int] = field(default_factory=dict)  # id to message index
    open_server_calls: dict[str, int] = field(default_factory=dict)

    def add(self, index: int, message: Message) -> None:
        if message.role == "assistant" and self.role == "user":
            _refuse_unanswered(self.open_calls)
        self.role = message.role
        for block in message.content:
            self._add_block(index, block)

    def finish(self) -> None:
        _refuse_unanswered(self.open_calls)
        for call_id, index in self.open_server_calls.items():
            raise _problem(index, f"server_tool_use {call_id!r} has no result block")

    def _add_block(self, index: int, block: Block) -> None:
        kind = block["type"]
        if kind in ("tool_use", "server_tool_use"):
            call_id = block["id"]
            if not CALL_ID.fullmatch(call_id):
                raise _problem(index, f"the id {call_id!r} may hold only letters, digits, _ and -")
            if call_id in self.ids:
                raise _problem(index, f"the id {call_id!r} is used by an earlier call")
            self.ids.add(call_id)
            (self.open_calls if kind == "tool_use" else self.open_server_calls)[call_id] = index
        elif kind == "tool_result" or is_server_result(block):
            calls = self.open_calls if kind == "tool_result" else self.open_server_calls
            if calls.pop(block["tool_use_id"], None) is None:
                raise _problem(index, f"{kind} {block['tool_use_id']!r} answers no open call")
        elif self.role == "user":
            _refuse_unanswered(self.open_calls)


def _refuse_unanswered(calls: dict[str, int]) -> None:
    for call_id, index in calls.items():
        raise _problem(
            index, f"tool_use {call_id!r} needs a tool_result at the start of the next message"
        )
