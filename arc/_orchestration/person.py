"""Talking to the person behind a task: questions, messages and approvals."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from arc._core.errors import Suspended, ToolError
from arc._core.events import InputNeeded
from arc._core.settings import Settings
from arc._core.text import derived_id, one_line
from arc._loop.clock import Clock
from arc._loop.reporter import Reporter
from arc._tools.context import ToolContext
from arc._tools.secrets import Masker
from arc._tools.tool import Tool, call_either, tool

_ALWAYS = "always for this task"


@dataclass
class Person:
    """Shared by a task's threads, so that they ask one question at a time."""

    settings: Settings
    masker: Masker
    attention: asyncio.Lock = field(default_factory=asyncio.Lock)
    always_allowed: set[str] = field(default_factory=set)


@dataclass
class PersonChannel:
    """One conversation's line to the person."""

    person: Person
    reporter: Reporter
    clock: Clock

    @property
    def tools(self) -> list[Tool]:
        settings = self.person.settings
        offers = ((self.ask_user, settings.ask_user), (self.tell_user, settings.tell_user))
        return [offered for offered, callback in offers if callback]

    @tool(name="AskUser", idempotent=True)
    async def ask_user(
        self, context: ToolContext, question: str, options: list[str] | None = None
    ) -> str:
        """Ask the user and wait for the answer. Only for what you cannot find out or safely assume."""  # noqa: E501
        with self.clock.paused():
            async with self.person.attention:
                answer = await self._ask("question", question, options or [], context)
        if answer is None:
            raise Suspended("question", f"Nobody answered: {self._excerpt(question)}")
        return answer

    @tool(name="TellUser")
    async def tell_user(self, message: str) -> str:
        """Show the user a short progress note or warning. It gets no answer."""
        assert self.person.settings.tell_user
        await call_either(self.person.settings.tell_user, self.person.masker.mask(message))
        return "Shown."

    async def permit(self, tool: Tool, arguments: dict[str, Any], context: ToolContext) -> None:
        if self._is_allowed(tool):
            return
        subject = arguments.get("command") or to_json(arguments, fallback=str).decode()
        question = f"Allow {tool.name} to run this?\n{subject}"
        with self.clock.paused():
            async with self.person.attention:
                if self._is_allowed(tool):  # granted while this call waited its turn
                    return
                answer = await self._ask("approval", question, ["yes", "no", _ALWAYS], context)
        if answer is None:
            raise Suspended(
                "approval",
                f"{tool.name} needs approval and nobody can give it: {self._excerpt(subject)}. "
                'Pass --yes (in Python, permissions="allow" or an ask_user callback).',
            )
        choice = answer.strip().lower()
        if choice in ("a", "always", _ALWAYS):
            self.person.always_allowed.add(tool.name)
        elif choice not in ("y", "yes", "true"):
            raise ToolError(f"Not run: the user answered {answer!r}. Do not try to get around it.")

    def _is_allowed(self, tool: Tool) -> bool:
        return (
            not tool.needs_approval
            or self.person.settings.permissions == "allow"
            or tool.name in self.person.always_allowed
        )

    async def _ask(
        self,
        kind: Literal["question", "approval"],
        question: str,
        options: list[str],
        context: ToolContext,
    ) -> str | None:
        question, options = self.person.masker.mask_json([question, options])
        thread = context.thread
        request_id = derived_id("req", thread.task_id, thread.episode_id or "", context.call_id)
        self.reporter.emit(
            InputNeeded(request_id=request_id, kind=kind, question=question, options=options)
        )
        callback = self.person.settings.ask_user
        answer = await call_either(callback, question, options) if callback else None
        return None if answer is None else str(answer)

    def _excerpt(self, text: str) -> str:
        return one_line(self.person.masker.mask(str(text)), 200)
