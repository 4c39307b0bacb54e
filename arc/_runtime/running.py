"""What the conversations of one running task share, and putting a conversation's parts together."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from arc._agent.agent import Agent, Role
from arc._agent.clock import Clock
from arc._agent.hooks import Hooks
from arc._agent.journal import Conversation, Journal
from arc._agent.monitor import Reporter, RequestMonitor
from arc._agent.tool_executor import ToolExecutor
from arc._core.events import Event
from arc._core.records import Task
from arc._runtime.approvals import Approvals
from arc._runtime.inbox import Inbox
from arc._runtime.ledger import LedgerMeter, UsageLedger
from arc._runtime.prompt_inputs import PromptInputs
from arc._runtime.runtime import Runtime
from arc._runtime.toolset import SessionGroups
from arc._runtime.typed_answers import schema_key
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.tool import Tool, tool

_ONLY_WAIT = ("Thread", "Wait", "AskUser")  # so they do not count as concurrent tools
_REQUESTS_AT_A_TIME = 16

ToolSlot = Callable[[], AbstractAsyncContextManager[object]]


@dataclass
class RunningTask:
    """A task in a process that works on it: its owner, or a worker that runs one of its threads."""

    runtime: Runtime
    task: Task
    journal: Journal
    ledger: UsageLedger
    inbox: Inbox
    publish: Callable[[Event], None]
    check: Callable[[], None]  # raises Suspended when the task must stop
    caller: Any = None
    tool_slot: ToolSlot | None = None  # waits for room, under `max_concurrent_tools`
    stop_status: Callable[[str | None], Literal["cancelled", "paused"] | None] = lambda _: None
    output_types: dict[str, type[BaseModel]] = field(default_factory=dict)  # by `schema_key`

    def __post_init__(self) -> None:
        runtime = self.runtime
        self._starting = asyncio.Semaphore(_REQUESTS_AT_A_TIME)
        self.inputs = PromptInputs(runtime, self.task)
        self.tool_groups = SessionGroups(runtime.toolset.groups, self.journal, runtime.masker)

    def schema_of(self, output_type: type[BaseModel] | None) -> dict[str, Any] | None:
        """The schema for an assignment. Threads in this process are held to the class itself."""
        if output_type is None:
            return None
        schema = output_type.model_json_schema()
        self.output_types[schema_key(schema)] = output_type
        return schema

    def check_model(self, name: str) -> None:
        """Raises ConfigError unless a thread of this task can run on it."""
        self.runtime.models.resolve(name)
        if self.task.budget_usd:
            self.runtime.models.check_prices(name)

    def reporter(self, episode_id: str | None) -> Reporter:
        return Reporter(self.publish, self.runtime.masker, self.task.id, episode_id)

    def context(self, conversation: Conversation, clock: Clock, **details: Any) -> ThreadContext:
        """What tools and hooks are told of a conversation. `details` are a thread's own fields."""
        runtime, task, episode_id = self.runtime, self.task, details.get("episode_id")
        return ThreadContext(
            task_id=task.id,
            session_id=task.session_id,
            scope=task.scope,
            workspace=runtime.settings.workspace,
            caller=self.caller,
            metadata=copy.deepcopy(task.metadata),
            _evidence=conversation.transcript.turn.evidence,
            _skill_paths=runtime.skills.paths,
            _task_began_at=task.created_at.timestamp(),
            _written_by_arc=partial(runtime.write_history.versions, runtime.repository),
            _meter=self._meter(episode_id, clock, self._monitor(episode_id, clock)),
            _time_zone=self.inputs.time_zone,
            **details,
        )

    def user_tools(self, clock: Clock) -> list[Tool]:
        tools, user = _UserTools(self.runtime, self.inbox, clock), self.inbox.user
        # Even unlisted it works, since a model may have had it in an earlier turn.
        is_listed = user.answers and self.runtime.settings.max_questions
        ask_user = tools.ask_user if is_listed else tools.ask_user.unlisted()
        return [ask_user, tools.tell_user] if user.tell else [ask_user]

    def tool_executor(
        self,
        conversation: Conversation,
        context: ThreadContext,
        clock: Clock,
        tools: Sequence[Tool],
    ) -> ToolExecutor:
        runtime, stop_status = self.runtime, partial(self.stop_status, context.episode_id)
        return ToolExecutor(
            offered=tools,
            hooks=Hooks(runtime.hooks, conversation, context, runtime.masker, clock, stop_status),
            reporter=self.reporter(context.episode_id),
            permissions=Approvals(runtime, self.inbox, clock, conversation.transcript, tools),
            admit=partial(self._admit, clock),
            overflow=runtime.overflow,
            max_output=runtime.settings.max_tool_output,
        )

    def agent(
        self, role: Role, tools: ToolExecutor, on_reply_begin: Callable[[], None] | None = None
    ) -> Agent:
        runtime = self.runtime
        episode_id, clock = tools.hooks.thread.episode_id, tools.hooks.clock
        monitor = self._monitor(episode_id, clock)
        meter = self._meter(episode_id, clock, monitor)
        return Agent(
            role,
            tools,
            runtime.models,
            meter,
            monitor,
            runtime.settings,
            self.check,
            self._stagger,
            on_reply_begin,
        )

    async def _stagger(self) -> None:
        """Let threads start their requests a few at a time.

        One commit wakes hundreds of them. Without this, no request would be sent until all had
        been built, and the process would then sit idle while all waited for their replies.
        """
        async with self._starting:
            await asyncio.sleep(0)

    def _monitor(self, episode_id: str | None, clock: Clock) -> RequestMonitor:
        open_questions = partial(self.inbox.open_ids, episode_id)
        return RequestMonitor(clock, self.reporter(episode_id), self.ledger.usage, open_questions)

    def _meter(self, episode_id: str | None, clock: Clock, monitor: RequestMonitor) -> LedgerMeter:
        waiting = partial(self._waiting_to_send, clock)
        return LedgerMeter(self.ledger, episode_id or "orchestrator", waiting, monitor)

    @contextlib.contextmanager
    def _waiting_to_send(self, clock: Clock) -> Iterator[None]:
        with clock.paused():
            yield
        self.check()

    @contextlib.asynccontextmanager
    async def _admit(self, clock: Clock, tool: Tool) -> AsyncIterator[None]:
        """Hold one of the task's slots for tools, if it has a limit, while a call runs."""
        if self.tool_slot is None or tool.name in _ONLY_WAIT:
            self.check()
            yield
            return
        async with contextlib.AsyncExitStack() as held:
            with clock.paused():
                await held.enter_async_context(self.tool_slot())
            self.check()
            yield


@dataclass
class _UserTools:
    runtime: Runtime
    inbox: Inbox
    clock: Clock

    @tool(name="AskUser", idempotent=True)
    async def ask_user(
        self, context: ToolContext, question: str, options: list[str] | None = None
    ) -> str | None:
        """Ask the user and wait. Only for what you cannot find out or safely assume."""
        record = self.inbox.new_question(
            context, "question", question=question, options=options or []
        )
        with self.clock.paused():
            return await self.inbox.ask(record, limit=self.runtime.settings.max_questions)

    @tool(name="TellUser")
    async def tell_user(self, message: str) -> str:
        """Show the user a short progress note or warning. It gets no answer."""
        assert self.inbox.user.tell
        await self.inbox.user.tell(self.runtime.masker.mask(message))
        return "Shown."
