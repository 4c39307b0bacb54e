"""Keeping Arc's own graphs apart from a LangGraph graph that calls Arc."""

import contextlib
from collections.abc import Iterator

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import tracing_v2_callback_var
from langsmith import tracing_context


@contextlib.contextmanager
def detached() -> Iterator[None]:
    """A graph would find its caller's checkpointer, stream and callbacks in these variables.

    Its state holds live objects and unmasked text, which none of them should see.
    """
    config, tracer = var_child_runnable_config.set(None), tracing_v2_callback_var.set(None)
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:
        tracing_v2_callback_var.reset(tracer)
        var_child_runnable_config.reset(config)
