"""A policy's way to the fast tier: billed, bounded in time, and closed when it must not be used."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from arc._core.errors import ConfigError, ModelError
from arc._core.models import Message, Meter, ModelRequest, Models, text_block, text_of
from arc._core.usage import Charge
from arc.consolidation._policies.protocol import Schema

Billing = Callable[[str], AbstractAsyncContextManager[Meter]]

REQUEST_SECONDS = 240.0  # a model on a laptop may take minutes
_REST_SECONDS = 60.0
_REPLY_TOKENS = 8_000


class Postponed(Exception):
    """No request is made now. That is no failure, so it costs the job no attempt."""


class OutOfTime(Postponed):
    """Arc is closing, and cannot wait for the reply."""

    def __init__(self, *, was_sent: bool) -> None:
        self.was_sent = was_sent


class _Unbilled:
    payer = "consolidation"

    def charge(self, charge: Charge) -> None:
        pass


class PolicyModel:
    def __init__(
        self, models: Models | None, billing: Billing | None, mask: Callable[[str], str]
    ) -> None:
        self._models = models
        self._billing: Billing = billing or (lambda _: contextlib.nullcontext(_Unbilled()))
        self._mask = mask
        self._resting_until = 0.0
        self._closes_at = math.inf
        self._allowed_until = 0.0
        self._reply_seconds = 0.0  # how long the latest reply took
        self._in_flight: dict[asyncio.Timeout, float] = {}  # with when each has waited too long

    @property
    def is_closing(self) -> bool:
        return self._closes_at < math.inf

    @property
    def _ends_at(self) -> float:
        return max(self._closes_at, self._allowed_until)

    def stop_resting(self) -> None:
        self._resting_until = 0.0

    def end_within(self, seconds: float) -> None:
        """Cut off what is still unanswered by then, and ask nothing after."""
        self._closes_at = time.monotonic() + seconds
        self._reschedule()

    def allow(self, seconds: float) -> None:
        """Let requests run this long even if Arc closes. Once it is closing, this works once."""
        started = time.monotonic()
        if not self.is_closing or self._allowed_until < started < self._closes_at:
            self._allowed_until = started + seconds
            self._reschedule()

    async def ask(self, task_id: str, text: str, system: str, schema: Schema | None) -> str:
        if self._models is None:
            raise ConfigError("This policy asks a model, and none is set up here.")
        started = time.monotonic()
        if started < self._resting_until:
            raise Postponed
        if started + self._reply_seconds >= self._ends_at:  # it would be billed for nothing
            raise OutOfTime(was_sent=False)
        message = Message("user", [text_block(self._mask(text))])
        request = ModelRequest("fast", system, [message], _REPLY_TOKENS, (), schema, cache=False)
        limit, is_cut_off = asyncio.timeout(None), False
        try:
            async with self._billing(task_id) as meter, limit:
                self._in_flight[limit] = started + REQUEST_SECONDS
                self._reschedule()
                try:
                    reply = await self._models.ask(request, meter)
                finally:
                    is_cut_off = self._ends_at < self._in_flight.pop(limit)
        except (ModelError, TimeoutError) as error:
            if limit.expired() and is_cut_off:
                raise OutOfTime(was_sent=True) from None
            # The jobs behind this one would meet the same outage, each after the same wait.
            self._resting_until = time.monotonic() + _REST_SECONDS
            waited = f"The model gave no answer in {time.monotonic() - started:.0f} seconds."
            raise ModelError(str(error) or waited) from None
        self._reply_seconds = time.monotonic() - started
        # A local server answers one request at a time, so the others' wait starts again.
        self._in_flight = dict.fromkeys(self._in_flight, time.monotonic() + REQUEST_SECONDS)
        self._reschedule()
        if reply.stop_reason != "end_turn":
            raise ModelError(f"The model's reply stopped early ({reply.stop_reason}).")
        return text_of(reply.content)

    def _reschedule(self) -> None:
        offset = asyncio.get_running_loop().time() - time.monotonic()
        for limit, too_long_at in self._in_flight.items():
            if not limit.expired():
                limit.reschedule(min(too_long_at, self._ends_at) + offset)
