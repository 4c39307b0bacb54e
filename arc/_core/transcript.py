"""A conversation's state, as the fold of its journal entries.

The running loop and a resumed one both get their state from `apply`, so they cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from arc._core.entries import (
    CallEntry,
    CompactedEntry,
    EndEntry,
    Entry,
    HistoryEntry,
    ReplyEntry,
    ToolResultEntry,
    UserEntry,
    WithdrawnEntry,
)
from arc._core.evidence import Evidence
from arc._core.models import (
    MAX_IMAGES,
    THINKING,
    Block,
    Message,
    notice_block,
    section,
    text_block,
    text_of,
)
from arc._core.report import ReplyText, reply_text
from arc._core.text import both_ends, clip, derived_id

REFUSED = "The model refused to go on"  # begins the error of a turn that ended so
GOES_ON = ("", "tool_use", "pause_turn")  # the stop reasons after which the model is asked again
_SAID_CHARS = 20_000
_PREVIEW_CHARS = 2_000
_RAN = (
    "Arc has just run {} for you. If that code names an old file or period, or has a finding typed "
    "in, run it again adapted. Otherwise report. {}\n{}"
)
_OUT_OF_VIEW = "[This image is no longer in view. Read it again if you need it.]"
_TOO_MANY = f"[Not shown: one step can bring {MAX_IMAGES} images. Read this one in your next.]"

FinishedCall = tuple[Block, ToolResultEntry]


@dataclass
class Turn:
    """What has happened since the latest `turn` entry."""

    id: str = ""
    began_at: float = 0.0
    steps: int = 0
    cut_offs: int = 0  # in a row
    stop_reason: str = ""  # of the latest reply, until something answers it
    model: str = ""
    replies: list[ReplyText] = field(default_factory=list)
    partial: str = ""  # of the reply after those
    notices: Counter[str] = field(default_factory=Counter)
    rounds: list[list[FinishedCall]] = field(default_factory=list)  # calls, by reply
    prepared: list[FinishedCall] = field(default_factory=list)  # Arc's, before the opening
    opening: list[Block] = field(default_factory=list)
    shared_blocks: int = 0  # of the opening
    mail: list[str] = field(default_factory=list)
    compacted_at: int | None = None  # the step
    evidence: Evidence = field(default_factory=Evidence)
    setting: dict[str, Any] = field(default_factory=dict)  # a thread's sandbox and skills
    finish: ToolResultEntry | None = None  # the result of a tool that ends the turn
    escalated_to: str = ""  # the model, once an item has started again
    escalated_at: int = 0  # the step
    ending: EndEntry | None = None

    @property
    def given(self) -> list[FinishedCall]:
        """The reads of the files that the opening shows."""
        return [(call, result) for call, result in self.prepared if call["purpose"] == "file"]

    @property
    def calls(self) -> list[FinishedCall]:
        return [call for calls in self.rounds for call in calls]

    @property
    def was_refused(self) -> bool:
        return bool(self.replies) and self.replies[-1].stop_reason == "refusal"

    @property
    def written(self) -> list[ReplyText]:
        """The replies, and one that was interrupted."""
        return [*self.replies, ReplyText(self.partial, "")] if self.partial else self.replies


class Transcript:
    """What the model sees of a conversation, and where its current turn stands."""

    def __init__(self) -> None:
        self._used_ids: set[str] = set()  # also by calls that the model no longer sees
        self._reset()

    def _reset(self) -> None:
        self._entries: list[Entry] = []  # to fold again without a refused turn
        self.refused: list[Turn] = []  # those that would still be sent
        self.system = ""
        self.tools: list[dict[str, Any]] = []
        self.turn = Turn()
        self.recalled_ids: list[str] = []
        self.started: set[str] = set()
        self.changed: set[str] = set()  # calls that run with other arguments than the model's
        self._sent: list[Message] = []
        self._exchanged: list[Message] = []  # all that was ever sent, whatever replaced it
        self._said: list[str] = []  # by the user, apart from this turn's opening
        self.counted = (0, 0)  # as in ModelRequest
        self.opening_position = 0
        self._calls: dict[str, Block] = {}  # those of the latest reply
        self._results: dict[str, Block] = {}
        self._unsent: list[Block] = []
        self._prompt_is_unsent = False

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Transcript":
        transcript = cls()
        for entry in entries:
            transcript.apply(entry)
        return transcript

    @property
    def open_calls(self) -> list[Block]:
        """The latest reply's calls that have no result yet."""
        return [call for call_id, call in self._calls.items() if call_id not in self._results]

    @property
    def messages(self) -> list[Message]:
        """What the model sees next: valid for the API once no call is open."""
        return [*self._sent, *self._next_message()]

    @property
    def full_history(self) -> list[Message]:
        return [*self._exchanged, *self._next_message()]

    def has_failed(self, call_id: str) -> bool:
        return bool(self._results.get(call_id, {}).get("is_error"))

    def with_unused_ids(self, content: list[Block]) -> list[Block]:
        """Give a new id to each call whose id was used before.

        Episodes and answers are named after a call's id, which a model may reuse once it is out of
        sight.
        """
        used = self._used_ids
        return [
            {**block, "id": derived_id("toolu", block["id"], str(len(used)))}
            if block["type"] == "tool_use" and block["id"] in used
            else block
            for block in content
        ]

    def apply(self, entry: Entry) -> None:  # noqa: C901 (a case for each entry)
        self._entries.append(entry)
        match entry.type:
            case "reply":
                self._add_reply(entry)
            case "tool_start":
                self.started.add(entry.id)
            case "tool_result":
                self._add_result(entry)
            case "user":
                self._add_user_blocks(entry)
            case "turn":
                self._said += [block["text"] for block in self.turn.opening[-1:]]
                self.turn = Turn(entry.id, entry.at)
                self.opening_position = len(self._sent)
            case "setup":
                self.system, self.tools = entry.system, entry.tools
                self._sent, self.counted = without_thinking(self._sent, keep_unbound=True), (0, 0)
            case "call":
                self._add_call(entry)
            case "escalated":
                self._escalate(entry.model)
            case "compacted":
                self._compact(entry)
            case "withdrawn":
                self._withdraw_refused_turns(entry)
            case "partial":
                self.turn.partial = entry.text
            case "mail":
                self.turn.mail.append(entry.text)
            case "history":
                self._replace_history(entry)
            case "tool_change":
                self._calls[entry.id] = {**self._calls[entry.id], "input": entry.input}
                self.changed.add(entry.id)
            case "tool_wait":
                self.started.discard(entry.id)
            case "evidence":
                self._add_evidence(entry.evidence)
            case "end":
                self.turn.ending = entry

    def _next_message(self) -> list[Message]:
        # Results go first, in the order of the calls, however they finished.
        results = [self._results[call_id] for call_id in self._calls if call_id in self._results]
        blocks = results + self._unsent
        return [Message("user", blocks)] if blocks else []

    def _start_afresh(self, sent: list[Message]) -> None:
        self._sent, self._prompt_is_unsent = sent, False
        self._calls, self._results, self._unsent, self.started = {}, {}, [], set()
        self.changed = set()

    def _add_call(self, entry: CallEntry) -> None:
        call = {"id": entry.id, "name": entry.name, "input": entry.input}
        if entry.purpose == "stage":
            self._start_afresh(self._sent)
            self.turn.rounds.append([])
        else:
            call["purpose"] = entry.purpose
        self._calls[entry.id] = call

    def _escalate(self, model: str) -> None:
        """Go back to the opening, so that the next model does not copy the last one's mistakes."""
        turn = self.turn
        self._exchanged += self._next_message()
        self._start_afresh([])
        self._unsent, self._prompt_is_unsent, self.counted = list(turn.opening), True, (0, 0)
        turn.escalated_to, turn.escalated_at = model, turn.steps
        turn.ending, turn.replies, turn.notices = None, [], Counter()
        turn.stop_reason, turn.partial, turn.cut_offs = "", "", 0

    def _replace_history(self, entry: HistoryEntry) -> None:
        messages = [Message(m["role"], m["content"]) for m in entry.messages]
        self._exchanged += [*self._next_message(), *messages]
        self._used_ids.update(b["id"] for m in messages for b in m.content if "id" in b)
        self._start_afresh(messages)
        self._said = [text for m in messages if m.role == "user" and (text := text_of(m.content))]
        self.turn, self.recalled_ids, self.counted = Turn(), [], (0, 0)
        self.refused = []

    def _withdraw_refused_turns(self, entry: WithdrawnEntry) -> None:
        """Fold again, which also undoes a compaction that took a refused turn into its summary."""
        kept = list(_without_refused_turns(self._entries[:-1]))
        self._reset()
        for each in [*kept, UserEntry(notice="withdrawn", content=entry.content)]:
            self.apply(each)

    def _compact(self, entry: CompactedEntry) -> None:
        """Replace the older messages with the summary. The user's own words stay as they are."""
        messages, turn = self.messages, self.turn
        notes = f"The conversation was compacted. Notes on it:\n{entry.summary}"
        if self._said:
            said = "\n---\n".join(both_ends(text, _SAID_CHARS // 5) for text in self._said)
            notes += f"\n\nThe user's other messages, in order:\n{both_ends(said, _SAID_CHARS)}"
        head = Message("user", [*turn.opening[:-1], notice_block(notes), *turn.opening[-1:]])
        self._exchanged += self._next_message()
        self._start_afresh([head, *without_thinking(messages[entry.cut :], keep_unbound=True)])
        self.counted, self.opening_position, turn.compacted_at = (0, 0), 0, turn.steps

    def _add_user_blocks(self, entry: UserEntry) -> None:
        # A turn's first message ends with its prompt, so a notice goes before that.
        at = len(self._unsent) - bool(entry.notice and self._prompt_is_unsent)
        content = entry.content
        if self.turn.prepared and not entry.notice:  # their results are stored once, not here too
            content = [*content[:-1], *_file_blocks(self.turn.prepared), *content[-1:]]
        self._unsent[at:at] = content
        self._prompt_is_unsent |= not entry.notice
        self.recalled_ids += entry.recalled_ids
        self.turn.setting |= entry.setting
        if self.turn.stop_reason not in (*GOES_ON, "max_tokens"):
            self.turn.replies[-1].sent_back = entry.notice
        self.turn.stop_reason = ""
        if entry.notice:
            self.turn.notices[entry.notice] += 1
        else:
            self.turn.opening, self.turn.shared_blocks = content, entry.shared
        if entry.notice == "mail":
            self._said.append(self.turn.mail.pop(0))

    def _add_reply(self, entry: ReplyEntry) -> None:
        content, turn = entry.content, self.turn
        is_refused = entry.stop_reason == "refusal"  # it has content only in an older journal
        if content:
            exchange = [*self._next_message(), Message("assistant", content)]
            self._exchanged += exchange[:-1] if is_refused else exchange
            self._used_ids.update(block["id"] for block in content if "id" in block)
            if entry.reshaped:  # its thinking is signed over what no later request holds
                exchange = without_thinking(exchange)
            self._start_afresh(self._sent + exchange)
            self.counted = (entry.tokens, len(self._sent)) if entry.tokens else (0, 0)
            self._calls = {block["id"]: block for block in content if block["type"] == "tool_use"}
        if content and self._calls:
            turn.rounds.append([])
        turn.steps += 1
        turn.model, turn.stop_reason = entry.model, entry.stop_reason
        turn.cut_offs = turn.cut_offs + 1 if turn.stop_reason == "max_tokens" else 0
        turn.replies.append(ReplyText("" if is_refused else reply_text(content), turn.stop_reason))
        turn.partial = ""
        if is_refused:
            self.refused.append(turn)

    def _add_prepared(self, entry: ToolResultEntry) -> None:
        call, evidence = self._calls.pop(entry.id), entry.evidence
        self.turn.prepared.append((call, entry))
        if call["purpose"] == "code":  # a step of the thread's, as if it had asked
            self.turn.rounds.append([(call, entry)])
        if evidence and call["purpose"] == "preview":
            evidence = Evidence(read=evidence.read, previewed=evidence.hashes)
        if evidence and call["purpose"] != "check":
            self._add_evidence(evidence)

    def _add_result(self, entry: ToolResultEntry) -> None:
        if "purpose" in self._calls[entry.id]:
            return self._add_prepared(entry)
        block: Block = {"type": "tool_result", "tool_use_id": entry.id, "content": entry.content}
        if entry.is_error:
            block["is_error"] = True
        self._results[entry.id] = block
        if _images_in([block]):
            self._limit_images()
        self.turn.rounds[-1].append((self._calls[entry.id], entry))
        if entry.finishes:
            self.turn.finish = entry
        if entry.evidence:
            self._add_evidence(entry.evidence)

    def _limit_images(self) -> None:
        """Stop sending the oldest images, so that a thread can go through any number of them."""
        new = _images_in(self._results.values())
        old = sum(_images_in(message.content) for message in self._sent)
        room = MAX_IMAGES - sum(block["type"] == "image" for block in self.turn.opening)
        if old and old + new > room:
            # Well below the limit, since each change of the history costs its cache.
            dropping = iter(range(old - max(room // 2 - new, 0)))
            self._sent = [
                Message(m.role, [_without_images(b, dropping, _OUT_OF_VIEW) for b in m.content])
                for m in _with_thinking_as_text(self._sent)
            ]
            self.counted = (0, 0)
        if new > room:
            call_id, block = self._results.popitem()
            dropping = iter(range(new - room))
            self._results[call_id] = _without_images(block, dropping, _TOO_MANY)

    def _add_evidence(self, evidence: Evidence) -> None:
        self.turn.evidence.absorb(evidence)
        self.recalled_ids += evidence.recalled


def _file_blocks(prepared: Iterable[FinishedCall]) -> Iterator[Block]:
    """The files and previews of a thread's first message, each as Read showed it."""
    images = 0
    for call, result in prepared:
        path = call["input"].get("path")
        if call["purpose"] == "preview" and not result.is_error:
            yield from section("table_preview", f"{path}\n{clip(result.text, _PREVIEW_CHARS)}")
        elif call["purpose"] == "code":
            outcome = "It failed:" if result.is_error else "It printed:"
            yield from section(
                "code_result", _RAN.format(call["input"]["code"], outcome, result.text)
            )
        elif call["purpose"] == "file":
            problem = "[It could not be read.] " * result.is_error
            yield from section("file", f"{path}\n{problem}{result.text}")
            for image in [] if isinstance(result.content, str) else result.content[1:]:
                images += 1
                yield image if images <= MAX_IMAGES // 2 else text_block(_OUT_OF_VIEW)


def _without_refused_turns(entries: list[Entry]) -> Iterator[Entry]:
    """Leave out each refused turn, and the unanswered prompts just before it.

    A turn goes whole, since any part of it may be the cause. Those prompts were first sent with it.
    """
    turns: list[list[Entry]] = [[]]
    for entry in entries:
        if entry.type == "turn":
            turns.append([])
        turns[-1].append(entry)
    left_out, is_left_out = set(), False
    for position, turn in reversed(list(enumerate(turns))):
        if stops := [entry.stop_reason for entry in turn if entry.type == "reply"]:
            is_left_out = stops[-1] == "refusal"
        if is_left_out and position:
            left_out.add(position)
    first = min(left_out, default=len(turns))
    for position, turn in enumerate(turns):
        for entry in turn:
            is_withdrawal = entry.type == "user" and entry.notice == "withdrawn"
            if position < first or entry.type == "history" or is_withdrawal:
                yield entry
            # A later cut, count of tokens or signature is about messages that have now changed.
            elif position not in left_out and entry.type != "compacted":
                unsigned = {"reshaped": True, "tokens": 0}
                yield entry.model_copy(update=unsigned) if entry.type == "reply" else entry


def without_thinking(messages: Iterable[Message], keep_unbound: bool = False) -> list[Message]:
    """Drop thinking blocks, which are signed over all before them unless marked `unbound`."""

    def stays(block: Block) -> bool:
        return block["type"] not in THINKING or (keep_unbound and "unbound" in block)

    kept = [
        Message(message.role, [block for block in message.content if stays(block)])
        for message in messages
    ]
    return [message for message in kept if message.content]


def _with_thinking_as_text(messages: Iterable[Message]) -> list[Message]:
    """Like `without_thinking`, but what a model noted there about an image is not lost with it."""

    def kept(block: Block) -> Block:
        is_noted = (
            block["type"] == "thinking" and "unbound" not in block and block["thinking"].strip()
        )
        return text_block(block["thinking"]) if is_noted else block

    noted = (Message(message.role, list(map(kept, message.content))) for message in messages)
    return without_thinking(noted, keep_unbound=True)


def _images_in(blocks: Iterable[Block]) -> int:
    """How many images the tool results among these blocks hold."""
    results = (block["content"] for block in blocks if _has_parts(block))
    return sum(part["type"] == "image" for parts in results for part in parts)


def _without_images(block: Block, dropping: Iterator[int], note: str) -> Block:
    """A tool result with `note` in place of an image, for each item that `dropping` still gives."""
    if not _has_parts(block):
        return block
    parts = [
        text_block(note) if part["type"] == "image" and next(dropping, None) is not None else part
        for part in block["content"]
    ]
    return {**block, "content": parts}


def _has_parts(block: Block) -> bool:
    return block["type"] == "tool_result" and isinstance(block.get("content"), list)
