"""`arc.memory`: one scope's memory, as its user sees it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from arc._core.errors import ConfigError
from arc._core.memory import SearchIndex
from arc._core.records import Episode, Hit, HitKind, LongTermMemory
from arc._core.repository import Repository
from arc._core.text import did_you_mean, well_formed
from arc.consolidation._consolidator import ConsolidationReport, Consolidator
from arc.consolidation._control.ingest import IngestReport, ingest
from arc.consolidation._fold import masked
from arc.consolidation._long_term import keep_note
from arc.consolidation._memo import failure_of
from arc.consolidation._recall import KINDS


class Memory:
    """Search what earlier tasks found, add to it, and wait for consolidation."""

    def __init__(
        self,
        repository: Repository,
        index: SearchIndex,
        mask: Callable[[str], str],
        consolidator: Consolidator | None = None,
    ) -> None:
        self._repository = repository
        self._index = index
        self._mask = mask
        self._consolidator = consolidator or Consolidator(repository, mask)

    async def search(
        self, query: str, limit: int = 10, kinds: Sequence[HitKind] | None = None
    ) -> list[Hit]:
        """The best matches among memories, memos and episodes, or among the given `kinds`."""
        if not isinstance(limit, int) or limit < 1:
            raise ConfigError(f"limit must be a whole number of 1 or more, not {limit!r}.")
        repository, chosen = self._repository, _checked(kinds)
        if not chosen or not query.strip():
            return []
        hits = await self._index.search(repository.scope, well_formed(query), limit, chosen)
        episodes = await repository.episodes.get_many([h.id for h in hits if h.kind == "episode"])
        warnings = {
            episode.id: f"{failure_of(masked(episode, self._mask))}\nUnverified: "
            for episode in episodes
            if not episode.success
        }
        return [
            hit.model_copy(update={"text": warnings.get(hit.id, "") + self._mask(hit.text)})
            for hit in hits
        ]

    async def ingest(self, episodes: Iterable[Episode | Mapping[str, Any]]) -> IngestReport:
        """Store episodes made elsewhere, and queue them for `consolidate`. Safe to repeat."""
        return await ingest(self._repository, episodes, self._mask)

    async def remember(self, text: str) -> LongTermMemory:
        """Store a fact, with secrets masked. A repeat returns the memory that is already there."""
        return await keep_note(self._repository, text, self._mask)

    async def consolidate(self) -> ConsolidationReport:
        """Run every pending job that can run, and wait for it and for any in progress."""
        return await self._consolidator.flush()


def _checked(kinds: Sequence[HitKind] | None) -> Sequence[HitKind]:
    if kinds is None:
        return KINDS
    names: Sequence[str] = [kinds] if isinstance(kinds, str) else kinds
    for name in names:
        if name not in KINDS:
            hint = did_you_mean(str(name), KINDS)
            raise ConfigError(f"Unknown kind {name!r}: the kinds are {', '.join(KINDS)}.{hint}")
    return [kind for kind in KINDS if kind in names]
