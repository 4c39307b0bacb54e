"""Groups of flags, and the command lines that repeat them to continue a paused task.

A command takes a group as one parameter.
"""

import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from arc._cli import options
from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc import Arc, Task

_SETTING_NAMES = {"concurrency": "max_concurrency", "budget": "budget_usd"}
_URL_PASSWORD = re.compile(r"(://[^:/@]*:)[^/]+(?=@)|(password=)[^&]+")

_MAX_QUESTIONS_SHOWN = 10
_LEAST_BUDGET_USD = 1.0  # twice a tiny budget may still not cover one request


@dataclass(frozen=True)
class StoreFlags:
    """The flags that say where the records are."""

    workspace: options.Workspace = None
    store: options.Store = None
    scope: options.Scope = None

    def open_arc(self, **more: Any) -> "Arc":
        return options.open_arc(**self._settings() | more)

    @asynccontextmanager
    async def idle_arc(self, **more: Any) -> AsyncIterator["Arc"]:
        """Open an Arc without entering it, so that no pending job starts and nothing connects."""
        arc = self.open_arc(**more)
        try:
            yield arc
        finally:
            await arc.close()

    def command_line(self, command: str, *arguments: str) -> str:
        """A command with these flags, ready to paste into a shell."""
        import shlex

        flags = []
        store = self.store and _URL_PASSWORD.sub(r"\1\2PASSWORD", self.store)
        for name, value in {**vars(self), "store": store}.items():
            flag = f"--{name.replace('_', '-')}"
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                flags += [flag, f"{value:.12g}" if isinstance(value, float) else str(value)]
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join(["arc", command, *flags, "--", *arguments])
        return shlex.join(["arc", command, *arguments, *flags])

    def _settings(self) -> dict[str, Any]:
        return {_SETTING_NAMES.get(name, name): value for name, value in vars(self).items()}


@dataclass(frozen=True)
class TaskFlags(StoreFlags):
    """The flags of every command that runs a task."""

    model: options.Model = None
    thread_model: options.ThreadModel = None
    concurrency: options.Concurrency = None
    budget: options.Budget = None
    deadline: options.Deadline = None
    max_turns: options.MaxTurns = None
    max_threads: options.MaxThreads = None
    sandbox: options.Sandbox = None
    yes: options.Yes = False
    workers: options.Workers = False
    record: options.Record = None
    no_instructions: options.NoInstructions = False

    @property
    def store_flags(self) -> StoreFlags:
        return StoreFlags(self.workspace, self.store, self.scope)

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        settings["permissions"] = "allow" if settings.pop("yes") else None
        settings["instructions"] = False if settings.pop("no_instructions") else None
        settings["workers"] = self.workers or None
        return settings | {"runs_tasks": True}


@dataclass(frozen=True)
class MapFlags(TaskFlags):
    """A map has no orchestrator, so it lacks the flags that are about one."""

    model: options.MapModel = None
    thread_model: None = None
    max_turns: None = None
    max_threads: None = None


async def how_to_continue(arc: "Arc", flags: TaskFlags, task_id: str) -> str:
    """Tell the user what to type to continue a paused task.

    Not every flag is stored with a task, so the command repeats all that were given.
    """
    if arc.settings.replay:
        return "A replay cannot be resumed. Start it again; commands need --yes or a sandbox."
    if arc.settings.store == "memory://":
        return "The task cannot be continued, because a memory:// store ends with its process."
    task = await arc.task(task_id)
    flags, reason = await _with_higher_limit(arc, flags, task), task.reason
    resume = flags.command_line("resume", task_id)
    waiting = await arc.pending(task_id) if reason in ("approval", "question") else []
    if not waiting:
        return f"{'Add credit, then continue' if reason == 'credit' else 'Continue'} with: {resume}"
    lines = []
    for question in waiting[:_MAX_QUESTIONS_SHOWN]:
        verb, text = ("Approve", "yes") if question.kind == "approval" else ("Answer", "TEXT")
        lines.append(f"{verb} with: {flags.store_flags.command_line('answer', question.id, text)}")
    lines.append(f"Read all that is asked with: {flags.store_flags.command_line('answer')}")
    lines.append(f"Then continue with: {resume}")
    if not arc.settings.workers and all(question.kind == "approval" for question in waiting):
        unasked = replace(flags, yes=True).command_line("resume", task_id)
        lines.append(f"Or allow everything with: {unasked}")
    return "\n".join(lines)


async def _with_higher_limit(arc: "Arc", flags: TaskFlags, task: "Task") -> TaskFlags:
    """The flags, with the limit that paused the task doubled."""
    limits = dict(arc.settings) | task.settings
    match task.reason:
        case "budget" if task.budget_usd:
            return replace(flags, budget=max(2 * task.budget_usd, _LEAST_BUDGET_USD))
        case "budget":
            return replace(flags, budget=await _first_budget(arc, task))
        case "deadline" if limits["deadline"]:
            return replace(flags, deadline=2 * limits["deadline"])
        case "max_turns":
            return replace(flags, max_turns=2 * limits["max_turns"])
        case "max_threads":
            return replace(flags, max_threads=2 * limits["max_threads"])
    return flags


async def _first_budget(arc: "Arc", task: "Task") -> float:
    """A budget to suggest for a task that had none: about twice what it has spent.

    It is infinite unless every model has a price, since a finite one would be refused.
    """
    spent = (await arc.result(task.id)).usage.cost_usd
    try:
        arc._components.models.check_prices(task.tier, arc.settings.thread_model)
    except ConfigError:
        return math.inf
    return math.inf if spent is None else float(2 * math.ceil(spent))
