"""Running code that may block for as long as it likes."""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


_IDLE_SECONDS = 2.0
_Job = Callable[[], None]
_idle: deque["SimpleQueue[_Job]"] = deque()  # the inboxes of threads that have nothing to do
os.register_at_fork(after_in_child=_idle.clear)


async def in_own_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, it cannot use up a pool, and nothing waits for it at exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except StopIteration as error:  # an asyncio future cannot hold this one
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(partial(contextvars.copy_context().run, run))
    return await asyncio.wrap_future(outcome)


def _serve(inbox: "SimpleQueue[_Job]") -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
            _idle.append(inbox)
        except Empty:
            with contextlib.suppress(ValueError):  # it has just been taken, and a job is coming
                _idle.remove(inbox)
                return
