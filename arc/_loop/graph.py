"""The LangGraph graph that runs a turn, loaded on first use: its import takes about a second."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypedDict

from arc._core.collector import collecting_less_often
from arc._loop.agent import Agent


class _State(TypedDict):
    agent: Agent


class TurnGraph:
    """Repeats `play_round` until the turn has ended."""

    def __init__(self, play_round: Callable[[Agent], Awaitable[None]]) -> None:
        self._play_round = play_round

    @property
    def is_loaded(self) -> bool:
        return "_compiled" in vars(self)

    def start_loading(self) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(None, lambda: self._compiled)

    async def run(self, agent: Agent) -> None:
        if not self.is_loaded:
            with agent.clock.paused():
                await self.start_loading()
        with detached():
            limit = 3 * agent.max_steps + 10
            await self._compiled.ainvoke({"agent": agent}, {"recursion_limit": limit})

    @functools.cached_property
    def _compiled(self) -> Any:
        with collecting_less_often():
            from langgraph.graph import START, StateGraph
            from langgraph.types import Command

        async def play(state: _State) -> Any:
            agent = state["agent"]
            await self._play_round(agent)
            return None if agent.conversation.transcript.turn.ending else Command(goto="round")

        graph = StateGraph(_State).add_node("round", play).add_edge(START, "round")
        return graph.compile(checkpointer=False)


@contextlib.contextmanager
def detached() -> Iterator[None]:
    """A graph would find its caller's checkpointer, stream and callbacks in these variables.

    Its state holds live objects and unmasked text, which none of them should see.
    """
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tracers.context import tracing_v2_callback_var
    from langsmith import tracing_context

    config, tracer = var_child_runnable_config.set(None), tracing_v2_callback_var.set(None)
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:
        tracing_v2_callback_var.reset(tracer)
        var_child_runnable_config.reset(config)
