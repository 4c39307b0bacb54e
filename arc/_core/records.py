"""What Arc stores and returns."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    SerializerFunctionWrapHandler,
    computed_field,
    model_serializer,
    model_validator,
)

from arc._core import html
from arc._core.text import new_id, one_line
from arc._core.time_zone import TimeZone
from arc._core.usage import Tokens, Usage

FORMAT_VERSION = 1
RERUN = "rerun"  # starts the id of the episode that stands for a rerun's writes

EpisodeStatus = Literal["completed", "incomplete", "failed", "timed_out", "step_limit", "cancelled"]
RunStatus = Literal["completed", "failed", "paused", "cancelled"]
HitKind = Literal["episode", "memo", "memory"]


def now() -> datetime:
    return datetime.now(UTC)


def _in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


Time = Annotated[datetime, AfterValidator(_in_utc)]


class Record(BaseModel):
    """Anything kept in a store."""

    id: str
    scope: str = "default"
    created_at: Time = Field(default_factory=now)


class Artifact(BaseModel):
    """A file that a thread delivered, as found on disk. `path` is relative to the workspace."""

    path: str
    size: int
    sha256: str


class ToolCall(BaseModel):
    """One tool call, as the tool executor saw it."""

    name: str
    id: str = ""
    arguments: str = ""  # shortened; the trace has them whole
    is_error: bool = False
    exit_code: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class ValueSource(BaseModel):
    """Where one value of a typed answer came from, as Arc has checked it."""

    # Arc found the value; or found the passage that the model gave for it; or the value can only
    # have been seen in a picture; or none of these.
    status: Literal["found", "quoted", "image", "unverified"]
    path: str = ""
    place: str = ""  # such as "page 2", "sheet Sales", "line 14" or "row 3"
    passage: str = ""


class Figure(BaseModel):
    """A number in an answer, a report or a delivered file, and where Arc saw it before."""

    text: str  # as it was written
    # A tool's output or a document showed it; or the user or a recalled note gave it; or neither.
    status: Literal["observed", "given", "unverified"]
    start: int = 0  # of `text`, in the answer or the report
    file: str = ""  # the delivered file that it stands in, if it does
    episode_id: str | None = None  # of the thread that observed it
    call_id: str = ""
    tool: str = ""
    path: str = ""  # of the document, if it was read in one
    place: str = ""  # in that document, such as "page 2" or "line 14"
    line: int = 0  # of that call's output
    excerpt: str = ""


def is_rerun(episode_id: str) -> bool:
    """Such an episode holds no finding, so it stays out of memory."""
    return episode_id.startswith(f"{RERUN}_")


def unverified_in(sources: Mapping[str, ValueSource]) -> list[str]:
    """The paths of the single values that have no source."""
    holders = {path.partition(".")[0] for path in sources if "." in path}
    return [p for p, each in sources.items() if each.status == "unverified" and p not in holders]


class Episode(Record):
    """How one thread ended. The model wrote `summary`; Arc observed the rest."""

    id: str = Field(default_factory=lambda: new_id("ep"))
    task_id: str = ""
    session_id: str = ""
    index: int = 0
    action: str = ""
    summary: str
    report: str = ""  # the whole of it, if `summary` is shorter or in other words
    status: EpisodeStatus = "completed"
    error: str | None = None
    output: Any = None  # the answer of a typed thread, as JSON
    sources: dict[str, ValueSource] = {}  # by each value's path in `output`, such as "lines.0.sum"
    figures: list[Figure] = []  # of its report, and of the files that it delivered
    is_row: bool = False  # an item of a typed batch, whose digest stands for it in memory
    reused_from: str | None = None  # the episode that has its output, so no model was asked
    tool_calls: list[ToolCall] = []
    files_read: list[str] = []
    files_inferred: list[str] = []  # of those, the ones that its code only named
    files_modified: list[str] = []
    file_hashes: dict[str, str] = {}  # SHA-256 of each file as the thread last saw it
    # SHA-256 of the files whose whole content is Arc's. With None, `artifacts` stand for them.
    written_hashes: dict[str, str] | None = None
    artifacts: list[Artifact] = []
    replaced: dict[str, str] = {}  # by the path of an artifact, where its earlier version is kept
    left_behind: dict[str, str] = {}  # by path, why a change did not come home from its sandbox
    warnings: list[str] = []
    model: str = ""
    tier: str = ""
    sandbox: str | None = None  # the backend that ran its commands
    skills: list[str] = []
    tool_groups: dict[str, str] = {}  # those it was offered, each with its signal
    steps: int = 0
    usage: Tokens = Field(default_factory=Tokens)
    duration_ms: int = 0
    parent_episode_ids: list[str] = []
    recalled_ids: list[str] = []  # notes that the task was shown, so not its own findings

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success(self) -> bool:
        return self.status == "completed"

    @model_validator(mode="before")
    @classmethod
    def _accept_success_for_status(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("success") is False:
            return {"status": "failed", **value}
        return value

    def _repr_html_(self) -> str:
        calls = [
            (call.name, call.arguments, "error" if call.is_error else "ok")
            for call in self.tool_calls
        ]
        facts = {
            "Model": self.model,
            "Bill": _bill(self.usage) if self.usage.requests else "",
            "Sandbox": self.sandbox,
            "Read": ", ".join(self.files_read),
            "Modified": ", ".join(self.files_modified),
            "Builds on": ", ".join(self.parent_episode_ids),
            "Error": self.error,
            "Warnings": " ".join(self.warnings),
        }
        parts = [
            html.paragraph(f"Episode {self.id}: {self.status}, {self.created_at:%Y-%m-%d %H:%M}"),
            html.block(f"Action: {self.action}" if self.action else ""),
            html.block(self.summary),
            html.table(("Observed", ""), [(name, text) for name, text in facts.items() if text]),
            html.table(("Tool", "Arguments", "Result"), calls),
            _artifacts(self.artifacts),
        ]
        return "".join(parts)


class Step(BaseModel):
    """A call that ran code or may have had an effect."""

    call_id: str
    tool: str
    input: dict[str, Any] = {}  # whole, with secrets masked; empty unless the tool is Arc's own
    at: float  # when it ended, in Unix time
    failed: bool = False
    raised: bool = False  # it printed a Python traceback, whatever its exit code
    scratch: bool = False  # it changed files that only its sandbox has
    read: dict[str, str] = {}  # SHA-256 by path, empty where it is not known
    wrote: dict[str, str] = {}  # likewise, and empty for a file that it deleted
    # The figures in `input` that the model took from some output, as they were or in its head.
    typed: list[Figure] = []
    shown: list[str] = []  # the files that the model itself had read since the step before

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A thread may call a custom tool hundreds of times."""
        return {name: value for name, value in dump(self).items() if value or name == "at"}


class EpisodeCode(Record):
    """A thread's steps in order, kept past its trace. It has its episode's id."""

    task_id: str
    steps: list[Step]
    contents: dict[str, str] = {}  # by a delivered Office file's SHA-256, its content's digest


class EpisodeTrace(BaseModel):
    """A thread's whole conversation. `ttl` is in seconds; None keeps it."""

    episode_id: str
    messages: list[dict[str, Any]]
    created_at: Time = Field(default_factory=now)
    ttl: float | None = None


class SessionMemo(Record):
    """The findings of one task in a session."""

    id: str = Field(default_factory=lambda: new_id("memo"))
    session_id: str = ""
    task_id: str = ""
    content: str
    source_episode_ids: list[str] = []


class LongTermMemory(Record):
    """One thing worth knowing in later sessions, and where it came from."""

    id: str = Field(default_factory=lambda: new_id("mem"))
    content: str
    category: str = "fact"
    source_memo_ids: list[str] = []
    source_episode_ids: list[str] = []
    support: int = 1  # how many episodes, or people, have vouched for it
    good_tasks: int = 0  # that it was shown to, and that were then marked right
    bad_tasks: int = 0  # or wrong
    excerpt: str = ""  # the tool output behind it, kept for when the trace has expired
    file_hashes: dict[str, str] = {}  # the files it was drawn from, as they then were
    valid_from: Time = Field(default_factory=now)
    valid_to: Time | None = None  # set when it is superseded or retired
    superseded_by: str | None = None
    reason: str | None = None  # why it is no longer active
    wrong_successor_id: str | None = None  # what had superseded it, until that was found wrong
    updated_at: Time = Field(default_factory=now)

    @property
    def active(self) -> bool:
        return self.valid_to is None and self.superseded_by is None


class Hit(BaseModel):
    """A search result. A higher score is a better match."""

    kind: HitKind
    id: str
    text: str
    score: float
    created_at: Time
    source_ids: list[str] = []

    def _repr_html_(self) -> str:
        sources = f", from {', '.join(self.source_ids)}" if self.source_ids else ""
        heading = f"{self.kind.capitalize()} {self.id}, {self.created_at:%Y-%m-%d}{sources}"
        return html.paragraph(one_line(heading, html.CELL_CHARS)) + html.block(self.text)


class Task(Record):
    """One prompt and what became of it."""

    session_id: str
    prompt: str  # with secrets masked
    prompt_hash: str = ""
    status: RunStatus | Literal["running"] = "running"
    model: str = ""
    tier: str = ""
    time_zone: TimeZone | None = None  # of the process that began it
    typed: bool = False  # it was given an `output_type`
    caller: Any = None  # as far as JSON can hold it
    metadata: dict[str, Any] = {}
    flow: str | None = None  # its name; the flow itself opens the task's flow log
    mode: Literal["direct", "map"] | None = None  # one thread or one batch, with no orchestrator
    budget_usd: float | None = None
    unlimited: bool = False  # its budget is infinite, which JSON cannot say
    budget_setting: str = ""  # the setting as it last ran; only another one replaces its budget
    workspace: str | None = None
    settings: dict[str, Any] = {}  # those that a resume keeps
    signature: str = ""  # over all that a resume keeps, by the user who ran it
    on_workers: bool = False  # some attempt has handed threads to workers
    attempt: int = 1  # goes up with each resume
    text: str = ""
    output: Any = None
    error: str | None = None
    reason: str | None = None
    figures: list[Figure] = []  # of `text`
    warnings: list[str] = []  # the orchestrator's
    updated_at: Time = Field(default_factory=now)

    @property
    def _limit_usd(self) -> float | None:
        return math.inf if self.unlimited else self.budget_usd

    def _with_budget(self, usd: float | None) -> Self:
        unlimited = usd == math.inf
        budget = {"budget_usd": None if unlimited else usd, "unlimited": unlimited}
        return self.model_copy(update=budget)

    def _signed_facts(self) -> list[Any]:
        return [self.id, self.prompt_hash, self.caller, self._limit_usd, self.settings]


class Assignment(Record):
    """What a thread was asked to do. Its id is that of the episode it will leave."""

    task_id: str
    index: int
    action: str
    model: str
    max_steps: int | None = None
    context_episode_ids: list[str] = []
    expect_files: list[str] = []
    skill: str | None = None
    local: bool = False
    background: bool = False
    batch_id: str | None = None
    files: list[str] = []  # shown in its first message
    sections: list[tuple[str, str]] = []  # a tag and its text, for the first message
    output_schema: dict[str, Any] | None = None
    rerun: bool = False  # its context episodes' code is run before its first request
    final: bool = False  # its report is the task's answer
    is_row: bool = False  # an item of a typed batch: it sees only what its reuse key covers
    table_row: str | None = None  # the item, if that is a row of a file and so a source of values
    fresh: bool = False  # it does not reuse an earlier result
    # Only a flow sets these.
    tools: list[str] | None = None
    inherited: dict[str, str] = {}  # earlier stages' files that it may replace, with their SHA-256


class Visit(BaseModel):
    """One pass through a stage of a flow."""

    name: str
    number: int  # counted for each stage, from 1
    kind: str
    status: str = "running"
    text: str = ""
    error: str | None = None
    output: Any = None
    artifacts: list[Artifact] = []


class ThreadBatch(Record):
    """One `Thread` call with `for_each`. A retry shares the episodes that had completed."""

    task_id: str
    action: str
    items: list[str]
    episode_ids: list[str]
    background: bool = False
    glob: str | None = None  # that gave the items
    template: Assignment | None = None  # what each item was made from
    items_are_json: bool = False  # each is the JSON of a dict
    table: str | None = None  # the file whose rows are the items
    places: list[str] = []  # of those rows, such as "row 3"
    out: str | None = None  # the file that the user wants the rows in
    left_out: int = 0  # items past a map's `limit`
    digest: Episode | None = None  # once every item has ended

    @property
    def is_typed(self) -> bool:
        return bool(self.template and self.template.is_row)


class ReusableResult(Record):
    """Says that an episode's output answers a request. Its id is the key of that request."""

    episode_id: str
    calls: list[dict[str, Any]] = []  # the name and input of each read that the model made
    fingerprint: str  # of those calls' results, and of the output


class MapRow(BaseModel):
    """What became of one item of a typed batch."""

    item: Any  # a path or other text, or a dict
    status: EpisodeStatus
    output: Any = None
    error: str | None = None
    reused: bool = False
    episode_id: str  # of the thread that gave the output, in an earlier task if it was reused
    # By each value's path, such as "total" or "lines.0.sum". A list or an object has that of its
    # least certain value. A null has none, nor has any value of an item that came from no file.
    sources: dict[str, ValueSource] = {}

    @property
    def unverified(self) -> list[str]:
        """The paths of the single values that have no source."""
        return unverified_in(self.sources)


class CostEstimate(BaseModel):
    """What the items past a map's `limit` would cost, at the mean of those that were tried."""

    items: int
    tokens: int
    cost_usd: float | None  # None if the model has no known price


APPROVAL_OPTIONS = ("yes", "no", "always for this task")
ONE_AT_A_TIME = "one at a time"  # a further option, when several calls are asked about together


class Question(Record):
    """A question or an approval that a task has put to a person."""

    task_id: str
    episode_id: str | None = None
    kind: Literal["question", "approval"]
    question: str
    options: list[str] = []
    tools: list[str] = []  # what an approval covers
    call_ids: list[str] = []
    concern_ids: list[str] = []  # each names a file and a reason to ask; "always" covers only these
    answer: str | None = None
    signature: str = ""  # over an approval and its answer, by the user who gave it

    @computed_field  # type: ignore[prop-decorator]
    @property
    def request_id(self) -> str:
        return self.id

    @property
    def is_open(self) -> bool:
        return self.answer is None

    def _signed_facts(self) -> list[Any]:
        covered = [self.tools, self.call_ids, self.concern_ids]
        return [self.id, self.task_id, self.question, *covered, self.answer]


class Steering(Record):
    """What a caller asked of a task while nothing ran it. The next attempt takes it."""

    id: str = Field(default_factory=lambda: new_id("steer"))
    task_id: str
    message: str | None = None  # for the orchestrator
    cancel_id: str | None = None  # a thread to cancel


class Feedback(Record):
    """That a task was right or wrong, and why. It has the task's id."""

    good: bool
    reason: str = ""
    lesson_id: str | None = None  # the memory that the reason became
    retired_ids: list[str] = []  # the memories that rested only on wrong tasks
    revived_ids: list[str] = []  # those that they had superseded


class Job(Record):
    """A task's pending consolidation. It may run once nobody holds the task."""

    task_id: str
    attempts: int = 0
    error: str | None = None
    retry_at: Time | None = None  # until then, only `consolidate()` tries it again
    memo_id: str = ""  # set once the memo is written, when `episode_ids` await the policy
    episode_ids: list[str] = []
    draft_ids: list[str] | None = None  # the memories that the rules changed in the meantime


class Forgotten(Record):
    """Salted fingerprints of what someone asked to forget, so that it is not learnt again."""

    id: str = Field(default_factory=lambda: new_id("gone"))
    salt: str
    digests: list[str]
    length: int = 0  # of a text that may occur anywhere; 0 for whole statements and ids


class RunResult(BaseModel):
    """How a task ended, or why it paused."""

    task_id: str
    session_id: str
    status: RunStatus
    text: str = ""
    output: Any = None
    figures: list[Figure] = []  # of `text`
    rows: list[MapRow] = []  # of a map, or of the task's typed batches
    estimate: CostEstimate | None = None
    episodes: list[Episode] = []
    artifacts: list[Artifact] = []
    replaced: dict[str, str] = {}  # by the path of an artifact, where its earlier version is kept
    usage: Usage = Field(default_factory=Usage)
    metadata: dict[str, Any] = {}
    error: str | None = None
    reason: str | None = None
    warnings: list[str] = []  # the orchestrator's, and the changes that did not come home

    def _repr_html_(self) -> str:
        episodes = [(e.action, e.status, e.tier, e.summary, _cost(e.usage)) for e in self.episodes]
        parts = [
            html.paragraph(f"Task {self.task_id}: {self.status}, {_bill(self.usage)}"),
            html.block(self.error or self.reason or ""),
            html.block(self.text),
            html.block("" if self.output is None else repr(self.output)),
            html.table(("Thread", "Status", "Tier", "Summary", "Cost"), episodes),
            _artifacts(self.artifacts),
        ]
        return "".join(parts)


def _artifacts(artifacts: Sequence[Artifact]) -> str:
    rows = [(each.path, f"{each.size:,}", each.sha256[:12]) for each in artifacts]
    return html.table(("Artifact", "Bytes", "SHA-256"), rows)


def _bill(usage: Tokens) -> str:
    tokens = usage.prompt_tokens + usage.output_tokens
    return f"{usage.requests:,} requests, {tokens:,} tokens, {_cost(usage)}"


def _cost(usage: Tokens) -> str:
    return "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
