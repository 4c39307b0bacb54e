"""Writing a task's journal: its commits, and the entries of one conversation."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from arc._core.entries import (
    EndEntry,
    Entry,
    EvidenceEntry,
    HistoryEntry,
    MailEntry,
    ReplyEntry,
    ToolResultEntry,
    TurnEntry,
    UserEntry,
)
from arc._core.evidence import Evidence
from arc._core.models import notice_block, text_block
from arc._core.report import unfinished_answer
from arc._core.repository import Repository
from arc._core.store import Append, Lease, Write
from arc._core.text import clip
from arc._core.transcript import REFUSED, Transcript

_REMEMBERED_CHARS = 20_000
MAIL_OPENING = "The user has sent this while you worked:\n"
REPLY_KEPT = (
    "Your last reply is kept, and will be shown below your next. Do not repeat it: say only what "
    "is new or has changed."
)
OUTCOME_UNKNOWN = (
    "This call was interrupted, and its outcome is unknown: it may have partly run, or run in "
    "full. Check its effects before you repeat it."
)


@dataclass(frozen=True)
class FollowUp:
    """A notice that sends the model back from its final reply."""

    kind: str
    text: str


class Journal:
    """All that one task writes, in order, under its lease.

    Writes are staged at once and committed in the background. Those staged with no `await`
    between them are committed together, and concurrent threads share commits.
    """

    def __init__(
        self,
        repository: Repository,
        lease: Lease | None,
        before_commit: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.repository = repository
        self._lease = lease
        self._before_commit = before_commit
        self._staged: list[Write] = []
        self._last_commit: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    def stage(self, *writes: Write) -> None:
        if writes and not self._staged:
            self._last_commit = asyncio.create_task(self._commit_after(self._last_commit))
        self._staged += writes

    async def flush(self) -> None:
        """Wait until all that was staged is stored. Call this before any effect."""
        if self._last_commit and not self._last_commit.done():
            await asyncio.shield(self._last_commit)
        if self._failure:
            raise self._failure

    async def conversation(self, log: str) -> "Conversation":
        return Conversation(self, log, Transcript.of(await self.repository.entries(log)))

    async def _commit_after(self, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await previous
        writes, self._staged = self._staged, []
        if self._failure:  # a log with a hole in it could not be folded
            return
        try:
            if self._before_commit:
                await self._before_commit()
            await self.repository.commit(writes, self._lease)
        except Exception as error:
            self._failure = error


class Conversation:
    """One log, and the transcript that it folds into."""

    def __init__(self, journal: Journal, log: str, transcript: Transcript) -> None:
        self.journal = journal
        self.transcript = transcript
        self.has_mail = asyncio.Event()
        if transcript.turn.mail:
            self.has_mail.set()
        self._log = log

    def record(self, entry: Entry, *, sync: bool = False) -> None:
        """Stage an entry and apply it. With `sync`, its commit outlasts a power cut."""
        entry.at = round(time.time(), 3)
        self.journal.stage(Append(self._log, entry.encoded(), sync))
        self.transcript.apply(entry)

    def begin_turn(self, turn_id: str, history: list[dict[str, Any]] | None) -> None:
        """Start a session's next turn. A `history` replaces all that came before."""
        self.close_open_calls()
        if history is not None:
            self.record(HistoryEntry(messages=history))
        self.record(TurnEntry(id=turn_id))

    def record_exchange(self, prompt: str, ending: EndEntry) -> None:
        """Note the request and answer of a task that had no orchestrator, for a follow-up."""
        answer = clip(ending.error or ending.text, _REMEMBERED_CHARS).strip()
        self.record(UserEntry(content=[text_block(prompt)]))
        # A request that a thread's model refused would have the session's next one refused too.
        stop_reason = "refusal" if REFUSED in (ending.error or "") else "end_turn"
        content = [text_block(answer or "The task has ended.")]
        self.record(ReplyEntry(stop_reason=stop_reason, model="", content=content))

    def notify(self, kind: str, text: str) -> None:
        """Tell the model something at its next step, in Arc's own voice."""
        self.record(UserEntry(notice=kind, content=[notice_block(text)]))

    def warn(self, *warnings: str) -> None:
        """Add to the warnings of the episode or the task."""
        if warnings:
            self.record(EvidenceEntry(evidence=Evidence(warnings=list(warnings))))

    def post(self, text: str) -> None:
        """Keep a message from the user until the next step, since a request may be under way."""
        self.record(MailEntry(text=text))
        self.has_mail.set()

    def deliver_mail(self) -> None:
        for text in list(self.transcript.turn.mail):
            self.notify("mail", MAIL_OPENING + text)
        self.has_mail.clear()

    def answer_with_mail(self) -> None:
        """Send the model back from a final reply, since the user has more to say."""
        self.notify("reply_kept", REPLY_KEPT)
        self.deliver_mail()

    def end(self, ending: EndEntry) -> None:
        """End the turn. One that is stopped keeps what it had written of its final reply."""
        is_stopped = ending.status != "completed" and "text" not in ending.model_fields_set
        if is_stopped and (text := unfinished_answer(self.transcript.turn.written)):
            ending.text = text
        self.close_open_calls()
        self.record(ending)

    def fail(self, error: str) -> None:
        self.end(EndEntry(status="failed", error=error))

    def close_open_calls(self) -> None:
        """Give every call a result, since the API rejects a history that lacks one."""
        for call in self.transcript.open_calls:
            started = call["id"] in self.transcript.started
            text = OUTCOME_UNKNOWN if started else "Not run: the turn stopped before this call."
            self.record(ToolResultEntry(id=call["id"], content=text, is_error=True))
