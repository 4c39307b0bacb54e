"""One model's rate limit, which every request to it obeys together."""

import asyncio
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from arc._models.retries import RetryPolicy


@dataclass(frozen=True)
class _Hold:
    until: float
    places: Iterator[int] = field(default_factory=lambda: itertools.count(1))


class Backoff:
    def __init__(self, retry: RetryPolicy) -> None:
        self._retry = retry
        self._doubling_seconds = 2 * retry.first_wait
        self._hold = _Hold(-math.inf)
        self._holds_in_a_row = 0

    async def wait(self) -> None:
        """When a hold ends one request goes, and the number let through then doubles steadily."""
        hold = None
        while hold is not self._hold:
            hold = self._hold
            start = hold.until + self._doubling_seconds * math.log2(next(hold.places))
            if (delay := start - time.monotonic()) > 0:
                await asyncio.sleep(delay)

    def refused(self, retry_after: float | None) -> None:
        now = time.monotonic()
        if now >= self._hold.until:  # requests that are refused together count once
            self._holds_in_a_row += 1
        self.hold_for(self._retry.wait(max(self._holds_in_a_row, 1), retry_after))

    def hold_for(self, seconds: float) -> None:
        if (until := time.monotonic() + seconds) > self._hold.until:
            self._hold = _Hold(until)

    @property
    def seconds_left(self) -> float:
        return self._hold.until - time.monotonic()

    def answered(self) -> None:
        self._holds_in_a_row = 0
