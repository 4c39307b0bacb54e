"""Running a scope's consolidation jobs in the background, each exactly once."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby

from arc._core.errors import ConflictError, LeaseLostError, StoreError, Suspended
from arc._core.leases import holding, is_held, task_lease
from arc._core.memory import SearchIndex
from arc._core.models import Models
from arc._core.records import Job, SessionMemo, now
from arc._core.repository import DamagedError, Repository
from arc._core.store import Lease, Row
from arc._core.text import one_line
from arc.consolidation._asking import Billing, OutOfTime, PolicyModel, Postponed
from arc.consolidation._fold import fold_task
from arc.consolidation._learning import Learner, Plan, PreparedBatch, proposals
from arc.consolidation._policies.model import ByFastTier
from arc.consolidation._policies.protocol import Policy
from arc.consolidation._policies.rules import Rules
from arc.consolidation._report import ConsolidationReport, add_work

LEASE = "consolidation"
MAX_ATTEMPTS = 3
CLOSING_SECONDS = 15.0
SECOND_TRY_SECONDS = 60.0  # for a request that an earlier closing cut off
CONCURRENT_BATCHES = 8
_ONLY_ON_REQUEST = datetime(9999, 1, 1, tzinfo=UTC)
_FIRST_RETRY = timedelta(minutes=1)
_POLL_SECONDS = 0.05
_REJECTIONS_KEPT = 1_000
_QUIET_SECONDS = 60.0  # after a warning, since a batch's fault is usually the next one's too
_WARNING_CHARS = 180

logger = logging.getLogger("arc")

_Drain = asyncio.Task[ConsolidationReport]


@dataclass
class _Decision:
    """What to do with a job. It outlasts a conflict at the commit, so no model is asked twice."""

    job: Job  # as it was read
    left: Job | None = None  # what remains of it
    prepared: PreparedBatch | None = None
    proposed: Sequence[object] = ()
    is_draft: bool = False  # the rules stand in for the model


class Consolidator:
    """`lease_timeout` is how many seconds to wait for another process that is consolidating."""

    def __init__(
        self,
        repository: Repository,
        mask: Callable[[str], str],
        lease_timeout: float = 10.0,
        *,
        index: SearchIndex | None = None,
        policy: Policy | None = None,
        models: Models | None = None,
        billing: Billing | None = None,
        max_memories: int = 10_000,
    ) -> None:
        self._repository = repository = repository.lenient
        self._mask = mask
        self._lease_timeout = lease_timeout
        self._policy = Rules() if policy is None else policy
        self._model = PolicyModel(models, billing, mask)
        self._learner = Learner(repository, index, mask, self._model, max_memories)
        self._drains: list[_Drain] = []
        self._only_reading = True
        self._quiet_until = 0.0
        self._retry_now: set[str] = set()  # failed jobs that need not wait for their time
        self._unfinished: set[str] = set()  # jobs whose model did not answer before closing
        self._rejected: deque[str] = deque(maxlen=_REJECTIONS_KEPT)

    def wake(self, *, only_reading: bool = False) -> None:
        """Run pending jobs in the background. With no running loop, they wait for the next call.

        While every caller is `only_reading`, no policy but the rules runs, so nothing is billed.
        """
        self._only_reading &= only_reading
        with contextlib.suppress(RuntimeError):
            self._schedule(asyncio.get_running_loop())

    async def flush(self, *, retry_failed: bool = False) -> ConsolidationReport:
        """Wait for the drain in progress, and give every job that can run one attempt now."""
        self._only_reading = False
        self._model.stop_resting()
        with contextlib.suppress(StoreError):  # the drain meets the same fault, and reports it
            later = [job for job in await self.jobs() if job.error or job.retry_at]
            self._retry_now |= {j.id for j in later if retry_failed or j.attempts < MAX_ATTEMPTS}
        return await self._wait()

    async def close(self) -> None:
        """Finish what is due. What would keep the caller waiting on a model stays pending."""
        self._model.end_within(CLOSING_SECONDS)
        try:
            await self._wait()
            if self._unfinished and not self._only_reading:
                logger.warning(
                    "The model has yet to draw memories from %d batch(es) of episodes. "
                    "Run `arc consolidate` to finish; the episodes and memos are stored.",
                    len(self._unfinished),
                )
        finally:
            self._model.end_within(float("inf"))
            self._only_reading = True
            self._unfinished.clear()

    async def _wait(self) -> ConsolidationReport:
        report = ConsolidationReport()
        for drain in self._schedule(asyncio.get_running_loop()):
            latest = await asyncio.shield(drain)
            add_work(report, latest)
            report.pending, report.errors = latest.pending, latest.errors
        report.rejected = list(self._rejected)  # those of drains that nobody waited for too
        self._rejected.clear()
        return report

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> list[_Drain]:
        """Keep one drain running and one behind it, which sees the jobs that the first missed."""
        drains = [d for d in list(self._drains) if d.get_loop() is loop and not d.done()]
        if len(drains) < 2:
            drain = loop.create_task(self._drain(after=list(drains)), name="arc consolidation")
            self._drains.append(drain)
            drain.add_done_callback(self._drains.remove)
            drains.append(drain)
        return drains

    async def _drain(self, after: list[_Drain]) -> ConsolidationReport:
        if after:
            await asyncio.wait(after)
        report = ConsolidationReport()
        try:
            # Jobs are durable, so closing need not wait out an outage of Redis for them.
            if check_is_up := getattr(self._repository.store, "_check_is_up", None):
                await check_is_up()
            await self._run_jobs(report)
            await self._repository.evict_traces()
            await self._count_what_is_left(report)
        except Exception as error:
            report.errors.append(f"Consolidation stopped: {self._describe(error)}")
            logger.warning("%s", report.errors[-1])
        return report

    async def _run_jobs(self, report: ConsolidationReport) -> None:
        store, scope = self._repository.store, self._repository.scope
        deadline = time.monotonic() + self._lease_timeout
        while await self._runnable():
            async with holding(store, scope, LEASE) as lease:
                if lease is not None:
                    await self._run_with_lease(lease, report)
                    return
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _run_with_lease(self, lease: Lease, report: ConsolidationReport) -> None:
        """Memos first, so that none waits for a policy, and then the batches, task by task.

        A task must see the memories of the one before, or it could not supersede them. The
        batches of one task go to the model together, and their changes are applied one at a time.
        """
        writing = asyncio.Lock()
        slots = asyncio.Semaphore(CONCURRENT_BATCHES if isinstance(self._policy, ByFastTier) else 1)

        async def attempt(job: Job) -> None:
            async with slots:
                await self._attempt(job.id, lease, writing, report)

        for job in await self._runnable():
            if not job.memo_id:
                await attempt(job)
        batches = [job for job in await self._runnable() if job.memo_id]
        for _, jobs in groupby(batches, lambda job: job.task_id):
            for error in await asyncio.gather(*map(attempt, jobs), return_exceptions=True):
                if error is not None:
                    raise error

    async def _attempt(
        self, job_id: str, lease: Lease, writing: asyncio.Lock, report: ConsolidationReport
    ) -> None:
        repository, jobs = self._repository, self._repository.jobs
        decision: _Decision | None = None
        for _ in range(MAX_ATTEMPTS):
            rows = await repository.store.get(repository.scope, jobs.kind, [job_id])
            if not rows or not await self._can_run(job := self._read(rows[0])):
                return
            # A job that was saved again meanwhile has more to do, and must survive.
            unchanged = jobs.put(job, if_revision=rows[0].revision)
            try:
                memo = await repository.memos.get(job.memo_id) if job.memo_id else None
                if memo is None:
                    decision = None
                elif decision is None or decision.job != job:
                    decision = await self._decide(job, memo, lease, writing)
                async with writing:
                    if decision and not await self._is_current(decision):
                        decision = None
                        continue
                    plan, left = await self._plan(job, decision, lease)
                    ending = jobs.remove(job.id) if left is None else jobs.put(left)
                    await repository.commit([unchanged, ending, *plan.writes], lease)
            except ConflictError:
                continue
            except LeaseLostError:
                raise
            except Exception as error:
                await self._record_failure(job, rows[0].revision, error, lease)
            else:
                self._add_to_report(report, plan.report)
            self._retry_now.discard(job_id)
            return

    def _add_to_report(self, report: ConsolidationReport, done: ConsolidationReport) -> None:
        add_work(report, done)
        self._rejected += done.rejected
        for line in done.rejected:
            logger.info("Rejected: %s", line)

    async def _decide(
        self, job: Job, memo: SessionMemo, lease: Lease, writing: asyncio.Lock
    ) -> _Decision:
        """Ask the policy. The rules stand in for the model, but not for a user's own policy."""

        async def ask(policy: Policy, left: Job | None = None) -> _Decision:
            async with writing:
                prepared = await self._learner.prepare(job, memo, policy, lease)
            proposed = await proposals(policy, prepared.batch) if prepared else ()
            return _Decision(job, left, prepared, proposed, is_draft=left is not None)

        try:
            if self._only_reading and not isinstance(self._policy, Rules):
                raise Postponed
            if job.retry_at and not job.error:
                self._model.allow(SECOND_TRY_SECONDS)
            return await ask(self._policy)
        except Suspended as suspension:
            logger.info("Consolidating task %s by rules: %s", job.task_id, suspension)
            return await ask(Rules())
        except OutOfTime as stop:
            self._unfinished.add(job.id)
            # A request that is cut off may be billed, so only one more is made unasked.
            retry_at = _ONLY_ON_REQUEST if job.retry_at else now()
            left = job.model_copy(update={"retry_at": retry_at}) if stop.was_sent else job
        except Postponed:
            left = job
        except (ConflictError, LeaseLostError):
            raise
        except Exception as error:
            left = self._failed(job, error)
        if job.draft_ids is None and isinstance(self._policy, ByFastTier):
            return await ask(Rules(), left)
        return _Decision(job, left)

    async def _is_current(self, decision: _Decision) -> bool:
        prepared = decision.prepared
        return prepared is None or await self._learner.is_current(decision.job, prepared)

    async def _plan(
        self, job: Job, decision: _Decision | None, lease: Lease
    ) -> tuple[Plan, Job | None]:
        """The writes for a job, and what remains of it. With no decision, it needs its memo."""
        if decision is None:
            fold = await fold_task(self._repository, job.task_id, self._mask)
            done = ConsolidationReport(episodes=fold.episodes, memos=fold.memos)
            return Plan(fold.writes, done), None
        plan, left = Plan([], ConsolidationReport()), decision.left
        if decision.prepared:
            plan = await self._learner.plan(job, decision.prepared, decision.proposed, lease)
        if left and decision.is_draft:
            left = left.model_copy(update={"draft_ids": [write.id for write in plan.writes]})
        return plan, left

    def _failed(self, job: Job, error: Exception) -> Job:
        attempts = min(job.attempts + 1, MAX_ATTEMPTS)
        retry_at = now() + _FIRST_RETRY * 10 ** (attempts - 1)
        failure = {"attempts": attempts, "error": self._describe(error), "retry_at": retry_at}
        job = job.model_copy(update=failure)
        if time.monotonic() < self._quiet_until:
            logger.info("%s", _failure(job))
        else:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            logger.warning("%s", one_line(_failure(job), _WARNING_CHARS))
        return job

    async def _record_failure(
        self, job: Job, revision: int, error: Exception, lease: Lease
    ) -> None:
        write = self._repository.jobs.put(self._failed(job, error), revision)
        with contextlib.suppress(StoreError):  # the job is still there, so it is tried again
            await self._repository.commit([write], lease)

    async def _runnable(self) -> list[Job]:
        return [job for job in await self.jobs() if await self._can_run(job)]

    async def _can_run(self, job: Job) -> bool:
        store, scope = self._repository.store, self._repository.scope
        is_due = job.attempts < MAX_ATTEMPTS and (job.retry_at is None or job.retry_at <= now())
        if job.id in self._unfinished or not (is_due or job.id in self._retry_now):
            return False
        if self._only_reading and (job.error or job.draft_ids is not None):
            return False
        return not await is_held(store, scope, task_lease(job.task_id))

    async def jobs(self) -> list[Job]:
        repository = self._repository
        rows = await repository.store.find(repository.scope, repository.jobs.kind)
        return [self._read(row) for row in rows]

    def _read(self, row: Row) -> Job:
        try:
            return self._repository.jobs.parse(row)
        except DamagedError:
            error = "its job record is unreadable"
            return Job(id=row.id, task_id=row.id, attempts=MAX_ATTEMPTS, error=error)

    async def _count_what_is_left(self, report: ConsolidationReport) -> None:
        jobs = await self.jobs()
        report.pending = sum(job.attempts < MAX_ATTEMPTS for job in jobs)
        report.errors += [_failure(job) for job in jobs if job.error]
        if self._model.is_closing:
            self._unfinished |= {job.id for job in jobs if job.retry_at == _ONLY_ON_REQUEST}

    def _describe(self, error: Exception) -> str:
        return one_line(self._mask(f"{type(error).__name__}: {error}"), 500)


def _failure(job: Job) -> str:
    attempt = f"attempt {job.attempts} of {MAX_ATTEMPTS}"
    return f"Could not consolidate task {job.task_id} ({attempt}): {job.error}"
