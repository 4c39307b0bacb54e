"""Keeping Python's cycle collector from taking a fifth of a wide run's time.

Hundreds of live conversations make it start full collections again and again, each of which walks
every imported module and frees almost nothing.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

WIDE = 32  # threads at once
_THRESHOLD = 50_000

_lock = threading.Lock()
_wide_runs = 0
_usual = gc.get_threshold()


@contextlib.contextmanager
def collecting_less_often(threads_at_once: int) -> Iterator[None]:
    global _wide_runs, _usual
    if threads_at_once < WIDE:
        yield
        return
    with _lock:
        _wide_runs += 1
        if _wide_runs == 1:
            _usual = gc.get_threshold()
            if _usual[0]:  # zero means that the host program has turned it off
                gc.set_threshold(max(_usual[0], _THRESHOLD))
    try:
        yield
    finally:
        with _lock:
            _wide_runs -= 1
            if _wide_runs == 0:
                gc.set_threshold(*_usual)
