"""When a request may go to a model, across all the runs of an Arc."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from arc._core.errors import ConfigError
from arc._models.backoff import Backoff
from arc._models.failures import RateLimitError
from arc._models.fallbacks import WITHOUT_RETENTION
from arc._models.retries import RetryPolicy
from arc._models.slots import Slots
from arc._models.tiers import Tiers


class Peers(Protocol):
    """Other processes that share the limits and the back-off."""

    def slot(self, model: str, limit: int) -> AbstractAsyncContextManager[None]: ...

    async def hold(self, model: str) -> float:
        """The seconds for which a rate limit that any of them met still holds."""

    async def hold_for(self, model: str, seconds: float) -> None: ...


class Traffic:
    def __init__(
        self, max_requests: int | Mapping[str, int] | None, tiers: Tiers, retry: RetryPolicy
    ) -> None:
        self._limit_of_each = max_requests if isinstance(max_requests, int) else None
        self._limits = _by_model(max_requests, tiers) if isinstance(max_requests, Mapping) else {}
        self._retry = retry
        self.peers: Peers | None = None
        self._lanes: dict[str, tuple[Slots | None, Backoff]] = {}

    @contextlib.asynccontextmanager
    async def turn(self, model: str) -> AsyncIterator[None]:
        """Waits for a slot, then for the back-off, which learns from how the block ends."""
        slots, backoff = self._lane(model)
        async with (
            slots.taken() if slots else contextlib.nullcontext(),
            self._among(self.peers, model, backoff) if self.peers else contextlib.nullcontext(),
        ):
            if not self.peers:
                await backoff.wait()
            try:
                yield
            except RateLimitError as error:
                backoff.refused(error.retry_after)
                raise
            backoff.answered()

    @contextlib.asynccontextmanager
    async def _among(self, peers: Peers, model: str, backoff: Backoff) -> AsyncIterator[None]:
        limit = self._limits.get(model, self._limit_of_each)
        async with peers.slot(model, limit) if limit else contextlib.nullcontext():
            await backoff.wait()
            while seconds := await peers.hold(model):
                backoff.hold_for(seconds)
                await backoff.wait()
            try:
                yield
            except RateLimitError:
                await peers.hold_for(model, backoff.seconds_left)
                raise

    def _lane(self, model: str) -> tuple[Slots | None, Backoff]:
        if model not in self._lanes:
            limit = self._limits.get(model, self._limit_of_each)
            self._lanes.setdefault(model, (Slots(limit) if limit else None, Backoff(self._retry)))
        return self._lanes[model]


def _by_model(table: Mapping[str, int], tiers: Tiers) -> dict[str, int]:
    """A tier stands for its first model. Of two limits on one model, the lower holds."""
    limits: dict[str, int] = {}
    for name, limit in table.items():
        try:
            model = tiers.resolve(name).model
        except ConfigError as error:
            raise ConfigError(f"Wrong setting max_requests. {error}") from None
        limits[model] = min(limit, limits.get(model, limit))
    inherited = {new: limits[old] for old, new in WITHOUT_RETENTION.items() if old in limits}
    return inherited | limits
