"""The one bridge from sync code to async."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop of its own, so that this works where one is already running."""
    started: Future[asyncio.Task[T]] = Future()
    outcome: Future[T] = Future()

    async def main() -> T:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    def in_thread() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(in_thread,)).start()
    try:
        return outcome.result()
    except KeyboardInterrupt:
        task = started.result()
        with contextlib.suppress(RuntimeError):  # it has just finished
            task.get_loop().call_soon_threadsafe(task.cancel)
        outcome.exception()  # wait while it saves its work
        raise
