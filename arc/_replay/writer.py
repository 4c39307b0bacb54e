"""Adding entries to a recording."""

from pathlib import Path
from typing import Any

from arc._core.models import ModelRequest
from arc._replay import file
from arc._replay.entries import ENTRY, Dialogue, Entry, Exchange, Header, ModelFacts, in_common
from arc._replay.portable import Portable, StoredMessages


class Writer:
    """Blocks. A full disk spoils the recording, but must not cost the task a reply."""

    def __init__(
        self, path: Path, portable: Portable, header: Header, entries: list[Entry]
    ) -> None:
        self.fault: str | None = None
        self._path = path
        self._portable = portable
        self._header = header
        self._entries = entries
        self._facts = {entry.name for entry in entries if isinstance(entry, ModelFacts)}
        self._dialogues: dict[str, tuple[Dialogue, StoredMessages]] = {}
        self._resumed: dict[str, Exchange] = {}
        for entry in entries:
            if isinstance(entry, Exchange) and not entry.aside:
                self._dialogue(entry.conversation)[0].apply(entry)
                self._resumed[entry.conversation] = entry
        file.rewrite(path, [header, *entries])

    def add(self, entry: Entry) -> None:
        if not (isinstance(entry, ModelFacts) and entry.name in self._facts):
            self._write(self._stored(entry))

    def add_exchange(self, exchange: Exchange, request: ModelRequest) -> None:
        dialogue, converter = self._dialogue(exchange.conversation)
        step = dialogue.step + (not exchange.aside)
        if exchange.aside:
            dialogue, converter = Dialogue([]), StoredMessages(self._portable)
        messages = converter.of(request.messages)
        system, tools = self._portable.stored([request.system, request.tools])
        exchange = self._stored(exchange)
        last = None if exchange.aside else self._resumed.pop(exchange.conversation, None)
        if last and last.reply and messages == dialogue.messages:
            # That reply never reached the journal, so this one takes its place.
            step = last.step
        exchange.step, exchange.kept = step, in_common(dialogue.with_reply, messages)
        exchange.sent = messages[exchange.kept :]
        exchange.system = None if system == dialogue.system else system
        exchange.tools = None if tools == dialogue.tools else tools
        dialogue.apply(exchange)
        self._write(exchange)

    def close(self) -> None:
        try:
            file.rewrite(self._path, [self._header, *self._entries])
        except OSError as error:
            self.fault = self.fault and error.strerror
        else:
            self.fault = None

    def _stored(self, entry: Entry) -> Any:
        return ENTRY.validate_python(self._portable.stored(file.as_json(entry)))

    def _write(self, entry: Entry) -> None:
        self._entries.append(entry)
        try:
            if not self.fault:
                file.append(self._path, entry)
        except OSError as error:
            self.fault = error.strerror

    def _dialogue(self, conversation: str) -> tuple[Dialogue, StoredMessages]:
        if conversation not in self._dialogues:
            dialogue = Dialogue(self._header.earlier_messages(conversation))
            self._dialogues[conversation] = dialogue, StoredMessages(self._portable)
        return self._dialogues[conversation]
