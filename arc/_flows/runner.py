"""Running a flow as a LangGraph graph, in the orchestrator's place.

The flow's log has a `flow` entry, then a `stage` and a `stage_end` for each visit with its tool
call between them. The position is read off that log, so the graph has no checkpointer.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from langgraph.graph import END as GRAPH_END
from langgraph.graph import START, StateGraph

from arc._agent.journal import Conversation
from arc._core.entries import EndEntry, FlowEntry, StageEntry, TurnEntry
from arc._core.events import StageEnd, StageStart
from arc._core.records import FORMAT_VERSION, Visit
from arc._core.text import clip
from arc._flows.model import END, FAIL, Flow, kind_of, transitions
from arc._flows.stages import StageRun, open_turn, run_question, run_thread, run_tool, run_turn
from arc._flows.state import State
from arc._flows.templates import as_text, fill
from arc._runtime.graph import detached
from arc._runtime.pool import ThreadPool
from arc._runtime.running import RunningTask

_RUNNERS = {"thread": run_thread, "orchestrator": run_turn, "tool": run_tool, "ask": run_question}
_MASKED = ("text", "error", "output")


class _Position(TypedDict):
    to: str


@dataclass
class FlowRunner:
    """The `Director` of a task that has a flow."""

    flow: Flow
    prompt: str
    regions: dict[str, str]
    running: RunningTask
    pool: ThreadPool
    session: Conversation
    log: Conversation  # the flow's
    output: Any = None  # the stored one serves

    def __post_init__(self) -> None:
        self._state = State(self.flow, self.prompt, self.regions, self.running.task.metadata)
        self._state.values.setdefault("today", self.running.inputs.today())
        self._is_under_way = False  # the next visit began in an earlier attempt

    async def begin(self, prompt: str, history: list[dict[str, Any]] | None) -> None:
        self.session.begin_turn(self.running.task.id, history)
        self.log.record(TurnEntry(id=self.running.task.id))
        stored = self.flow.model_dump(mode="json", exclude_defaults=True)
        self.log.record(
            FlowEntry(
                format_version=FORMAT_VERSION, flow=stored, prompt=self.prompt, regions=self.regions
            )
        )

    async def run(self) -> None:
        for visit in await self.running.runtime.repository.visits(self.running.task.id):
            self._is_under_way = visit.status == "running"
            if not self._is_under_way:
                self._state.apply(visit)
        graph = await asyncio.to_thread(self._compile)
        most = sum(stage.max_visits for stage in self.flow.stages.values())
        await graph.ainvoke({"to": self._next()}, {"recursion_limit": most + 10})
        self._conclude()

    def _compile(self) -> Any:
        nodes = {name: f"stage {name}" for name in self.flow.stages}
        targets: dict[Any, str] = {**nodes, END: GRAPH_END, FAIL: GRAPH_END}
        graph = StateGraph(_Position)
        graph.add_conditional_edges(START, _chosen, targets)
        for name, node in nodes.items():
            graph.add_node(node, partial(self._visit, name))
            ways = {FAIL, *(step.to for step in transitions(self.flow, name))}
            graph.add_conditional_edges(node, _chosen, {to: targets[to] for to in ways})
        return graph.compile(checkpointer=False)

    async def _visit(self, name: str, _: _Position) -> _Position:
        running, stage, state = self.running, self.flow.stages[name], self._state
        number = state.visits[name] + 1
        step = StageRun(
            running,
            self.pool,
            self.session,
            self.log,
            name,
            number,
            stage,
            state.values,
            state.files,
        )
        which: dict[str, Any] = {"name": name, "number": step.number, "kind": kind_of(stage)}
        running.check()
        if not self._is_under_way:
            if stage.orchestrator:
                await open_turn(step)  # its entries and the next are committed together
            self.log.record(StageEntry(type="stage", **which))
        self._is_under_way = False
        self.pool.forget_listing()
        running.reporter(None).emit(StageStart(**which))
        with detached():
            ended = Visit(**which, **await _RUNNERS[kind_of(stage)](step))
        fields = ended.model_dump(mode="json")
        fields |= running.runtime.masker.mask_json({key: fields[key] for key in _MASKED})
        self.log.record(StageEntry(type="stage_end", **fields))
        state.apply(visit := Visit(**fields))
        running.reporter(None).emit(StageEnd(visit=visit))
        return {"to": self._next()}

    def _next(self) -> str:
        if self._state.last is None:
            return next(iter(self.flow.stages))
        step = self._state.transition(self._state.last)
        return FAIL if step is None or self._is_spent(step.to) else step.to

    def _is_spent(self, name: str) -> bool:
        stage = self.flow.stages.get(name)
        return stage is not None and self._state.visits[name] >= stage.max_visits

    def _conclude(self) -> None:
        last = self._state.last
        assert last is not None
        if self._next() == FAIL:
            return self._end(EndEntry(status="failed", text="", error=self._why_it_failed(last)))
        if self.flow.result is None:
            return self._end(EndEntry(status="completed", text=last.text, output=last.output))
        result = fill(self.flow.result, self._state.values)
        output = None if isinstance(result, str) else result
        self._end(EndEntry(status="completed", text=as_text(result), output=output))

    def _why_it_failed(self, last: Visit) -> str:
        step = self._state.transition(last)
        detail = last.error or clip(as_text(last.output) or last.text, 500)
        if step is None:
            cause = f"The stage {last.name!r} ended as {last.status}, and no transition fits"
        elif step.to == FAIL:
            cause = f"The flow goes to {FAIL!r} after the stage {last.name!r}"
        else:
            limit = self.flow.stages[step.to].max_visits
            cause = (
                f"The stage {step.to!r} has reached its limit of {limit:,} (max_visits), "
                f"and {last.name!r} leads to it again"
            )
        return f"{cause}: {detail}" if detail else f"{cause}."

    def _end(self, ending: EndEntry) -> None:
        """End the flow, and give the session its request and answer, for a follow-up."""
        task = self.running.task
        self.session.record(TurnEntry(id=task.id))
        self.session.record_exchange(task.prompt, ending)
        self.session.end(EndEntry(status=ending.status))
        self.log.end(ending)


async def _chosen(position: _Position) -> str:
    return position["to"]
