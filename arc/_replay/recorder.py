"""Writing down a task's requests, replies and inputs as they happen."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arc._core.errors import ConfigError, ContextOverflowError, ModelError, UnaffordablePrompt
from arc._core.events import Event, ThreadEnd, ToolEnd
from arc._core.memory import Notes
from arc._core.models import Meter, ModelChoice, ModelReply, ModelRequest, TextListener
from arc._core.records import Question, RunResult
from arc._core.repository import session_log
from arc._core.text import in_common, new_id
from arc._replay.cassette import Cassette, conversation_of, is_aside, shaping_settings
from arc._replay.entries import (
    ENTRY,
    ORCHESTRATOR,
    Authorship,
    Dialogue,
    EarlierEpisode,
    Ending,
    Exchange,
    Failure,
    Header,
    Input,
    ModelFacts,
    RecordingEntry,
)
from arc._replay.portable import Portable, StoredMessages
from arc._replay.recording import (
    append_entry,
    as_json,
    may_be_replaced,
    read_recording,
    write_recording,
)
from arc._runtime.runtime import Runtime, TaskRequest

if TYPE_CHECKING:
    from arc._runtime.runner import TaskRunner

_EPISODE_ID = re.compile(r"\bep_[0-9a-f]{16}\b")
_DENIALS = ("Not run:", "Skipped:")  # by a person, a rule or a hook


class Recorder(Cassette):
    """Passes a task's requests on to the models, and writes them down."""

    def __init__(self, path: Path, portable: Portable) -> None:
        super().__init__(path, portable)
        self._task_id: str | None = None
        self._is_running = False
        self._noted: set[str] = set()  # names of models, and ids of episodes
        self._ended: list[str] = []

    async def run(self, runner: "TaskRunner", request: TaskRequest) -> RunResult:
        runtime = runner.runtime
        if self._is_running or self._task_id not in (None, request.task_id):
            raise ConfigError(
                f"{self.path} is the recording of {self._task_id}, and holds one task. "
                "Make another Arc, with another file, for each task."
            )
        self._task_id, self._is_running = request.task_id, True
        self._repository, self._noted = runtime.repository, set()
        try:
            request = await self._open(runtime, request)
        except BaseException:
            self._task_id, self._is_running = None, False
            raise
        # One thread keeps the entries in order, and the masking off the event loop.
        self._thread = ThreadPoolExecutor(1, "arc-recorder")
        try:
            result = await self._attached(runner).run(request)
            self._note(Ending(conversation=ORCHESTRATOR, status=result.status, error=result.error))
        finally:
            self._is_running = False
            closing = self._later(self._writer.close)
            self._thread.shutdown(wait=False)
            await asyncio.shield(closing)
        if fault := self._writer.fault:
            result.warnings.append(f"The recording {self.path} is incomplete: {fault}.")
        return result

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        self.resolve(request.model)
        exchange = Exchange(
            conversation=conversation_of(meter),
            step=0,
            aside=is_aside(on_text),
            model=request.model,
            sent=[],
        )
        try:
            reply = exchange.reply = await self.models.ask(request, meter, on_text)
        except (ModelError, UnaffordablePrompt) as error:
            exchange.failure = _failure(error)
            await asyncio.shield(self._later(self._writer.add_exchange, exchange, request))
            raise
        if exchange.conversation == ORCHESTRATOR and not exchange.aside:
            exchange.after, self._ended = sorted(self._ended), []
            await self._note_earlier_episodes(reply)
        await asyncio.shield(self._later(self._writer.add_exchange, exchange, request))
        return reply

    def resolve(self, name: str) -> ModelChoice:
        choice = self.models.resolve(name)
        if self._is_running and name not in self._noted:
            self._noted.add(name)
            self._note(
                ModelFacts(
                    name=name,
                    tier=choice.tier,
                    model=choice.model,
                    context_limit=self.context_limit(name),
                    max_output=self.max_output(name),
                )
            )
        return choice

    def prompt_input(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        conversation = episode_id or ORCHESTRATOR
        self._note(Input(conversation=conversation, name=name, text=live.text, ids=live.ids))
        return live

    def answered(self, question: Question, answer: str) -> None:
        self.prompt_input(question.episode_id, f"{question.kind} {question.id}", Notes(answer, []))

    async def _open(self, runtime: Runtime, request: TaskRequest) -> TaskRequest:
        is_resumed = await runtime.repository.tasks.get(request.task_id) is not None
        try:
            if is_resumed or (request.prompt is None and request.flow is None):
                self._writer = await asyncio.to_thread(self._continued, request.task_id)
            else:
                request = replace(request, session_id=request.session_id or new_id("session"))
                header = await _header(runtime, request)
                self._writer = await asyncio.to_thread(self._begun, header)
        except OSError as error:
            raise ConfigError(
                f"Cannot write the recording {self.path}: {error.strerror}."
            ) from None
        return request

    def _begun(self, header: Header) -> "_Writer":
        if not may_be_replaced(self.path):
            raise ConfigError(f"{self.path} exists and is not a recording. Name another file.")
        header = Header.model_validate(self.portable.stored(as_json(header)))
        return _Writer(self.path, self.portable, header, [])

    def _continued(self, task_id: str) -> "_Writer":
        header, entries = read_recording(self.path) if self.path.exists() else (None, [])
        if header is None or header.task_id != task_id:
            raise ConfigError(
                f"{self.path} does not hold the beginning of {task_id}, so the rest cannot be "
                "recorded. Name the file that does, or go on without recording."
            )
        return _Writer(self.path, self.portable, header, entries)

    def _watch(self, event: Event) -> None:
        if isinstance(event, ThreadEnd):
            episode = event.episode
            self._ended.append(episode.id)
            outcome = episode.model_dump(include={"status", "error", "artifacts"})
            self._note(Ending(conversation=episode.id, **outcome))
        elif isinstance(event, ToolEnd) and event.is_error and event.output.startswith(_DENIALS):
            self.prompt_input(event.episode_id, f"denial {event.call_id}", Notes(event.output, []))

    async def _note_earlier_episodes(self, reply: ModelReply) -> None:
        calls = [block["input"] for block in reply.content if block["type"] == "tool_use"]
        for episode_id in set(_EPISODE_ID.findall(str(calls))) - self._noted:
            self._noted.add(episode_id)
            episode = await self._repository.episodes.get(episode_id)
            if episode and episode.task_id != self._task_id:
                self._note(EarlierEpisode(episode=episode))

    def _note(self, entry: RecordingEntry) -> None:
        self._thread.submit(self._writer.add, entry)

    def _later(self, work: Callable[..., None], *arguments: Any) -> "asyncio.Future[None]":
        return asyncio.wrap_future(self._thread.submit(work, *arguments))


async def _header(runtime: Runtime, request: TaskRequest) -> Header:
    assert request.session_id
    return Header(
        task_id=request.task_id,
        session_id=request.session_id,
        prompt=request.prompt,
        model=request.model,
        history=request.history,
        metadata=request.metadata,
        regions=request.regions,
        direct=request.direct,
        is_map=request.map is not None,
        has_flow=request.flow is not None,
        output_type=request.output_type.__name__ if request.output_type else None,
        sandbox=runtime.sandbox,
        can_search=runtime.models.can_search("fast"),
        settings=shaping_settings(runtime.settings),
        authorship=Authorship.of(runtime),
        session=await runtime.repository.raw_entries(session_log(request.session_id)),
    )


def _failure(error: BaseException) -> Failure:
    if isinstance(error, UnaffordablePrompt):
        return Failure(kind="unaffordable", message=str(error))
    is_overflow = isinstance(error, ContextOverflowError)
    return Failure(kind="overflow" if is_overflow else "error", message=str(error))


class _Writer:
    """Adds entries to the file, blocking. A full disk spoils the recording, but not the task."""

    def __init__(
        self, path: Path, portable: Portable, header: Header, entries: list[RecordingEntry]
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
        write_recording(path, [header, *entries])

    def add(self, entry: RecordingEntry) -> None:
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
            write_recording(self._path, [self._header, *self._entries])
        except OSError as error:
            self.fault = self.fault and error.strerror
        else:
            self.fault = None

    def _stored(self, entry: RecordingEntry) -> Any:
        return ENTRY.validate_python(self._portable.stored(as_json(entry)))

    def _write(self, entry: RecordingEntry) -> None:
        self._entries.append(entry)
        try:
            if not self.fault:
                append_entry(self._path, entry)
        except OSError as error:
            self.fault = error.strerror

    def _dialogue(self, conversation: str) -> tuple[Dialogue, StoredMessages]:
        if conversation not in self._dialogues:
            dialogue = Dialogue(self._header.earlier_messages(conversation))
            self._dialogues[conversation] = dialogue, StoredMessages(self._portable)
        return self._dialogues[conversation]
