"""The three steps of a turn: ask the model, run its tools, finish.

Which step comes next is read off the transcript, so a resumed turn carries on wherever its journal
left off. A thread takes the steps in `Agent.run`, and the orchestrator as the nodes of a graph.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic_core import to_json

from arc._agent.compaction import Compactor
from arc._agent.journal import FollowUp
from arc._agent.monitor import RequestMonitor
from arc._agent.tool_executor import ToolExecutor
from arc._core.entries import EndEntry, PartialEntry, ReplyEntry, SetupEntry
from arc._core.errors import ContextOverflowError, UnaffordablePrompt
from arc._core.events import StepEnd, StepStart
from arc._core.models import Meter, ModelReply, ModelRequest, Models, text_block
from arc._core.report import final_reply, whole_report
from arc._core.settings import Settings
from arc._core.transcript import GOES_ON, REFUSED

MAX_CUT_OFFS = 3
_CUT_OFF = (
    "Your reply was cut off at max_tokens ({}), so no tool call in it was run and nothing was "
    "changed. If you were making a call, make it again in smaller pieces. If you were giving your "
    "final reply, its text is kept: carry on from the very character where it stopped, with no "
    "preface, and finish briefly."
)
_REPEATING = (
    "You have repeated the same call {} times, with the same result. Do something different, or "
    "report what you have; otherwise you will be stopped."
)

StepName = Literal["model", "tools", "finish"]


class Role(Protocol):
    """What differs between the orchestrator and a thread."""

    @property
    def system(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def max_steps(self) -> int: ...

    @property
    def wrap_up_notice(self) -> str:
        """What the model is told near a limit."""

    async def before_step(self) -> None:
        """Add any notices that the next request should carry."""

    async def known_reply(self) -> str | None:
        """A final reply that is at hand, so that the model need not be asked for it."""

    async def judge(self, reply: str) -> EndEntry | FollowUp:
        """Decide whether a final reply ends the turn."""

    def out_of_steps(self) -> EndEntry:
        """How the turn ends with no steps left. It may raise Suspended instead."""


@dataclass
class Agent:
    """One conversation with a model, for one turn."""

    role: Role
    tools: ToolExecutor
    models: Models
    meter: Meter
    monitor: RequestMonitor
    settings: Settings
    check: Callable[[], None]  # raises Suspended when the task must stop
    stagger: Callable[[], Awaitable[None]]  # awaited before each request
    on_reply_begin: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        self._conversation = self.tools.conversation
        self._transcript = self._conversation.transcript
        self._hooks, self._reporter = self.tools.hooks, self.tools.reporter
        self._max_tokens = self.models.max_output(self.role.model)
        limit = self.settings.compact_at or self.models.context_limit(self.role.model) * 4 // 5
        self._compactor = Compactor(self._conversation, self.models, self.meter, limit)

    async def run(self) -> None:
        """Take steps until the turn has ended."""
        steps = {"model": self.ask_model, "tools": self.run_tools, "finish": self.finish}
        async with self.turn():
            while step := self.next_step():
                await steps[step]()

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Record the system prompt and tools, and call the hooks that surround a turn."""
        transcript, system, tools = self._transcript, self.role.system, self.tools.definitions
        # Once a turn is under way its prefix is frozen, or its thinking would no longer be valid.
        if transcript.turn.steps == 0 and (system, tools) != (transcript.system, transcript.tools):
            self._conversation.record(SetupEntry(system=system, tools=tools))
        return self._hooks.around_turn()

    def next_step(self) -> StepName | None:
        turn = self._transcript.turn
        if turn.ending:
            return None
        if self._transcript.open_calls:
            return "tools"
        return "finish" if turn.finish or turn.stop_reason not in GOES_ON else "model"

    async def ask_model(self) -> None:
        """Get the model's next reply into the journal."""
        turn, role = self._transcript.turn, self.role
        step = turn.steps + 1
        if known := await role.known_reply():
            self._reporter.stream_text(known, False)
            self._reporter.finish_text()
            entry = ReplyEntry(stop_reason="end_turn", model="", content=[text_block(known)])
            return self._conversation.record(entry)
        if step > role.max_steps:
            return self._conversation.end(role.out_of_steps())
        self.check()
        if turn.stop_reason != "pause_turn":  # a paused reply must go back as the last message
            await self._compactor.compact_if_large()
            await role.before_step()
            self._conversation.deliver_mail()
            self._warn_near_a_limit(step)

        self._reporter.emit(StepStart(step=step, model=self.models.resolve(role.model).model))
        try:
            reply = await self._request()
        except ContextOverflowError:
            if not await self._compactor.compact_after_overflow():
                raise
            reply = await self._request()
        except UnaffordablePrompt:
            # No tail is kept: until the API has counted it anew, it would be reserved by the byte.
            if not await self._compactor.compact(0):
                raise
            reply = await self._request()
        if reply.stop_reason == "refusal":
            category = f" ({reply.refusal})" if reply.refusal else ""
            self._conversation.fail(f"{REFUSED}{category}.")
        self._reporter.emit(
            StepEnd(step=step, model=reply.model, stop_reason=reply.stop_reason, usage=reply.usage)
        )
        await self._hooks.after_response(reply)

    async def run_tools(self) -> None:
        """Run the calls of the latest reply."""
        async with self.monitor.keeping_cache_warm():
            await self.tools.execute_open_calls()
        turn = self._transcript.turn
        if not turn.finish and turn.stop_reason == "tool_use":
            self._stop_if_stuck()

    async def finish(self) -> None:
        """End the turn with its final reply, or send the model back."""
        conversation, turn = self._conversation, self._transcript.turn
        if turn.finish:
            output = turn.finish.finish
            text = output if isinstance(output, str) else to_json(output).decode()
            text = whole_report(turn.replies, text, rejected=False)
            conversation.end(EndEntry(status="completed", text=text, output=output))
        elif turn.cut_offs >= MAX_CUT_OFFS:
            conversation.fail(
                f"{MAX_CUT_OFFS} replies in a row were cut off at max_tokens ({self._max_tokens})."
            )
        elif turn.cut_offs:
            conversation.notify("cut_off", _CUT_OFF.format(self._max_tokens))
        elif reply := final_reply(turn.replies):
            await self._judge(reply)
        elif turn.mail:
            conversation.deliver_mail()
        elif turn.notices["empty"]:
            conversation.fail("The model's reply was empty, twice.")
        else:
            conversation.notify(
                "empty", "Your reply was empty. Carry on, or give your final answer."
            )

    async def _request(self) -> ModelReply:
        """Ask the model once, and journal its reply."""
        await self._conversation.journal.flush()
        await self.stagger()
        transcript = self._transcript
        request = ModelRequest(
            self.role.model,
            transcript.system,
            transcript.messages,
            self._max_tokens,
            transcript.tools,
            counted=transcript.counted,
            shared_blocks=transcript.turn.shared_blocks,
            on_begin=self.on_reply_begin,
        )
        sent = await self._hooks.before_request(request)
        reply = await self._stream(sent)
        content = transcript.with_unused_ids(reply.content)
        entry = ReplyEntry(stop_reason=reply.stop_reason, model=reply.model, content=content)
        if sent is request:
            entry.tokens = reply.context_tokens
        else:  # so its count of tokens is not that of the transcript
            entry.reshaped = True
        self._conversation.record(entry)
        return reply

    async def _stream(self, request: ModelRequest) -> ModelReply:
        """Show the text as it arrives, and keep it if it is interrupted."""
        pieces: list[str] = []

        def on_text(text: str, restart: bool) -> None:
            if restart:
                pieces.clear()
            pieces.append(text)
            self._reporter.stream_text(text, restart)

        try:
            reply = await self.models.ask(request, self.meter, on_text)
        except BaseException:
            if text := "".join(pieces).strip():
                self._conversation.record(PartialEntry(text=text))
            raise
        self._reporter.finish_text()
        self._reporter.show_thinking(reply.content)
        return reply

    async def _judge(self, reply: str) -> None:
        """The role decides first, then the hooks. A message from the user outranks an ending."""
        conversation, turn = self._conversation, self._transcript.turn
        if turn.mail:
            return conversation.answer_with_mail()
        verdict = await self.role.judge(reply)
        if isinstance(verdict, EndEntry):
            verdict = await self._hooks.review(verdict, reply, turn.steps < self.role.max_steps)
        if isinstance(verdict, FollowUp):
            conversation.notify(verdict.kind, verdict.text)
        elif turn.mail:  # it came while the hooks ran
            conversation.answer_with_mail()
        else:
            conversation.end(verdict)

    def _warn_near_a_limit(self, step: int) -> None:
        notify, wrap_up_notice = self._conversation.notify, self.role.wrap_up_notice
        if step == self.role.max_steps:
            notify("last_step", f"This is your last step. {wrap_up_notice}")
        elif self._hooks.clock.nearly_out and not self._transcript.turn.notices["low_on_time"]:
            notify("low_on_time", f"Your time is nearly up. {wrap_up_notice}")

    def _stop_if_stuck(self) -> None:
        """Warn or stop a model that makes only invalid calls, or repeats the same ones."""
        conversation, rounds = self._conversation, self._transcript.turn.rounds
        max_invalid, max_repeats = self.settings.max_invalid_calls, self.settings.max_repeats
        latest = rounds[-max_invalid:]
        if len(latest) == max_invalid and all(r.invalid for calls in latest for _, r in calls):
            problem = latest[-1][-1][1].text
            return conversation.fail(
                f"{len(latest)} replies in a row made only invalid calls. The last: {problem}"
            )
        # Twice the limit, so that going back and forth between two calls is caught too.
        recent = [
            [(call["name"], call["input"], result.content) for call, result in calls]
            for calls in rounds[-2 * max_repeats :]
        ]
        repeats = recent.count(recent[-1])
        if repeats >= max_repeats:
            names = ", ".join(name for name, _, _ in recent[-1])
            conversation.fail(
                f"It repeated the same call ({names}) {repeats} times with the same result."
            )
        elif repeats == (max_repeats + 1) // 2 and repeats > 1:
            conversation.notify("repeating", _REPEATING.format(repeats))
