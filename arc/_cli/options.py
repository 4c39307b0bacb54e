"""Flags that commands share. Each defaults to None, which leaves its setting alone."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from arc._core.errors import ConfigError

if TYPE_CHECKING:
    from arc import Arc
    from arc._core.trust import RiskyKey

T = TypeVar("T")

Workspace = Annotated[
    Path | None, Option(metavar="DIR", help="The folder to work in. Default: this one.")
]
Store = Annotated[
    str | None,
    Option(metavar="URL", help="A folder, redis://... or memory://. Default: .arc."),
]
Scope = Annotated[
    str | None, Option(metavar="NAME", help="The user or project that owns the records.")
]
Session = Annotated[str | None, Option(metavar="ID", help="Start or continue this conversation.")]
TaskId = Annotated[str | None, Option(metavar="ID", help="Give the task this id.")]
Meta = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Metadata for the run to carry.")
]
MapModel = Annotated[
    str | None, Option(metavar="M", help="fast, medium, strong or a model id. Default: fast.")
]
Model = Annotated[
    str | None,
    Option(metavar="M", help="The orchestrator's model: fast, medium, strong or a model id."),
]
ThreadModel = Annotated[
    str | None, Option(metavar="M", help="The model of a thread that is given none.")
]
Concurrency = Annotated[int | None, Option(metavar="N", min=1, help="Threads at once.")]
Budget = Annotated[
    float | None,
    Option(metavar="USD", help="Pause before the bill would pass this. Default: pause after $20."),
]
Deadline = Annotated[float | None, Option(metavar="SECONDS", help="Pause after this long.")]
MaxTurns = Annotated[
    int | None, Option(metavar="N", min=1, help="Pause after this many orchestrator replies.")
]
MaxThreads = Annotated[
    int | None, Option(metavar="N", min=1, help="Pause after this many threads.")
]
Sandbox = Annotated[
    str | None,
    Option(metavar="NAME", help="Where commands run: auto, none, bubblewrap, container or e2b."),
]
Yes = Annotated[
    bool,
    Option(
        "--yes", "-y", help="Approve every call: commands, fetches, credentials and risky writes."
    ),
]
Workers = Annotated[
    bool, Option("--workers", help="Hand threads to `arc worker` processes. Needs a Redis store.")
]
NoInstructions = Annotated[
    bool, Option("--no-instructions", help="Ignore AGENTS.md and CLAUDE.md files.")
]
Record = Annotated[
    Path | None, Option(metavar="FILE", help="Save the task's model traffic, for --replay.")
]
Replay = Annotated[
    Path | None, Option(metavar="FILE", help="Run a recorded task again, with no model.")
]
Limit = Annotated[int, Option(metavar="N", min=1, max=10**9, help="How many to show.")]
SkipConfirmation = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Events = Annotated[bool, Option("--events", help="Print each event as a line of JSON.")]


def parse_pairs(flag: str, given: list[str] | None) -> dict[str, str] | None:
    """Parse the NAME=VALUE arguments of a repeated flag. None if there are none."""
    found: dict[str, str] = {}
    for each in given or []:
        name, equals, value = each.partition("=")
        if not (equals and (name := name.strip())):
            raise ConfigError(f"{flag} takes NAME=VALUE, not {each!r}.")
        if name in found:
            raise ConfigError(f"{flag} gives {name!r} twice.")
        found[name] = value
    return found or None


def open_arc(*, runs_tasks: bool = False, **settings: Any) -> "Arc":
    """An Arc in which only the flags that were given beat `ARC_*` and `arc.toml`.

    Unless it `runs_tasks`, it loads none of the code that the settings name.
    """
    from arc._facade.arc import Arc, StoreOnlyArc

    given = {name: value for name, value in settings.items() if value is not None}
    return load_with_trust(lambda: (Arc if runs_tasks else StoreOnlyArc)(**given))


def load_with_trust(load: Callable[[], T]) -> T:
    """Call `load`. If it lacks the user's trust and there is a terminal, ask for it there."""
    from arc._cli.stdin import confirm_sync
    from arc._core.trust import UntrustedError, record_trust

    try:
        return load()
    except UntrustedError as error:
        if not confirm_sync(trust_question(error.workspace, error.keys)):
            raise
        record_trust(error.keys, error.workspace)
    return load()


def trust_question(workspace: Path, keys: "list[RiskyKey]") -> str:
    opening = (
        f"Do you trust these settings of {workspace}? They can run code, send your data and keys "
        "elsewhere, reach outside the folder or loosen a guard."
    )
    return "\n".join([opening, *map(str, keys)])
