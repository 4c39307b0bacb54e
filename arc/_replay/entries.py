"""What a recording holds. A conversation is "orchestrator" or an episode id."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter

from arc._core.entries import parse_entry
from arc._core.models import Block, ModelReply
from arc._core.records import Artifact, Episode
from arc._core.transcript import Transcript
from arc._runtime.runtime import Runtime

FORMAT = "arc-recording"
VERSION = 1
ORCHESTRATOR = "orchestrator"

StoredMessage = dict[str, Any]  # a message


class Authorship(BaseModel):
    """Which parts of a task's requests are Arc's own, and which the user's."""

    builtin_tools: list[str]
    builtin_skills: list[str]
    orchestrator: list[str]  # the user's texts in its system prompt
    thread: list[str]

    @classmethod
    def of(cls, runtime: Runtime) -> "Authorship":
        settings, package = runtime.settings, Path(__file__).parents[1]
        builtin = [skill.name for skill in runtime.skills if skill.folder.is_relative_to(package)]
        texts = [settings.prompts.get("orchestrator", ""), settings.system_prompt]
        texts += [f"{s.name}: {s.description}" for s in runtime.skills if s.name not in builtin]
        return cls(
            builtin_tools=runtime.toolset.builtin_names,
            builtin_skills=builtin,
            orchestrator=[text.strip() for text in texts if text.strip()],
            thread=[settings.prompts["thread"]] if "thread" in settings.prompts else [],
        )


class Header(BaseModel):
    type: Literal["arc-recording"] = "arc-recording"
    version: int = VERSION
    task_id: str
    session_id: str
    prompt: str | None
    model: str | None = None
    history: list[StoredMessage] | None = None
    metadata: dict[str, Any] | None = None
    regions: dict[str, str] | None = None
    direct: bool = False
    is_map: bool = False
    has_flow: bool = False
    output_type: str | None = None
    sandbox: str | None = None
    can_search: bool = False
    settings: dict[str, Any] = {}
    authorship: Authorship | None = None  # the first release recorded none
    session: list[dict[str, Any]] = []  # its journal before this task

    def earlier_messages(self, conversation: str) -> list[StoredMessage]:
        entries = self.session if conversation == ORCHESTRATOR else []
        return [message.as_dict() for message in Transcript.of(map(parse_entry, entries)).messages]


class ModelFacts(BaseModel):
    type: Literal["model"] = "model"
    name: str
    tier: str
    model: str
    context_limit: int
    max_output: int


class Input(BaseModel):
    """The clock, a listing, environment lines, instructions, notes, an answer or a denial."""

    type: Literal["input"] = "input"
    conversation: str
    name: str
    text: str
    ids: list[str] = []


class Failure(BaseModel):
    kind: Literal["error", "overflow", "unaffordable"]
    message: str


class Exchange(BaseModel):
    """One request and its outcome. It repeats nothing of the step before it."""

    type: Literal["exchange"] = "exchange"
    conversation: str
    step: NonNegativeInt
    aside: bool = False  # a compaction, a summary or a search, made after `step`
    model: str
    system: str | None = None
    tools: list[dict[str, Any]] | None = None
    kept: NonNegativeInt = 0  # so many messages are those of the step before, with its reply
    sent: list[StoredMessage]
    after: list[str] = []  # threads that ended between the orchestrator's last reply and this one
    reply: ModelReply | None = None
    failure: Failure | None = None


class EarlierEpisode(BaseModel):
    """One of another task, which the orchestrator named."""

    type: Literal["earlier_episode"] = "earlier_episode"
    episode: Episode


class Ending(BaseModel):
    type: Literal["ending"] = "ending"
    conversation: str
    status: str
    error: str | None = None
    artifacts: list[Artifact] = []


RecordingEntry = Header | ModelFacts | Input | Exchange | EarlierEpisode | Ending
ENTRY: TypeAdapter[RecordingEntry] = TypeAdapter(
    Annotated[RecordingEntry, Field(discriminator="type")]
)


class Dialogue:
    """A conversation's whole request, as the fold of its exchanges."""

    def __init__(self, earlier: list[StoredMessage]) -> None:
        self.step = 0
        self.system = ""
        self.tools: list[dict[str, Any]] = []
        self.messages = earlier
        self._reply: list[Block] = []

    @property
    def with_reply(self) -> list[StoredMessage]:
        reply = [{"role": "assistant", "content": self._reply}] if self._reply else []
        return [*self.messages, *reply]

    def apply(self, exchange: Exchange) -> None:
        self.step = exchange.step
        self.system = self.system if exchange.system is None else exchange.system
        self.tools = self.tools if exchange.tools is None else exchange.tools
        self.messages = [*self.with_reply[: exchange.kept], *exchange.sent]
        self._reply = exchange.reply.content if exchange.reply else []
