"""A policy's way to the fast tier: billed, bounded in time, and closed when it must not be used."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from arc._core.errors import ConfigError, ModelError
from arc._core.models import Message, Meter, ModelRequest, Models, text_block, text_of
from arc._core.usage import Charge
from arc.consolidation._policies.protocol import Schema

Billing = Callable[[str], AbstractAsyncContextManager[Meter]]

REQUEST_SECONDS = 45.0
_REST_SECONDS = 60.0
_REPLY_TOKENS = 8_000


class Postponed(Exception):
    """No request is made now. That is no failure, so it costs the job no attempt."""


class _Unbilled:
    payer = "consolidation"

    def charge(self, charge: Charge) -> None:
        pass


class FastTier:
    def __init__(
        self, models: Models | None, billing: Billing | None, mask: Callable[[str], str]
    ) -> None:
        self._models = models
        self._billing: Billing = billing or (lambda _: contextlib.nullcontext(_Unbilled()))
        self._mask = mask
        self._resting_until = 0.0
        self._ends_at = float("inf")
        self._in_flight: set[asyncio.Timeout] = set()

    def stop_resting(self) -> None:
        self._resting_until = 0.0

    def end_within(self, seconds: float) -> None:
        """Cut off what is still unanswered by then, and ask nothing after."""
        self._ends_at = time.monotonic() + seconds
        end = asyncio.get_running_loop().time() + seconds
        for timeout in self._in_flight:
            if not timeout.expired():
                timeout.reschedule(min(timeout.when() or end, end))

    async def ask(self, task_id: str, text: str, system: str, schema: Schema | None) -> str:
        if self._models is None:
            raise ConfigError("This policy asks a model, and none is set up here.")
        started = time.monotonic()
        if not self._resting_until <= started < self._ends_at:
            raise Postponed
        message = Message("user", [text_block(self._mask(text))])
        request = ModelRequest("fast", system, [message], _REPLY_TOKENS, (), schema, cache=False)
        limit = asyncio.timeout(min(REQUEST_SECONDS, self._ends_at - started))
        try:
            async with self._billing(task_id) as meter, limit:
                self._in_flight.add(limit)
                try:
                    reply = await self._models.ask(request, meter)
                finally:
                    self._in_flight.discard(limit)
        except (ModelError, TimeoutError) as error:
            # The jobs behind this one would meet the same outage, each after the same wait.
            self._resting_until = time.monotonic() + _REST_SECONDS
            waited = f"The model gave no answer in {time.monotonic() - started:.0f} seconds."
            raise ModelError(str(error) or waited) from None
        if reply.stop_reason != "end_turn":
            raise ModelError(f"The model's reply stopped early ({reply.stop_reason}).")
        return text_of(reply.content)
