"""The second step: showing a batch to a policy, and working out what to write."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from arc._core.memory import SearchIndex
from arc._core.records import Episode, Job, SessionMemo
from arc._core.repository import Repository
from arc._core.store import Lease, Put
from arc._core.text import one_line
from arc.consolidation._applying.catalogue import Catalogue, latest_sources
from arc.consolidation._applying.evidence import attach_evidence
from arc.consolidation._applying.ledger import MemoryTransaction
from arc.consolidation._applying.review import ChangeReview
from arc.consolidation._asking import PolicyModel
from arc.consolidation._claims import Claim
from arc.consolidation._dates import time_zone_of, with_credible_times
from arc.consolidation._fold import masked, recalled_texts
from arc.consolidation._policies.model import ByFastTier
from arc.consolidation._policies.protocol import Batch, Policy
from arc.consolidation._policies.rules import Rules, findings_in
from arc.consolidation._report import ConsolidationReport
from arc.consolidation._traces import steps_of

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
class PreparedBatch:
    """A batch for a policy, with what it was made from."""

    batch: Batch
    stored: Sequence[Episode]  # unmasked, to tell whether they have changed since
    recalled: Mapping[str, str]
    related_ids: Sequence[str]


@dataclass(frozen=True)
class Learner:
    """`prepare` and `plan` update the catalogue, so only one of them may run at a time."""

    repository: Repository
    index: SearchIndex | None
    mask: Callable[[str], str]
    model: PolicyModel
    max_memories: int

    async def prepare(
        self, job: Job, memo: SessionMemo, policy: Policy, lease: Lease
    ) -> PreparedBatch | None:
        """None if the job's episodes are gone."""
        repository, catalogue = self.repository, Catalogue(self.repository)
        stored = await repository.episodes.get_many(job.episode_ids)
        if not stored:
            return None
        recalled = await recalled_texts(repository, stored)
        batch = await self._batch(await with_credible_times(repository, stored), memo, recalled)
        await catalogue.catch_up(lease)
        related = await self._related(batch, catalogue, search=not isinstance(policy, Rules))
        shown = await self._transaction(job, batch, related)
        active = [memory for memory in shown.memories.values() if memory.active]
        latest = await latest_sources(repository, active)
        sources = await asyncio.to_thread(
            lambda: {memory_id: masked(each, self.mask) for memory_id, each in latest.items()}
        )
        batch = replace(batch, related=active, sources=sources)
        return PreparedBatch(batch, stored, recalled, related)

    async def is_current(self, job: Job, prepared: PreparedBatch) -> bool:
        """Whether the episodes are still as the policy saw them."""
        return await self.repository.episodes.get_many(job.episode_ids) == prepared.stored

    async def plan(
        self, job: Job, prepared: PreparedBatch, proposed: Sequence[object], lease: Lease
    ) -> Plan:
        """The writes for a policy's proposals. It may have taken long, so all is read again."""
        repository, catalogue, batch = self.repository, Catalogue(self.repository), prepared.batch
        room = self.max_memories - await catalogue.catch_up(lease)
        transaction = await self._transaction(job, batch, prepared.related_ids)
        review = ChangeReview(transaction, batch, prepared.recalled, self.mask)
        await asyncio.to_thread(review.enter, await review.load(repository, proposed))
        await attach_evidence(repository, transaction, batch.episodes, self.mask)
        await transaction.make_room(catalogue, room, batch.now)
        return Plan(transaction.writes(), _tally(transaction, review.rejected))

    async def _batch(
        self, episodes: Sequence[Episode], memo: SessionMemo, recalled: Mapping[str, str]
    ) -> Batch:
        repository, mask = self.repository, self.mask
        task = await repository.tasks.get(memo.task_id)
        outcome = await repository.feedback.get(memo.task_id)
        steps = {episode.id: await steps_of(repository, episode, mask) for episode in episodes}
        return await asyncio.to_thread(
            lambda: Batch(
                episodes=[masked(e, mask) for e in sorted(episodes, key=lambda e: e.created_at)],
                memo=memo,
                recalled=[mask(text) for text in recalled.values()],
                prompt=mask(task.prompt) if task else "",
                now=max(episode.created_at for episode in episodes),
                steps=steps,
                outcome=outcome and outcome.model_copy(update={"reason": mask(outcome.reason)}),
                time_zone=time_zone_of(task),
                _asker=functools.partial(self.model.ask, memo.task_id),
            )
        )

    async def _transaction(
        self, job: Job, batch: Batch, related: Sequence[str]
    ) -> MemoryTransaction:
        transaction = MemoryTransaction(self.repository, batch.memo.id)
        await transaction.load([*(job.draft_ids or ()), *related])
        transaction.withdraw(job.draft_ids or (), set(job.episode_ids), batch.now)
        return transaction

    async def _related(self, batch: Batch, catalogue: Catalogue, *, search: bool) -> list[str]:
        """The best of each look-up first. The rules can use only the same subject, so no search."""
        claims = await asyncio.to_thread(lambda: [Claim.of(f.text) for f in findings_in(batch)])
        found = [await catalogue.on_the_subjects_of(claims, [e.action for e in batch.episodes])]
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


async def proposals(policy: Policy, batch: Batch) -> list[object]:
    """What the policy proposes, unchecked. The model policy's one request has its own limit."""

    def call() -> object:
        result = policy.propose(batch)
        return list(islice(result, MAX_CHANGES + 1)) if inspect.isgenerator(result) else result

    try:
        async with asyncio.timeout(None if isinstance(policy, ByFastTier) else _POLICY_SECONDS):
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


def _tally(transaction: MemoryTransaction, rejected: list[str]) -> ConsolidationReport:
    report = ConsolidationReport(rejected=rejected)
    for memory in transaction.changed():
        before = transaction.before.get(memory.id)
        was_active = before is not None and before.active
        if memory.active:
            report.memories_added += not was_active
            report.memories_reinforced += was_active
        elif was_active or (before is None and transaction.with_wording(memory.content) is memory):
            report.memories_superseded += memory.superseded_by is not None
            report.memories_retired += memory.superseded_by is None
    return report
