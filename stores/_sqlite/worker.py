"""The one thread that owns a database's connection.

An executor would cost a second future for each call, drop queued work on cancellation, and hold
up the interpreter's exit for as long as a lock is awaited.
"""

import asyncio
import atexit
import contextlib
import queue
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from arc.stores._sqlite.files import DatabaseFile

T = TypeVar("T")

_EXIT_SECONDS = 1.0
_CREATE: Any = object()


class _Job(NamedTuple):
    """Without a `function`, closes the connection."""

    future: asyncio.Future[Any] | None = None
    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()
    if_absent: Any = _CREATE


class Worker:
    """Runs jobs in the order given, each whether or not anyone still waits for it."""

    def __init__(self, file: DatabaseFile, owner: object) -> None:
        self._file = file
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._db: sqlite3.Connection | None = None
        # This may fire inside any code at all, so it takes no lock.
        weakref.finalize(owner, self._jobs.put, _Job()).atexit = False

    def run(
        self, function: Callable[..., T], *arguments: Any, if_absent: T = _CREATE
    ) -> asyncio.Future[T]:
        """Call `function(connection, *arguments)`.

        With `if_absent`, a database that does not exist gives that and is not created.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        job = _Job(future, function, arguments, if_absent)
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="arc-sqlite", daemon=True)
                thread.start()
                self._thread = _running[self] = thread
            self._jobs.put(job)
        return future

    async def close(self) -> None:
        """Finish the jobs given so far and end the thread. A later job starts another."""
        with self._lock:
            if self._thread is None:
                return
            future = asyncio.get_running_loop().create_future()
            self._jobs.put(_Job(future))
        await future

    def _serve(self) -> None:
        while self._serve_one(self._jobs.get()):
            pass

    def _serve_one(self, job: _Job) -> bool:
        result = None
        failure: Exception | None = None
        try:
            result = self._perform(job)
        except (sqlite3.Error, OSError, UnicodeError, OverflowError) as error:
            failure = self._file.explain(error)
        except Exception as error:
            failure = error
        carry_on = job.function is not None or not self._retire()
        if job.future is not None:
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                job.future.get_loop().call_soon_threadsafe(_settle, job.future, result, failure)
        return carry_on

    def _perform(self, job: _Job) -> Any:
        if job.function is None:
            db, self._db = self._db, None
            return self._file.close(db) if db else None
        if self._db is None:
            if job.if_absent is not _CREATE and not self._file.exists():
                return job.if_absent
            self._db = self._file.open()
        return job.function(self._db, *job.arguments)

    def _retire(self) -> bool:
        with self._lock:
            if not self._jobs.empty():
                return False
            self._thread = None
            _running.pop(self, None)
            return True


_running: dict[Worker, threading.Thread] = {}


def _settle(future: asyncio.Future[Any], result: Any, failure: Exception | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)


@atexit.register
def _finish_briefly() -> None:
    """Give queued commits a moment to land in stores that nobody closed."""
    deadline = time.monotonic() + _EXIT_SECONDS
    running = _running.copy()
    for worker in running:
        worker._jobs.put(_Job())
    for thread in running.values():
        thread.join(max(deadline - time.monotonic(), 0))
