"""What the orchestrator and the threads of one running task share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arc._core.events import Event
from arc._core.records import Task
from arc._loop.agent import Agent
from arc._loop.bill import Bill
from arc._loop.clock import Clock
from arc._loop.journal import Conversation, Journal
from arc._loop.reporter import Reporter
from arc._loop.tool_path import ToolPath
from arc._orchestration.person import Person, PersonChannel
from arc._orchestration.services import Services
from arc._tools.context import ThreadContext
from arc._tools.tool import Tool


@dataclass
class RunningTask:
    services: Services
    task: Task
    caller: Any
    journal: Journal
    session: Conversation  # the orchestrator's
    bill: Bill
    publish: Callable[[Event], None]

    @cached_property
    def person(self) -> Person:
        return Person(self.services.settings, self.services.masker)

    @cached_property
    def thread_slots(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.services.settings.max_concurrency)

    def reporter(self, episode_id: str | None) -> Reporter:
        return Reporter(self.publish, self.services.masker, self.task.id, episode_id)

    def context(self, conversation: Conversation, **details: Any) -> ThreadContext:
        return ThreadContext(
            task_id=self.task.id,
            session_id=self.task.session_id,
            scope=self.task.scope,
            workspace=self.services.settings.workspace,
            caller=self.caller,
            evidence=conversation.transcript.turn.evidence,
            meter=self.bill.meter(details.get("episode_id") or "orchestrator"),
            **details,
        )

    def channel(self, episode_id: str | None, clock: Clock) -> PersonChannel:
        return PersonChannel(self.person, self.reporter(episode_id), clock)

    def agent(
        self,
        conversation: Conversation,
        context: ThreadContext,
        channel: PersonChannel,
        *,
        system: str,
        tools: Sequence[Tool],
        model: str,
        max_steps: int,
        judge: Callable[[Conversation, str], Awaitable[None]],
        out_of_steps: Callable[[Conversation], None],
        last_call: str,
    ) -> Agent:
        services = self.services
        tool_path = ToolPath(
            offered=tools,
            conversation=conversation,
            thread=context,
            reporter=channel.reporter,
            permit=channel.permit,
            masker=services.masker,
            overflow=services.overflow,
            max_output=services.settings.max_tool_output,
        )
        return Agent(
            conversation=conversation,
            system=system,
            tools=tool_path,
            models=services.models,
            model=model,
            meter=self.bill.meter(context.episode_id or "orchestrator"),
            reporter=channel.reporter,
            clock=channel.clock,
            max_steps=max_steps,
            max_tokens=services.settings.max_tokens,
            judge=judge,
            out_of_steps=out_of_steps,
            last_call=last_call,
        )
