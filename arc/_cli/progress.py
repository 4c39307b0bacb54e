"""Where a task stands, as the fold of its events."""

from dataclasses import dataclass, field
from time import monotonic

from arc._cli.formats import label, stage_label, tool_label
from arc._core import events
from arc._core.usage import Tokens


@dataclass
class Worker:
    """The orchestrator, or one thread."""

    action: str
    tier: str = ""
    number: int = 0
    status: str = "running"
    tools: dict[str, str] = field(default_factory=dict)  # open calls, by id
    usage: Tokens = field(default_factory=Tokens)
    batch_id: str | None = None
    started: float = field(default_factory=monotonic)
    ended: float | None = None

    @property
    def elapsed(self) -> float:
        return (self.ended or monotonic()) - self.started

    def end(self, status: str) -> None:
        self.status, self.ended = status, monotonic()


class Progress:
    def __init__(self) -> None:
        self.task_id = ""
        self.orchestrator = Worker("orchestrator")
        self.threads: dict[str, Worker] = {}
        self.batch_sizes: dict[str, int] = {}

    @property
    def total(self) -> Tokens:
        total = Tokens()
        for worker in (self.orchestrator, *self.threads.values()):
            total.add(worker.usage)
        return total

    def worker(self, event: events.Event) -> Worker:
        return self.threads.get(event.episode_id or "", self.orchestrator)

    def apply(self, event: events.Event) -> None:
        self.task_id = event.task_id or self.task_id
        worker = self.worker(event)
        match event:
            case events.ThreadStart(episode_id=str(episode_id)):
                number = len(self.threads) + 1
                tier = label(event.tier or event.model)
                self.threads[episode_id] = Worker(
                    label(event.action, 200), tier, number, batch_id=event.batch_id
                )
                if event.batch_id:
                    self.batch_sizes[event.batch_id] = event.batch_size
            case events.StageStart():
                worker.action, worker.tier = stage_label(event.name, event.number), ""
            case events.StepStart() if worker is self.orchestrator:
                worker.tier = label(event.model)
            case events.StepEnd():
                worker.usage.add(event.usage)
            case events.ToolStart():
                worker.tools[event.call_id] = tool_label(event.name, event.arguments)
            case events.ToolEnd():
                worker.tools.pop(event.call_id, None)
            case events.ThreadEnd() if worker is not self.orchestrator:
                worker.usage = event.episode.usage.model_copy()
                worker.end(event.episode.status)
            case events.Done():
                self.stop(event.result.status)

    def stop(self, status: str) -> None:
        for worker in (self.orchestrator, *self.threads.values()):
            if worker.ended is None:
                worker.end(status)
