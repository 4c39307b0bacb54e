"""The entries of a journal: one class for each thing that can happen in a conversation.

An entry is stored as a JSON object with its `type`, its time, and the fields that were given.
`transcript.py` folds a conversation's entries into its state.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_json

from arc._core.evidence import Evidence
from arc._core.models import Block, text_of
from arc._core.records import EpisodeStatus, ValueSource, Visit


class BaseEntry(BaseModel, defer_build=True):
    type: str
    at: float = 0.0  # Unix time, set when it is recorded

    def encoded(self) -> bytes:
        given = self.model_fields_set
        return to_json(
            {
                name: value.observed() if isinstance(value, Evidence) else value
                for name, value in self.__dict__.items()
                if name in given or name == "type"
            }
        )


class TurnEntry(BaseEntry):
    """A task or a thread begins, and the counters start again."""

    type: Literal["turn"] = "turn"
    id: str
    ttl: float | None = None  # of a thread's trace, in seconds


class SetupEntry(BaseEntry):
    """The system prompt and the tools from here on."""

    type: Literal["setup"] = "setup"
    system: str
    tools: list[dict[str, Any]]


class HistoryEntry(BaseEntry):
    """These messages replace what the model sees."""

    type: Literal["history"] = "history"
    ttl: float | None = None
    messages: list[dict[str, Any]]


class UserEntry(BaseEntry):
    """Blocks for the next user message: a turn's opening, or a notice from Arc."""

    type: Literal["user"] = "user"
    notice: str = ""  # its kind; empty for an opening
    content: list[Block]
    shared: int = 0  # so many of the blocks are the same for the thread's siblings
    setting: dict[str, Any] = Field(default_factory=dict)  # a thread's sandbox, skills and groups
    recalled_ids: list[str] = Field(default_factory=list)


class ReplyEntry(BaseEntry):
    """The model answered."""

    type: Literal["reply"] = "reply"
    stop_reason: str
    model: str
    content: list[Block]
    tokens: int = 0  # of the prompt and this reply, as the API counted them
    reshaped: bool = False  # a hook had changed the messages that it answers


class PartialEntry(BaseEntry):
    """The text that had arrived of a reply that was interrupted. It is never sent."""

    type: Literal["partial"] = "partial"
    text: str


class CallEntry(BaseEntry):
    """A flow or Arc itself calls a tool, with no model involved.

    Arc does so before a thread's first message: to give it a file, to preview a table for it, to
    check that an earlier result still holds, or to run an earlier episode's code.
    """

    type: Literal["call"] = "call"
    id: str
    name: str
    input: dict[str, Any]
    purpose: Literal["stage", "file", "preview", "check", "code"] = "stage"


class ToolChangeEntry(BaseEntry):
    """A hook changed a call's arguments."""

    type: Literal["tool_change"] = "tool_change"
    id: str
    input: dict[str, Any]


class ToolStartEntry(BaseEntry):
    """A call is about to have its effect."""

    type: Literal["tool_start"] = "tool_start"
    id: str


class ToolWaitEntry(BaseEntry):
    """A started call stopped before any effect, to wait for approval."""

    type: Literal["tool_wait"] = "tool_wait"
    id: str


class ToolResultEntry(BaseEntry):
    """A call has finished. This is also what the tool executor returns."""

    type: Literal["tool_result"] = "tool_result"
    id: str
    content: str | list[Block]
    invalid: bool = False  # there is no such tool, or the arguments do not fit
    interrupted: bool = False  # it was cut short by a crash, so its outcome is unknown
    finish: Any = None  # what the tool ended the turn with; see `finishes`
    is_error: bool = False
    raw: bool = False  # `content` is the tool's own output, with nothing added for a model
    evidence: Evidence | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def finishes(self) -> bool:
        return "finish" in self.model_fields_set  # None is a value that it may finish with

    @property
    def exit_code(self) -> int | None:
        return self.evidence.exit_code if self.evidence else None


class MailEntry(BaseEntry):
    """A message from the user, which waits for the next step."""

    type: Literal["mail"] = "mail"
    text: str


class CompactedEntry(BaseEntry):
    """A summary takes the place of the messages before `cut`."""

    type: Literal["compacted"] = "compacted"
    summary: str
    cut: int


class WithdrawnEntry(BaseEntry):
    """The turns that were refused are no longer sent, and `content` takes their place."""

    type: Literal["withdrawn"] = "withdrawn"
    content: list[Block]


class EscalatedEntry(BaseEntry):
    """An item has failed, and starts again from its first message on this model."""

    type: Literal["escalated"] = "escalated"
    model: str


class EvidenceEntry(BaseEntry):
    """What was observed outside a finished call."""

    type: Literal["evidence"] = "evidence"
    evidence: Evidence


class EndEntry(BaseEntry):
    """The turn is over."""

    type: Literal["end"] = "end"
    status: EpisodeStatus
    text: str = ""
    error: str | None = None
    document: str | None = None  # a typed answer, as JSON
    output: Any = None  # from a tool that finished the turn, or from a flow
    sources: dict[str, ValueSource] = Field(default_factory=dict)  # of the document's values
    reused_from: str | None = None  # the episode whose answer serves


class FlowEntry(BaseEntry):
    """The flow that a task runs, and its inputs. It opens the task's flow log."""

    type: Literal["flow"] = "flow"
    format_version: int
    flow: dict[str, Any]
    prompt: str
    regions: dict[str, str]


class StageEntry(Visit, BaseEntry):
    """A visit to a flow's stage begins, or has ended."""

    type: Literal["stage", "stage_end"]

    @property
    def visit(self) -> Visit:
        return Visit(**{name: getattr(self, name) for name in Visit.model_fields})


class DamagedEntry(BaseEntry):
    """Stands in for an entry that cannot be read."""

    type: Literal["damaged"] = "damaged"


Entry = (
    TurnEntry
    | SetupEntry
    | HistoryEntry
    | UserEntry
    | ReplyEntry
    | PartialEntry
    | CallEntry
    | ToolChangeEntry
    | ToolStartEntry
    | ToolWaitEntry
    | ToolResultEntry
    | MailEntry
    | CompactedEntry
    | WithdrawnEntry
    | EscalatedEntry
    | EvidenceEntry
    | EndEntry
    | FlowEntry
    | StageEntry
    | DamagedEntry
)
RawEntry = dict[str, Any]  # as stored, for code that copies, masks or erases a log of any kind

_ENTRY: TypeAdapter[Entry] = TypeAdapter(
    Annotated[Entry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


def parse_entry(raw: RawEntry) -> Entry:
    """Raises ValueError if it is no entry of a conversation."""
    return _ENTRY.validate_python(raw)


def evidence_of(entry: Entry) -> Evidence | None:
    return entry.evidence if isinstance(entry, ToolResultEntry | EvidenceEntry) else None
