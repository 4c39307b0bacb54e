"""Writing down a task's requests, replies and inputs as they happen."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from arc._core.errors import ConfigError, ContextOverflowError, ModelError, UnaffordablePrompt
from arc._core.events import Event, ThreadEnd, ToolEnd
from arc._core.memory import Notes
from arc._core.models import Meter, ModelChoice, ModelReply, ModelRequest, TextListener
from arc._core.records import Question, RunResult
from arc._core.repository import session_log
from arc._core.text import new_id
from arc._orchestration.control import Control
from arc._orchestration.request import TaskRequest
from arc._orchestration.services import Services
from arc._replay import file
from arc._replay.deck import Deck, Publish, RunTask, conversation_of, is_aside
from arc._replay.entries import (
    ORCHESTRATOR,
    EarlierEpisode,
    Ending,
    Entry,
    Exchange,
    Failure,
    Header,
    Input,
    ModelFacts,
)
from arc._replay.portable import Portable
from arc._replay.settings import shaping_settings
from arc._replay.writer import Writer

_EPISODE_ID = re.compile(r"\bep_[0-9a-f]{16}\b")
_DENIALS = ("Not run:", "Skipped:")  # by a person, a rule or a hook


class Recorder(Deck):
    def __init__(self, path: Path, portable: Portable) -> None:
        super().__init__(path, portable)
        self._task_id: str | None = None
        self._is_running = False
        self._noted: set[str] = set()  # names of models, and ids of episodes
        self._ended: list[str] = []

    async def run(
        self,
        run_task: RunTask,
        services: Services,
        request: TaskRequest,
        control: Control,
        publish: Publish,
    ) -> RunResult:
        if self._is_running or self._task_id not in (None, request.task_id):
            raise ConfigError(
                f"{self.path} is the recording of {self._task_id}, and holds one task. "
                "Make another Arc, with another file, for each task."
            )
        self._task_id, self._is_running = request.task_id, True
        self._repository, self._noted = services.repository, set()
        try:
            request = await self._open(services, request)
        except BaseException:
            self._task_id, self._is_running = None, False
            raise
        # One thread keeps the entries in order, and the masking off the event loop.
        self._thread = ThreadPoolExecutor(1, "arc-recorder")
        try:
            result = await run_task(
                self._taped(services), request, control, self._watching(publish)
            )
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

    def text(self, episode_id: str | None, name: str, live: str) -> str:
        self._note(Input(conversation=episode_id or ORCHESTRATOR, name=name, text=live))
        return live

    def notes(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        conversation = episode_id or ORCHESTRATOR
        self._note(Input(conversation=conversation, name=name, text=live.text, ids=live.ids))
        return live

    def answered(self, question: Question, answer: str) -> None:
        self.text(question.episode_id, f"{question.kind} {question.id}", answer)

    async def _open(self, services: Services, request: TaskRequest) -> TaskRequest:
        is_resumed = await services.repository.tasks.get(request.task_id) is not None
        try:
            if is_resumed or (request.prompt is None and request.flow is None):
                self._writer = await asyncio.to_thread(self._continued, request.task_id)
            else:
                request = replace(request, session_id=request.session_id or new_id("session"))
                header = await _header(services, request)
                self._writer = await asyncio.to_thread(self._begun, header)
        except OSError as error:
            raise ConfigError(
                f"Cannot write the recording {self.path}: {error.strerror}."
            ) from None
        return request

    def _begun(self, header: Header) -> Writer:
        if not file.may_be_replaced(self.path):
            raise ConfigError(f"{self.path} exists and is not a recording. Name another file.")
        header = Header.model_validate(self.portable.stored(file.as_json(header)))
        return Writer(self.path, self.portable, header, [])

    def _continued(self, task_id: str) -> Writer:
        header, entries = file.read(self.path) if self.path.exists() else (None, [])
        if header is None or header.task_id != task_id:
            raise ConfigError(
                f"{self.path} does not hold the beginning of {task_id}, so the rest cannot be "
                "recorded. Name the file that does, or go on without recording."
            )
        return Writer(self.path, self.portable, header, entries)

    def _watch(self, event: Event) -> None:
        if isinstance(event, ThreadEnd):
            episode = event.episode
            self._ended.append(episode.id)
            outcome = episode.model_dump(include={"status", "error", "artifacts"})
            self._note(Ending(conversation=episode.id, **outcome))
        elif isinstance(event, ToolEnd) and event.is_error and event.output.startswith(_DENIALS):
            self.text(event.episode_id, f"denial {event.call_id}", event.output)

    async def _note_earlier_episodes(self, reply: ModelReply) -> None:
        calls = [block["input"] for block in reply.content if block["type"] == "tool_use"]
        for episode_id in set(_EPISODE_ID.findall(str(calls))) - self._noted:
            self._noted.add(episode_id)
            episode = await self._repository.episodes.get(episode_id)
            if episode and episode.task_id != self._task_id:
                self._note(EarlierEpisode(episode=episode))

    def _note(self, entry: Entry) -> None:
        self._thread.submit(self._writer.add, entry)

    def _later(self, work: Callable[..., None], *arguments: Any) -> "asyncio.Future[None]":
        return asyncio.wrap_future(self._thread.submit(work, *arguments))


async def _header(services: Services, request: TaskRequest) -> Header:
    assert request.session_id
    return Header(
        task_id=request.task_id,
        session_id=request.session_id,
        prompt=request.prompt,
        model=request.model,
        history=request.history,
        metadata=request.metadata,
        regions=request.regions,
        has_flow=request.flow is not None,
        output_type=request.output_type.__name__ if request.output_type else None,
        sandbox=services.sandbox,
        can_search=services.models.can_search("fast"),
        settings=shaping_settings(services.settings),
        session=await services.repository.entries(session_log(request.session_id)),
    )


def _failure(error: BaseException) -> Failure:
    if isinstance(error, UnaffordablePrompt):
        return Failure(kind="unaffordable", message=str(error))
    is_overflow = isinstance(error, ContextOverflowError)
    return Failure(kind="overflow" if is_overflow else "error", message=str(error))
