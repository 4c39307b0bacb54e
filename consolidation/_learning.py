"""The second step: showing a batch to a policy, and working out what to write."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from arc._core.errors import ConflictError
from arc._core.memory import SearchIndex
from arc._core.records import Episode, Job, SessionMemo
from arc._core.repository import Repository
from arc._core.store import Lease, Put
from arc._core.text import one_line
from arc.consolidation._applying.catalogue import Catalogue
from arc.consolidation._applying.evidence import attach_evidence
from arc.consolidation._applying.ledger import Ledger
from arc.consolidation._applying.review import Review
from arc.consolidation._asking import FastTier
from arc.consolidation._claims import Claim
from arc.consolidation._fold import masked, recalled_texts
from arc.consolidation._policies.protocol import Batch, Policy
from arc.consolidation._policies.rules import Rules, findings_in
from arc.consolidation._report import ConsolidationReport

MAX_CHANGES = 5_000
_POLICY_SECONDS = 300.0
_SEARCHES = 8
_HITS = 10
_QUERY_CHARS = 1_000

logger = logging.getLogger("arc")


@dataclass(frozen=True)
class Plan:
    writes: Sequence[Put]
    report: ConsolidationReport


@dataclass(frozen=True)
class Learner:
    repository: Repository
    index: SearchIndex | None
    mask: Callable[[str], str]
    fast_tier: FastTier
    max_memories: int

    async def plan(self, job: Job, memo: SessionMemo, policy: Policy, lease: Lease) -> Plan:
        repository, catalogue = self.repository, Catalogue(self.repository)
        episodes = await repository.episodes.get_many(job.episode_ids)
        if not episodes:
            return Plan([], ConsolidationReport())
        recalled = await recalled_texts(repository, episodes)
        batch = await self._batch(episodes, memo, recalled.values())
        await catalogue.catch_up(lease)
        related = await self._related(batch, catalogue, search=not isinstance(policy, Rules))
        shown = await self._ledger(job, batch, related)
        active = [memory for memory in shown.memories.values() if memory.active]
        proposed = await _proposals(policy, replace(batch, related=active))

        # The policy may have taken long, so read everything again.
        if await repository.episodes.get_many(job.episode_ids) != episodes:
            raise ConflictError("The episodes changed while the policy was reading them.")
        room = self.max_memories - await catalogue.catch_up(lease)
        ledger = await self._ledger(job, batch, related)
        review = Review(ledger, batch, recalled, self.mask)
        await asyncio.to_thread(review.enter, await review.load(repository, proposed))
        await attach_evidence(repository, ledger, batch.episodes, self.mask)
        await ledger.make_room(catalogue, room, batch.now)
        return Plan(ledger.writes(), _tally(ledger, review.rejected))

    async def _batch(
        self, episodes: Sequence[Episode], memo: SessionMemo, recalled: Iterable[str]
    ) -> Batch:
        task, mask = await self.repository.tasks.get(memo.task_id), self.mask
        return await asyncio.to_thread(
            lambda: Batch(
                episodes=[masked(episode, mask) for episode in episodes],
                memo=memo,
                recalled=[mask(text) for text in recalled],
                prompt=mask(task.prompt) if task else "",
                now=max(episode.created_at for episode in episodes),
                _asker=functools.partial(self.fast_tier.ask, memo.task_id),
            )
        )

    async def _ledger(self, job: Job, batch: Batch, related: Sequence[str]) -> Ledger:
        ledger = Ledger(self.repository, batch.memo.id)
        await ledger.load([*(job.draft_ids or ()), *related])
        ledger.withdraw(job.draft_ids or (), set(job.episode_ids), batch.now)
        return ledger

    async def _related(self, batch: Batch, catalogue: Catalogue, *, search: bool) -> list[str]:
        """The best of each look-up first. The rules can use only the same subject, so no search."""
        claims = await asyncio.to_thread(lambda: [Claim.of(f.text) for f in findings_in(batch)])
        found = [await catalogue.on_the_subjects_of(claims)]
        if search and self.index is not None:
            try:
                for query in _queries(batch):
                    hits = await self.index.search(
                        self.repository.scope, query, _HITS, ["memory"], wait=False
                    )
                    found.append([hit.id for hit in hits])
            except Exception as error:  # the index is derived, so its fault must cost no memory
                logger.warning("Consolidating without the search index: %s", self.mask(str(error)))
        return [each for each in chain.from_iterable(zip_longest(*found)) if each]


def _queries(batch: Batch) -> list[str]:
    texts = [f"{e.summary if e.success else e.error or ''} {e.action}" for e in batch.episodes]
    groups = [texts[start::_SEARCHES] for start in range(_SEARCHES)]
    queries = [" ".join(one_line(t, _QUERY_CHARS // len(g)) for t in g) for g in groups]
    return [query for query in (*queries, one_line(batch.prompt, _QUERY_CHARS)) if query.strip()]


async def _proposals(policy: Policy, batch: Batch) -> list[object]:
    def call() -> object:
        result = policy.propose(batch)
        return list(islice(result, MAX_CHANGES + 1)) if inspect.isgenerator(result) else result

    try:
        async with asyncio.timeout(_POLICY_SECONDS):
            is_async = inspect.iscoroutinefunction(policy.propose)
            result = call() if is_async else await asyncio.to_thread(call)
            if inspect.isawaitable(result):
                result = await result
    except TimeoutError as error:
        raise TimeoutError(str(error) or "The policy took too long.") from None
    if not isinstance(result, list | tuple):
        raise TypeError(f"propose must return a list of changes, not {type(result).__name__}.")
    if len(result) > MAX_CHANGES:
        raise ValueError(f"A policy may propose at most {MAX_CHANGES:,} changes for one batch.")
    return list(result)


def _tally(ledger: Ledger, rejected: list[str]) -> ConsolidationReport:
    report = ConsolidationReport(rejected=rejected)
    for memory in ledger.changed():
        before = ledger.before.get(memory.id)
        was_active = before is not None and before.active
        if memory.active:
            report.memories_added += not was_active
            report.memories_reinforced += was_active
        elif was_active or (before is None and ledger.worded(memory.content) is memory):
            report.memories_superseded += memory.superseded_by is not None
            report.memories_retired += memory.superseded_by is None
    return report
