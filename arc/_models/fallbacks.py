"""Which model to try after a failed attempt, and how soon."""

import asyncio
from collections.abc import Sequence

from arc._core.errors import ModelError
from arc._core.models import ModelChoice
from arc._models.failures import (
    MissingModelError,
    OverloadError,
    RateLimitError,
    RetentionError,
    TransientError,
)
from arc._models.retries import RetryPolicy

WITHOUT_RETENTION = {"claude-opus-5-6": "claude-opus-5-5"}
_RETRIES_BEFORE_FALLBACK = 2


class Route:
    """One request's way down a tier's models. `stand_ins` is shared, and outlives the request."""

    def __init__(
        self, choices: Sequence[ModelChoice], retry: RetryPolicy, stand_ins: dict[str, str]
    ) -> None:
        self._choices = list(choices)
        self._retry = retry
        self._stand_ins = stand_ins
        self._failures = 0

    @property
    def choice(self) -> ModelChoice:
        first = self._choices[0]
        model = self._stand_ins.get(first.model, first.model)
        return ModelChoice(model if first.tier == first.model else first.tier, model)

    async def recover(self, model: str, error: ModelError) -> None:
        """Returns when it is time for another attempt, and raises if there is to be none."""
        if isinstance(error, RetentionError) and model in WITHOUT_RETENTION:
            self._stand_ins[model] = WITHOUT_RETENTION[model]
            return
        self._failures += 1
        if len(self._choices) > 1 and self._is_unavailable(error):
            self._choices, self._failures = self._choices[1:], 0
        elif not isinstance(error, TransientError):
            raise error
        elif self._failures > self._retry.max_retries:
            tries = f", after {self._failures} attempts" if self._failures > 1 else ""
            raise ModelError(f"{error.problem}{tries}.") from None
        elif not isinstance(error, RateLimitError):  # that waits in the shared back-off
            await asyncio.sleep(self._retry.wait(self._failures, error.retry_after))

    def _is_unavailable(self, error: ModelError) -> bool:
        if isinstance(error, OverloadError):
            return self._failures > min(_RETRIES_BEFORE_FALLBACK, self._retry.max_retries)
        return isinstance(error, MissingModelError)
