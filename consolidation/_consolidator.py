"""Running a scope's consolidation jobs in the background, each exactly once."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from pydantic import BaseModel

from arc._core.errors import ConflictError, LeaseLostError, StoreError
from arc._core.leases import holding, is_held, task_lease
from arc._core.records import Job
from arc._core.repository import Repository
from arc._core.store import Lease, Row
from arc._core.text import one_line
from arc.consolidation._fold import fold_task

LEASE = "consolidation"
MAX_ATTEMPTS = 3
_POLL_SECONDS = 0.05

logger = logging.getLogger("arc")


class ConsolidationReport(BaseModel):
    """What a consolidation did, and what it left."""

    episodes: int = 0
    memos: int = 0
    memories_added: int = 0
    memories_reinforced: int = 0
    pending: int = 0  # jobs that will be tried later
    errors: list[str] = []

    def _following(self, earlier: "ConsolidationReport") -> "ConsolidationReport":
        counts = ("episodes", "memos", "memories_added", "memories_reinforced")
        totals = {name: getattr(self, name) + getattr(earlier, name) for name in counts}
        return self.model_copy(update=totals)


_Drain = asyncio.Task[ConsolidationReport]


class Consolidator:
    """`patience` is how many seconds a drain waits for another process that is consolidating."""

    def __init__(
        self, repository: Repository, mask: Callable[[str], str], patience: float = 10.0
    ) -> None:
        self._repository = repository
        self._mask = mask
        self._patience = patience
        self._drains: list[_Drain] = []

    def wake(self) -> None:
        """Run pending jobs in the background. With no running loop, they wait for the next call."""
        with contextlib.suppress(RuntimeError):
            self._schedule(asyncio.get_running_loop())

    async def flush(self) -> ConsolidationReport:
        """Wait for the drain in progress, and for every job that can run now."""
        report = ConsolidationReport()
        for drain in self._schedule(asyncio.get_running_loop()):
            report = (await asyncio.shield(drain))._following(report)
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
            await self._run_jobs(report)
            await self._repository.evict_traces()
            await self._count_what_is_left(report)
        except Exception as error:
            report.errors.append(f"Consolidation stopped: {self._describe(error)}")
            logger.warning("%s", report.errors[-1])
        return report

    async def _run_jobs(self, report: ConsolidationReport) -> None:
        store, scope = self._repository.store, self._repository.scope
        deadline = time.monotonic() + self._patience
        while runnable := [job for job in await self._jobs() if await self._can_run(job)]:
            async with holding(store, scope, LEASE) as lease:
                if lease is not None:
                    for job in runnable:
                        await self._attempt(job.id, lease, report)
                    return
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self, job_id: str, lease: Lease, report: ConsolidationReport) -> None:
        repository, jobs = self._repository, self._repository.jobs
        for _ in range(MAX_ATTEMPTS):
            rows = await repository.store.get(repository.scope, jobs.kind, [job_id])
            if not rows or not await self._can_run(job := jobs.parse(rows[0])):
                return
            try:
                fold = await fold_task(repository, job.task_id, self._mask)
                # A task that resumed meanwhile saved its job again, and that one must survive.
                unchanged = jobs.put(job, if_revision=rows[0].revision)
                await repository.commit([unchanged, *fold.writes, jobs.remove(job.id)], lease)
            except ConflictError:
                continue
            except LeaseLostError:
                raise
            except Exception as error:
                await self._record_failure(job, rows[0].revision, error, lease)
                return
            report.episodes += fold.episodes
            report.memos += bool(fold.episodes)
            report.memories_added += fold.added
            report.memories_reinforced += fold.reinforced
            return

    async def _record_failure(
        self, job: Job, revision: int, error: Exception, lease: Lease
    ) -> None:
        job = job.model_copy(update={"attempts": job.attempts + 1, "error": self._describe(error)})
        logger.warning("%s", _failure(job))
        with contextlib.suppress(StoreError):  # the job is still there, so it is tried again
            await self._repository.commit([self._repository.jobs.put(job, revision)], lease)

    async def _can_run(self, job: Job) -> bool:
        store, scope = self._repository.store, self._repository.scope
        if job.attempts >= MAX_ATTEMPTS:
            return False
        return not await is_held(store, scope, task_lease(job.task_id))

    async def _jobs(self) -> list[Job]:
        repository = self._repository
        rows = await repository.store.find(repository.scope, repository.jobs.kind)
        return [self._read(row) for row in rows]

    def _read(self, row: Row) -> Job:
        try:
            return self._repository.jobs.parse(row)
        except ValueError:
            error = "its job record is unreadable"
            return Job(id=row.id, task_id=row.id, attempts=MAX_ATTEMPTS, error=error)

    async def _count_what_is_left(self, report: ConsolidationReport) -> None:
        jobs = await self._jobs()
        report.pending = sum(job.attempts < MAX_ATTEMPTS for job in jobs)
        report.errors += [_failure(job) for job in jobs if job.error]

    def _describe(self, error: Exception) -> str:
        return one_line(self._mask(f"{type(error).__name__}: {error}"), 500)


def _failure(job: Job) -> str:
    attempt = f"attempt {job.attempts} of {MAX_ATTEMPTS}"
    return f"Could not consolidate task {job.task_id} ({attempt}): {job.error}"
