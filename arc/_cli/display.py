"""What a person sees on stderr while a task runs: a live tree, or plain lines in a pipe.

`Progress` folds the events into a state, `ThreadTree` draws it, and `Display` drives both.
"""

import math
import sys
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from time import monotonic

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from arc._cli import stdin
from arc._cli.output import (
    cost,
    count,
    duration,
    estimate,
    label,
    note,
    stage_label,
    status_style,
    tool_label,
    visible,
)
from arc._core import events
from arc._core.errors import ArcError
from arc._core.records import RunResult
from arc._core.usage import Tokens

_RETRY_LINE_SECONDS = 10.0
_LEAST_ITEMS_A_LINE = 10

_MAX_THREAD_ROWS = 16
_MAX_BARS = 3
_BAR_WIDTH = 30
_MAX_WIDTH = 130
_OTHER_ROWS = 4  # the orchestrator, the hidden threads, the total and the cursor
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"completed": "✓", "reused": "✓", "failed": "✗", "paused": "‖"}
_TIER_STYLES = {"fast": "green", "medium": "blue", "strong": "magenta"}


@dataclass
class AgentProgress:
    """What the orchestrator, or one thread, is doing and has spent."""

    action: str
    tier: str = ""
    number: int = 0
    status: str = "running"
    tools: dict[str, str] = field(default_factory=dict)  # open calls, by id
    usage: Tokens = field(default_factory=Tokens)
    batch_id: str | None = None
    thinking: str = ""  # the latest thinking that the model showed
    retry_at: float | None = None
    started: float = field(default_factory=monotonic)
    ended: float | None = None

    @property
    def elapsed(self) -> float:
        return (self.ended or monotonic()) - self.started

    def end(self, status: str) -> None:
        self.status, self.ended = status, monotonic()


class Progress:
    """The state of a task and its threads, built up from its events."""

    def __init__(self, mode: str | None = None) -> None:
        self.task_id = ""
        self.is_map = mode == "map"  # whose items get a bar, and no line each
        self.orchestrator = AgentProgress(mode or "orchestrator")  # or what stands in for one
        self.threads: dict[str, AgentProgress] = {}
        self.batch_sizes: dict[str, int] = {}
        self.ended = 0  # threads
        self._open: dict[str, AgentProgress] = {}
        self._spent = Tokens()  # by threads that have ended, so that no frame adds up thousands

    @property
    def total(self) -> Tokens:
        total = self._spent.model_copy()
        for agent in (self.orchestrator, *self._open.values()):
            total.add(agent.usage)
        return total

    def agent(self, event: events.Event) -> AgentProgress:
        return self.threads.get(event.episode_id or "", self.orchestrator)

    def apply(self, event: events.Event) -> None:  # noqa: C901 (a case for each event)
        self.task_id = event.task_id or self.task_id
        agent = self.agent(event)
        agent.retry_at = monotonic() + event.wait if isinstance(event, events.Retry) else None
        match event:
            case events.Thinking():
                agent.thinking = label(event.text, 200)
            case events.ThreadStart(episode_id=str(episode_id)):
                number = len(self.threads) + 1
                tier = label(event.tier or event.model)
                self.threads[episode_id] = self._open[episode_id] = AgentProgress(
                    label(event.action, 200), tier, number, batch_id=event.batch_id
                )
                if event.batch_id:
                    self.batch_sizes[event.batch_id] = event.batch_size
            case events.StageStart():
                agent.action, agent.tier = stage_label(event.name, event.number), ""
            case events.StepStart() if agent is self.orchestrator:
                agent.tier = label(event.model)
            case events.StepEnd():
                agent.usage.add(event.usage)
            case events.ToolStart():
                agent.tools[event.call_id] = tool_label(event.name, event.arguments)
            case events.ToolEnd():
                agent.tools.pop(event.call_id, None)
            case events.ThreadEnd() if agent is not self.orchestrator:
                agent.usage = event.episode.usage.model_copy()
                agent.end("reused" if event.episode.reused_from else event.episode.status)
                if self._open.pop(event.episode_id or "", None):
                    self._spent.add(agent.usage)
                    self.ended += 1
            case events.Done():
                self.stop(event.result.status)

    def stop(self, status: str) -> None:
        for agent in (self.orchestrator, *self.threads.values()):
            if agent.ended is None:
                agent.end(status)


class Display:
    """Shows a task's progress, messages and questions. With `on_event`, events go there instead."""

    def __init__(self, on_event: Callable[[events.Event], None] | None = None) -> None:
        self.progress = Progress()
        self._on_event = on_event
        self._console = Console(stderr=True)
        self._draws = not on_event and sys.stderr.isatty() and self._console.is_interactive
        self._watching = False
        self._live: Live | None = None
        self._held: list[str] | None = None  # lines that wait until a question is answered
        self._quiet_until: dict[str, float] = {}  # about retries, by model

    async def watch(
        self, stream: AsyncGenerator[events.Event, None], mode: str | None = None
    ) -> RunResult:
        """Show a task's events as they come, and return its result."""
        self.progress, result = Progress(mode), None
        with self._tree():
            async with aclosing(stream):
                async for event in stream:
                    self._show(event)
                    if isinstance(event, events.Done):
                        result = event.result
        if result is None:
            raise ArcError("The task's events ended without a result.")
        if not self._on_event:
            self.say(_closing_line(result, self.progress.orchestrator.elapsed))
        return result

    def say(self, message: str) -> None:
        if self._held is not None:
            self._held.append(message)
        elif self._live:
            self._console.print(Text(visible(message)))
        else:
            note(message)

    async def ask(self, question: str, options: list[str]) -> str | None:
        """Ask on the terminal. The tree and other messages wait until there is an answer."""
        self._erase()
        self._held = []
        try:
            return await stdin.ask(question, options)
        finally:
            held, self._held = self._held, None
            for message in held:
                self.say(message)
            self._draw()

    def _show(self, event: events.Event) -> None:
        self.progress.apply(event)
        if self._on_event:
            self._on_event(event)
            return
        is_printed = not self._draws or isinstance(event, events.StageEnd)
        if isinstance(event, events.Retry):
            is_printed = self._should_report(event)
        is_of_item = self.progress.is_map and not isinstance(event, events.Retry)
        if is_printed and (
            line := (_map_line if is_of_item else _plain_line)(event, self.progress)
        ):
            self.say(line)

    def _should_report(self, retry: events.Retry) -> bool:
        """Whether to print this retry. An outage causes many, so each model's are throttled."""
        if monotonic() < self._quiet_until.get(retry.model, 0):
            return False
        self._quiet_until[retry.model] = monotonic() + _RETRY_LINE_SECONDS
        return True

    @contextmanager
    def _tree(self) -> Iterator[None]:
        self._watching = True
        self._draw()
        try:
            yield
        finally:
            self._watching = False
            self._erase()
            self.progress.stop("paused")
            if self._draws and self.progress.threads:
                self._console.print(ThreadTree(self.progress))

    def _draw(self) -> None:
        if self._draws and self._watching:
            self._live = Live(
                ThreadTree(self.progress),
                console=self._console,
                refresh_per_second=8,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start(refresh=True)

    def _erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


def _map_line(event: events.Event, progress: Progress) -> str | None:
    """In a pipe, a line for each tenth of a map's items stands in for the bar."""
    size, ended = sum(progress.batch_sizes.values()), progress.ended
    step = max(math.ceil(size / 10), _LEAST_ITEMS_A_LINE)
    if isinstance(event, events.ThreadEnd) and ended and ended % step == 0 and ended < size:
        return f"[map] {ended:,}/{size:,}, cost {_cost_label(progress.total)}"
    return None


def _plain_line(event: events.Event, progress: Progress) -> str | None:
    """The log line for an event, or None if it gets none."""
    agent = progress.agent(event)
    who = f"[thread {agent.number}]" if agent.number else f"[{agent.action}]"
    who = "[map]" if progress.is_map else who
    match event:
        case events.StageStart():
            return f"{who} started"
        case events.StageEnd(visit=visit):
            return f"{who} {visit.status}" + (f": {label(visit.error, 200)}" if visit.error else "")
        case events.Thinking():
            return f"{who} thinking: {agent.thinking}"
        case events.Retry():
            when = f"in {duration(event.wait)}" if event.wait else "now"
            return f"{who} {label(event.error, 400)} Retrying on {label(event.model)} {when}."
        case events.ThreadStart():
            return f"{who} started on {agent.tier}: {agent.action}"
        case events.ToolStart() if event.name not in ("Thread", "TellUser"):
            return f"{who} {tool_label(event.name, event.arguments)}"
        case events.ToolEnd(is_error=True):
            return f"{who} {label(event.name)} failed: {label(event.output, 200)}"
        case events.ThreadEnd(episode=episode):
            figures = f"{duration(episode.duration_ms / 1000)}, cost {cost(episode.usage.cost_usd)}"
            error = f": {label(episode.error, 200)}" if episode.error else ""
            return f"{who} {episode.status} ({episode.id}, {figures}){error}"
    return None


def _closing_line(result: RunResult, seconds: float) -> str:
    unsure = result.usage.estimated_usd
    return (
        f"Task {label(result.task_id, 200)} {result.status}: "
        f"{count(len(result.episodes), 'episode')}, {duration(seconds)}, "
        f"cost {cost(result.usage.cost_usd)}" + (f" ({estimate(unsure)})" if unsure else "")
    )


class ThreadTree:
    """Draws progress as a tree that fits the terminal, however many threads there are.

    Rich calls it from another thread, so it loops only over copies.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        root, threads = self._progress.orchestrator, list(self._progress.threads.values())
        batches = list(self._progress.batch_sizes.items())[-_MAX_BARS:]
        room = max(1, min(_MAX_THREAD_ROWS, console.height - _OTHER_ROWS - len(batches)))
        ranked = [] if self._progress.is_map else sorted(threads, key=_rank)
        shown, hidden = sorted(ranked[:room], key=lambda thread: thread.number), ranked[room:]
        running = sum(thread.ended is None for thread in threads)

        table = _grid(min(options.max_width, _MAX_WIDTH))
        if self._progress.is_map:  # one row stands for all of its threads
            root = replace(root, usage=self._progress.total, thinking="running")
        table.add_row(*_row(root, Text(), _orchestrator_activity(root, running)))
        for thread in shown:
            branch = "└─ " if thread is shown[-1] and not hidden else "├─ "
            table.add_row(*_row(thread, Text.assemble((branch, "dim")), _activity(thread)))
        yield table
        if hidden:
            yield _footnote(f"└─ {len(hidden):,} more: {_status_counts(hidden)}")
        for batch_id, size in batches:
            yield _bar([t for t in threads if t.batch_id == batch_id and t.ended], size)
        if root.ended is None and not self._progress.is_map:
            total = _cost_label(self._progress.total)
            yield _footnote(f"{count(len(threads), 'thread')} · {running} running · cost {total}")


def _rank(thread: AgentProgress) -> tuple[bool, bool, float]:
    """Sort key: running threads first, then those that went wrong, then the latest to end."""
    return thread.ended is not None, thread.status in ("completed", "reused"), -(thread.ended or 0)


def _bar(ended: list[AgentProgress], size: int) -> Text:
    """A batch's progress bar."""
    done = sum(thread.status != "paused" for thread in ended)
    filled = _BAR_WIDTH * done // max(size, 1)
    tally = f" {done:,}/{size:,}" + (f" · {_status_counts(ended)}" if ended else "")
    parts = ("█" * filled, "green"), ("░" * (_BAR_WIDTH - filled), "dim"), tally
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _grid(width: int) -> Table:
    table = Table.grid(
        Column(ratio=3, no_wrap=True),
        Column(max_width=18, no_wrap=True),
        Column(ratio=2, no_wrap=True),
        Column(min_width=6, justify="right", no_wrap=True),
        Column(min_width=7, justify="right", no_wrap=True),
        padding=(0, 2),
        expand=True,
    )
    table.width = width
    return table


def _row(agent: AgentProgress, name: Text, activity: str) -> list[Text]:
    running, style = agent.ended is None, status_style(agent.status)
    spinner = _SPINNER[int(monotonic() * 8) % len(_SPINNER)]
    name.append(spinner if running else _MARKS.get(agent.status, "!"), style)
    name.append(f" {agent.action}", "" if agent.number else "bold")
    return [
        name,
        Text(agent.tier.removeprefix("claude-"), _TIER_STYLES.get(agent.tier, "dim")),
        Text(activity if running else agent.status, style),
        Text(duration(agent.elapsed), "dim"),
        Text(_cost_label(agent.usage)),
    ]


def _cost_label(usage: Tokens) -> str:
    """The cost so far, or a dash before the first reply, when zero would read as free."""
    return "-" if usage.cost_usd == 0 and not usage.requests else cost(usage.cost_usd)


def _activity(agent: AgentProgress) -> str:
    if retry_at := agent.retry_at:
        seconds = math.ceil(retry_at - monotonic())
        return f"retrying in {seconds}s" if seconds > 0 else "retrying"
    tools = list(agent.tools.values())
    return tools[0] if tools else agent.thinking or "thinking"


def _orchestrator_activity(root: AgentProgress, running: int) -> str:
    return (root.thinking or "waiting") if running and not root.retry_at else _activity(root)


def _status_counts(threads: list[AgentProgress]) -> str:
    statuses = Counter(thread.status for thread in threads)
    return ", ".join(f"{number:,} {status}" for status, number in statuses.items())


def _footnote(text: str) -> Text:
    return Text(text, "dim", no_wrap=True, overflow="ellipsis")
