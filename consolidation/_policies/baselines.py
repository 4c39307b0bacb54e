"""Policies that select episodes without understanding them, to measure others against."""

import math
from collections import Counter
from collections.abc import Iterable

from arc._core.records import Episode
from arc._core.text import one_line
from arc.consolidation._policies.protocol import Add, Batch, Change
from arc.consolidation._wording import terms

_SHARE = 0.25
_CHARS = 1_000


class KeepAll:
    """Every completed episode's summary."""

    def propose(self, batch: Batch) -> list[Change]:
        return _kept(_completed(batch))


class Recent:
    """The newest quarter of each batch."""

    def propose(self, batch: Batch) -> list[Change]:
        return _kept(_last_share(_completed(batch)))


class RareWords:
    """The quarter of each batch that is richest in words the rest of it lacks."""

    def propose(self, batch: Batch) -> list[Change]:
        episodes = _completed(batch)
        texts = [*(e.summary for e in episodes), *(memory.content for memory in batch.related)]
        spread = Counter(term for text in texts for term in terms(text))

        def rarity(episode: Episode) -> float:
            return math.fsum(math.log(len(texts) / spread[t]) for t in terms(episode.summary))

        return _kept(_last_share(sorted(episodes, key=rarity)))


class KeepNone:
    """Episodes and memos only."""

    def propose(self, batch: Batch) -> list[Change]:
        return []


def _completed(batch: Batch) -> list[Episode]:
    episodes = () if batch.was_wrong else batch.episodes
    return [episode for episode in episodes if episode.success and episode.summary.strip()]


def _last_share(episodes: list[Episode]) -> list[Episode]:
    return episodes[-math.ceil(len(episodes) * _SHARE) :]


def _kept(episodes: Iterable[Episode]) -> list[Change]:
    return [Add(one_line(episode.summary, _CHARS), [episode.id]) for episode in episodes]
