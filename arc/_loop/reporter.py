"""A conversation's outlet to the event stream. Secrets are masked on the way."""

import re
from collections.abc import Callable

from arc._core.events import Event, TextDelta
from arc._tools.secrets import Masker

_WORD_END = re.compile(r"(?s).*[^!-~]")


class Reporter:
    def __init__(
        self, publish: Callable[[Event], None], masker: Masker, task_id: str, episode_id: str | None
    ) -> None:
        self._publish = publish
        self._masker = masker
        self._task_id = task_id
        self._episode_id = episode_id
        self._line = ""  # the unfinished line: a secret shows only in its context
        self._shown = 0  # how much of it, once masked, has been published
        self._restart = False

    def emit(self, event: Event) -> None:
        event.task_id, event.episode_id = self._task_id, self._episode_id
        self._publish(event)

    def stream_text(self, text: str, restart: bool) -> None:
        """Publish whole words only, because a delta may end in the middle of a secret."""
        if restart:
            self._line, self._shown, self._restart = "", 0, True
        self._line += text
        if self._line.rfind("-----BEGIN") > self._line.rfind("-----END"):
            return
        lines, newline, rest = self._line.rpartition("\n")
        if newline:
            self._show(lines + newline)
            self._line, self._shown = rest, 0
        elif words := _WORD_END.match(rest):
            self._show(words[0])

    def finish_text(self) -> None:
        self._show(self._line)
        self._line, self._shown = "", 0

    def _show(self, text: str) -> None:
        fresh = self._masker.mask(text)[self._shown :] if text else ""
        if fresh or self._restart:
            self.emit(TextDelta(text=fresh, restart=self._restart))
            self._shown += len(fresh)
            self._restart = False
