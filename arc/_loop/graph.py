"""The LangGraph graph that runs a turn, loaded on first use: its import takes about a second."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypedDict

from arc._core.collector import collecting_less_often
from arc._loop.agent import Agent


class _State(TypedDict):
    agent: Agent


class TurnGraph:
    """Repeats `play_round` until the turn has ended."""

    def __init__(self, play_round: Callable[[Agent], Awaitable[None]]) -> None:
        self._play_round = play_round
        self._compiled: Future[Any] | None = None

    @property
    def is_loaded(self) -> bool:
        return bool(self._compiled and self._compiled.done())

    def start_loading(self) -> Future[Any]:
        if self._compiled is None:
            loader = ThreadPoolExecutor(1)
            self._compiled = loader.submit(self._compile)
            loader.shutdown(wait=False)
        return self._compiled

    async def load(self) -> Any:
        loading = self.start_loading()
        if loading.done():
            return loading.result()
        return await asyncio.shield(asyncio.wrap_future(loading))

    async def run(self, agent: Agent) -> None:
        with agent.clock.paused():
            graph = await self.load()
        with detached():
            await graph.ainvoke({"agent": agent}, {"recursion_limit": 3 * agent.max_steps + 10})

    def _compile(self) -> Any:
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
    if "langchain_core.runnables.config" not in sys.modules:  # so nothing can have set them
        yield
        return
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
