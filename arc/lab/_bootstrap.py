"""Intervals for ratios, by resampling topics."""

from collections.abc import Sequence

import numpy as np

from arc.lab._report import Estimate

RESAMPLES = 2_000


class Bootstrap:
    """`topics` has one name for each question. Every estimate uses the same resamples."""

    def __init__(self, topics: Sequence[str], seed: int) -> None:
        names, self._topic_of = np.unique(topics, return_inverse=True)
        self._count, self._seed = len(names), abs(seed)

    def ratio(self, parts: Sequence[float], wholes: Sequence[float]) -> Estimate | None:
        """The sum of `parts` over that of `wholes`, or None if that is zero."""
        if not sum(wholes):
            return None
        sums = np.array([np.bincount(self._topic_of, each) for each in (parts, wholes)])
        rng = np.random.default_rng(self._seed)
        draws = (rng.integers(self._count, size=self._count) for _ in range(RESAMPLES))
        totals = np.array([sums[:, draw].sum(axis=1) for draw in draws])
        totals = totals[totals[:, 1] > 0]
        low, high = np.percentile(totals[:, 0] / totals[:, 1], [2.5, 97.5])
        return Estimate(value=sum(parts) / sum(wholes), low=low, high=high)
