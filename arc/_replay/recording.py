"""A recording, arranged for looking up by conversation."""

from collections import defaultdict, deque
from pathlib import Path

from arc._core.errors import ConfigError
from arc._core.records import Episode
from arc._replay import file
from arc._replay.entries import (
    ORCHESTRATOR,
    EarlierEpisode,
    Ending,
    Exchange,
    Input,
    ModelFacts,
    Said,
)


class Recording:
    """`steps` and `asides` hold what has not been played yet."""

    def __init__(self, path: Path) -> None:
        self.header, entries = file.read(path)
        self.models: dict[str, ModelFacts] = {}
        self.inputs: dict[tuple[str, str], Input] = {}
        self.endings: dict[str, Ending] = {}
        self.earlier_episodes: list[Episode] = []
        self.steps: defaultdict[str, deque[Exchange]] = defaultdict(deque)
        self.asides: defaultdict[str, list[Exchange]] = defaultdict(list)
        try:
            _check(self.header.earlier_messages(ORCHESTRATOR) + (self.header.history or []))
            for entry in entries:
                match entry:
                    case ModelFacts():
                        self.models[entry.name] = entry
                    case Input():
                        self.inputs[entry.conversation, entry.name] = entry
                    case Ending():
                        self.endings[entry.conversation] = entry
                    case EarlierEpisode():
                        self.earlier_episodes.append(entry.episode)
                    case Exchange():
                        self._add(entry)
        except (LookupError, TypeError, AttributeError):
            raise ConfigError(
                f"The recording {path} is damaged: a message lacks a part. Record it again."
            ) from None

    def next_step(self, conversation: str) -> list[Exchange]:
        """The next step comes last. Those before it came to nothing in the recorded run."""
        steps, taken = self.steps[conversation], []
        while steps:
            taken.append(exchange := steps.popleft())
            is_superseded = bool(steps) and steps[0].step == exchange.step
            if not (is_superseded or (steps and self._only_paused(exchange))):
                break
        return taken

    def _only_paused(self, exchange: Exchange) -> bool:
        if not (exchange.failure and exchange.failure.kind == "unaffordable"):
            return False
        return all(aside.step != exchange.step for aside in self.asides[exchange.conversation])

    def _add(self, exchange: Exchange) -> None:
        reply = [{"role": "assistant", "content": exchange.reply.content}] if exchange.reply else []
        _check(exchange.sent + reply)
        if not (exchange.reply or exchange.failure) or not all(
            "name" in tool for tool in exchange.tools or ()
        ):
            raise LookupError
        if exchange.aside:
            self.asides[exchange.conversation].append(exchange)
        else:
            self.steps[exchange.conversation].append(exchange)


_FIELDS = {"text": {"text"}, "tool_use": {"id", "name", "input"}, "tool_result": {"tool_use_id"}}


def _check(messages: list[Said]) -> None:
    for message in messages:
        for block in message["content"]:
            if "role" not in message or _FIELDS.get(block["type"], set()) - block.keys():
                raise LookupError
