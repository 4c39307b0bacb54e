"""The flags of every command that runs a task, declared once."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from arc._cli import options
from arc._cli.execution import Work

if TYPE_CHECKING:
    from arc import Arc

_SETTING_NAMES = {"concurrency": "max_concurrency", "budget": "budget_usd"}
_URL_PASSWORD = re.compile(r"(://[^:/@]*:)[^/]+(?=@)|(password=)[^&]+")


@dataclass(frozen=True)
class TaskFlags:
    workspace: options.Workspace = None
    store: options.Store = None
    scope: options.Scope = None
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

    def open_arc(self, **more: Any) -> "Arc":
        settings = {_SETTING_NAMES.get(name, name): value for name, value in vars(self).items()}
        settings["permissions"] = "allow" if settings.pop("yes") else None
        settings["instructions"] = False if settings.pop("no_instructions") else None
        settings["workers"] = self.workers or None
        return options.open_arc(**settings, **more)

    @property
    def place(self) -> "TaskFlags":
        """Only those that say where the records are."""
        return TaskFlags(self.workspace, self.store, self.scope)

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


def with_task_flags(function: Callable[..., Work]) -> Callable[..., Work]:
    """Show typer the fields of `TaskFlags` in place of the function's `flags` parameter."""
    own = dict(inspect.signature(function).parameters)
    del own["flags"]
    shared = inspect.signature(TaskFlags).parameters
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (own | dict(shared)).values()]

    @functools.wraps(function)
    def gather(**given: Any) -> Work:
        flags = TaskFlags(**{field.name: given.pop(field.name) for field in fields(TaskFlags)})
        return function(flags=flags, **given)

    gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gather
