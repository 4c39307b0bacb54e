"""Answering a task's requests from a recording. Nothing here can reach a model."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic_core import to_json

from arc._agent.hooks import REPLY_AGAIN
from arc._agent.journal import MAIL_OPENING
from arc._core.errors import (
    ConfigError,
    ContextOverflowError,
    ModelError,
    UnaffordablePrompt,
)
from arc._core.events import Event, ThreadEnd, ThreadStart
from arc._core.memory import Notes
from arc._core.models import (
    Meter,
    ModelChoice,
    ModelReply,
    ModelRequest,
    TextListener,
    text_of,
)
from arc._core.records import Question, RunResult
from arc._core.repository import Repository, session_log
from arc._core.store import Append, Write
from arc._core.text import one_line
from arc._core.usage import Charge
from arc._replay.cassette import Cassette, Check, conversation_of, is_aside, shaping_settings
from arc._replay.comparing import Difference, Findings, RequestComparer, in_ending, in_text
from arc._replay.entries import ORCHESTRATOR, Authorship, Dialogue, Exchange, Failure
from arc._replay.portable import Portable, StoredMessages
from arc._replay.recording import Recording
from arc._runtime.runtime import TaskRequest

if TYPE_CHECKING:
    from arc._runtime.runner import TaskRunner

_MAIL = f"<arc-notice>{MAIL_OPENING}"


class Player(Cassette):
    """Gives a task the recorded replies and inputs, and notes where it goes another way."""

    def __init__(self, path: Path, portable: Portable, recording: Recording) -> None:
        super().__init__(path, portable)
        self._recording = recording
        self._dialogues: dict[str, tuple[Dialogue, StoredMessages]] = {}
        self._findings = Findings(path)

    def request(self, check: Check, prompt: str | None, options: Any) -> TaskRequest:
        """The request, with the recorded arguments for those that were left out."""
        header = self._recording.header
        given = {name: value for name, value in options.items() if value is not None}
        for name in ("task_id", "session_id"):
            if given.setdefault(name, getattr(header, name)) != getattr(header, name):
                raise ConfigError(f"A replay takes its {name} from the recording: leave it out.")
        if header.has_flow and "flow" not in given:
            raise ConfigError(f"{self.path} was recorded with a flow: give that flow again.")
        if header.is_map and "map" not in given:
            raise ConfigError(f"{self.path} was recorded by a map: replay it with the same map.")
        if header.output_type and "output_type" not in given:
            raise ConfigError(
                f"{self.path} was recorded with the output_type {header.output_type}: "
                "give that again."
            )
        recorded = header.model_dump(include={"model", "metadata", "regions", "direct"})
        prompt = self.portable.local(header.prompt) if prompt is None else prompt
        request = check(prompt, {**self.portable.local(recorded), **given, "budget_usd": None})
        history = request.history if "history" in given else self.portable.local(header.history)
        return replace(request, history=history)

    async def run(self, runner: "TaskRunner", request: TaskRequest) -> RunResult:
        runtime, header = runner.runtime, self._recording.header
        repository, self._control = runtime.repository, runner.control
        authorship = Authorship(**self.portable.stored(Authorship.of(runtime).model_dump()))
        settings = self.portable.stored(shaping_settings(runtime.settings))
        self._comparer = RequestComparer(header, authorship, settings, runtime.sandbox)
        if runtime.sandbox != header.sandbox:
            detail = f"recorded {header.sandbox or 'none'}, now {runtime.sandbox or 'none'}"
            self._findings.warn(ORCHESTRATOR, Difference("the sandbox", detail))
        if not await repository.entries(session_log(header.session_id)):
            await repository.commit(list(self._past(repository)))
        result = await self._attached(runner).run(request)
        if result.status in ("completed", "failed") and not self._findings.mismatch:
            self._check_all_was_played()
        result.warnings += self._findings.warnings.values()
        if self._findings.mismatch and (task := await repository.tasks.get(result.task_id)):
            failed = {"status": "failed", "error": self._findings.mismatch, "reason": None}
            failed |= {"text": "", "output": None}
            await repository.commit([repository.tasks.put(task.model_copy(update=failed))])
            return result.model_copy(update=failed)
        return result

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        if self._findings.mismatch:
            raise ModelError(self._findings.mismatch)
        conversation = conversation_of(meter)
        find = self._aside if is_aside(on_text) else self._step
        exchange = await find(conversation, request)
        if exchange.failure:
            raise _error(exchange.failure)
        assert exchange.reply
        # An older recording holds the text of a refused reply.
        content = [] if exchange.reply.stop_reason == "refusal" else exchange.reply.content
        reply = replace(exchange.reply, content=self.portable.local(content))
        if request.on_begin:
            request.on_begin()
        if on_text and (text := text_of(reply.content)):
            on_text(text, False)
        tier = self.resolve(request.model).tier
        meter.charge(Charge(payer=meter.payer, model=reply.model, tier=tier, tokens=reply.usage))
        return reply

    def resolve(self, name: str) -> ModelChoice:
        facts = self._recording.models.get(name)
        return ModelChoice(facts.tier, facts.model) if facts else self.models.resolve(name)

    def context_limit(self, name: str) -> int:
        facts = self._recording.models.get(name)
        return facts.context_limit if facts else self.models.context_limit(name)

    def max_output(self, name: str) -> int:
        facts = self._recording.models.get(name)
        return facts.max_output if facts else self.models.max_output(name)

    def can_search(self, name: str) -> bool:
        return self._recording.header.can_search

    def prompt_input(self, episode_id: str | None, name: str, live: Notes) -> Notes:
        return self._input(episode_id, name) or live

    def known_answer(self, question: Question) -> str | None:
        # It is the live question that says which kind it is, so a recording can approve nothing.
        if question.kind != "question":
            return None
        recorded = self._input(question.episode_id, f"question {question.id}")
        return recorded.text if recorded else None

    def known_denial(self, episode_id: str | None, call_id: str) -> str | None:
        denial = self._input(episode_id, f"denial {call_id}")
        return denial.text if denial else None

    def allows_follow_up(self, episode_id: str | None, kind: str) -> bool:
        """Only if the next recorded step answers one of Arc's, and not a hook's or the user's."""
        conversation = episode_id or ORCHESTRATOR
        steps = self._recording.steps[conversation]
        blocks = (
            [block for message in steps[0].sent[-1:] for block in message["content"]]
            if steps
            else []
        )
        text = text_of(blocks)
        if steps and REPLY_AGAIN not in text and _MAIL not in text:
            return True
        detail = f"the recording has no reply to {kind!r}, so it was skipped"
        self._findings.warn(conversation, Difference("a follow-up of Arc's", detail))
        return False

    async def _step(self, conversation: str, request: ModelRequest) -> Exchange:
        if conversation not in self._dialogues:
            earlier = self._recording.header.earlier_messages(conversation)
            self._dialogues[conversation] = Dialogue(earlier), StoredMessages(self.portable)
        dialogue, converter = self._dialogues[conversation]
        messages = await asyncio.to_thread(converter.of, request.messages)
        exchanges = self._recording.next_step(conversation)
        if not exchanges:
            await self._run_out(conversation, dialogue.step + 1)
        for exchange in exchanges:
            dialogue.apply(exchange)
        start = min(exchange.kept for exchange in exchanges)
        differences = await asyncio.to_thread(
            lambda: [
                *self._in_setup(conversation, exchange.model, dialogue, request),
                *self._comparer.in_messages(self._remasked(dialogue, start), messages, start),
            ]
        )
        for difference in differences:
            if difference.is_fatal:
                self._fail(conversation, f"step {exchange.step}", difference)
            self._findings.warn(conversation, difference)
        if conversation == ORCHESTRATOR:
            await self._keep_pace(exchange)
        return exchange

    async def _aside(self, conversation: str, request: ModelRequest) -> Exchange:
        """Find the same request, or the next of its kind, since its material is tool output."""
        system = self.portable.stored(request.system)
        sent = await asyncio.to_thread(StoredMessages(self.portable).of, request.messages)
        unplayed = self._recording.asides[conversation]
        alike = [exchange for exchange in unplayed if (exchange.system or "") == system]
        if not alike:  # these prompts are all Arc's own, so an upgrade may have reworded it
            step = self._dialogues[conversation][0].step if conversation in self._dialogues else 0
            alike = [exchange for exchange in unplayed if exchange.step == step][:1]
            for exchange in alike:
                was = exchange.system or ""
                for difference in in_text("the prompt of a request between steps", was, system):
                    self._findings.warn(conversation, difference)
        if not alike:
            detail = f"none was recorded with the system prompt {one_line(system, 70)!r}"
            self._fail(conversation, "between steps", Difference("a request", detail))
        exchange = next((each for each in alike if each.sent == sent), alike[0])
        unplayed.remove(exchange)
        return exchange

    def _remasked(self, dialogue: Dialogue, start: int) -> list[dict[str, Any]]:
        """The recorded messages, masked again: this process may know more secrets and folders."""
        return [*dialogue.messages[:start], *self.portable.stored(dialogue.messages[start:])]

    def _in_setup(
        self, conversation: str, model: str, was: Dialogue, request: ModelRequest
    ) -> Iterator[Difference]:
        system, tools = self.portable.stored([request.system, request.tools])
        yield from in_text("the model", model, request.model)
        yield from self._comparer.in_system(conversation, self.portable.stored(was.system), system)
        yield from self._comparer.in_tools(self.portable.stored(was.tools), tools)

    async def _keep_pace(self, exchange: Exchange) -> None:
        """Let happen what happened while the recorded model was writing this reply."""
        steps, live = self._recording.steps[ORCHESTRATOR], self._control.live
        if live is None:
            return
        for episode_id in exchange.after:
            ending = self._recording.endings.get(episode_id)
            if ending and ending.status != "cancelled":
                await live.wait_for_thread(episode_id)
        if steps and steps[0].sent:
            for block in steps[0].sent[-1]["content"]:
                if block["type"] == "text" and block["text"].startswith(_MAIL):
                    mail = block["text"].removeprefix(_MAIL).removesuffix("</arc-notice>")
                    live.send(self.portable.local(mail))

    async def _run_out(self, conversation: str, step: int) -> NoReturn:
        ending = self._recording.endings.get(conversation)
        if ending and conversation != ORCHESTRATOR:  # it may have been stopped from outside
            if ending.status == "cancelled" and self._control.live:
                await asyncio.shield(self._control.live.cancel_thread(conversation))
            if ending.status == "timed_out":
                raise ModelError(ending.error or "The thread timed out.")
        how = f"it ended as {ending.status}" if ending else "the recording stops"
        detail = f"{how} after step {step - 1}, and now it asks for more"
        self._fail(conversation, f"step {step}", Difference("the number of steps", detail))

    def _check_all_was_played(self) -> None:
        for conversation, steps in self._recording.steps.items():
            ending = self._recording.endings.get(conversation)
            if steps and not (ending and ending.status == "cancelled"):
                unplayed = Difference("the number of steps", "this one was never asked for")
                self._findings.fail(conversation, f"step {steps[0].step}", unplayed)
                return

    def _watch(self, event: Event) -> None:
        if isinstance(event, ThreadStart):
            self._findings.actions[event.episode_id or ""] = event.action
        elif isinstance(event, ThreadEnd) and not self._findings.mismatch:
            ending = self._recording.endings.get(event.episode.id)
            for difference in in_ending(ending, event.episode) if ending else ():
                self._findings.warn(event.episode.id, difference)

    def _past(self, repository: Repository) -> Iterator[Write]:
        header = self._recording.header
        for entry in self.portable.local(header.session):
            yield Append(session_log(header.session_id), to_json(entry))
        for episode in self._recording.earlier_episodes:
            yield repository.episodes.put(episode.model_copy(update={"scope": repository.scope}))

    def _input(self, episode_id: str | None, name: str) -> Notes | None:
        found = self._recording.inputs.get((episode_id or ORCHESTRATOR, name))
        return Notes(self.portable.local(found.text), found.ids) if found else None

    def _fail(self, conversation: str, when: str, difference: Difference) -> NoReturn:
        """Stop the whole task, which would otherwise carry on around one failed thread."""
        self._findings.fail(conversation, when, difference)
        self._control.cancel_requested = True
        if self._control.live:
            self._control.live.cancel()
        raise ModelError(self._findings.mismatch)


def _error(failure: Failure) -> BaseException:
    if failure.kind == "unaffordable":
        return UnaffordablePrompt("budget", failure.message)
    return (ContextOverflowError if failure.kind == "overflow" else ModelError)(failure.message)
