"""A task's threads: each runs as its own asyncio task, and none outlives the attempt."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field

from arc._core.concurrency import cancel_once
from arc._core.entries import EndEntry
from arc._core.errors import NotFoundError, Suspended
from arc._core.records import Assignment, Episode, ThreadBatch
from arc._core.transcript import Transcript
from arc._runtime.batches.results import digest_of, episodes_behind
from arc._runtime.control import Control
from arc._runtime.episode import leave_episode
from arc._runtime.executor import CacheWarmup, ThreadExecutor
from arc._runtime.listing import workspace_listing
from arc._runtime.running import RunningTask
from arc._runtime.thread import ThreadSpec, open_thread

_CANCELLED = "The thread was cancelled."
_AT_A_TIME = 100  # of a batch's thousands, so that other work gets its turn on the event loop


# Fewer threads save less by waiting for one another than the wait costs.
_WORTH_WARMING = 9
_MAX_WARMUP_SECONDS = 10.0
_LISTING_CHARS = 2_000


@dataclass
class _Siblings:
    """What the threads of one reply share, so that their first requests have one cached prefix."""

    running: RunningTask
    count: int
    _listing: asyncio.Task[str] | None = None
    _is_warm: dict[object, asyncio.Event] = field(default_factory=dict)

    async def listing(self) -> str:
        if self._listing is None:
            listing = workspace_listing(self.running.runtime, _LISTING_CHARS, self.running.caller)
            self._listing = asyncio.create_task(listing)
        return await asyncio.shield(self._listing)

    def warmup(self, assignment: Assignment, timeout: float) -> CacheWarmup:
        """The first thread with a prefix goes ahead, and the others wait for its reply to begin."""
        prefix = (assignment.model, assignment.local)
        follows = prefix in self._is_warm and (assignment.batch_id or self.count >= _WORTH_WARMING)
        is_warm = self._is_warm.setdefault(prefix, asyncio.Event())
        return CacheWarmup(is_warm, min(timeout, _MAX_WARMUP_SECONDS) if follows else 0)


class ThreadPool:
    """A task's threads and batches. It hands at most `max_concurrency` to its executor at once."""

    def __init__(
        self, running: RunningTask, executor: ThreadExecutor, session: Transcript, control: Control
    ) -> None:
        self.assignments: dict[str, Assignment] = {}
        self.batches: dict[str, ThreadBatch] = {}
        self.ended: set[str] = set()
        self._running, self._repository = running, running.runtime.repository
        self._executor = executor
        self._session = session
        self._control = control
        self._tasks: dict[str, asyncio.Task[Episode]] = {}
        self._working: set[str] = set()  # those that can turn a cancellation into an episode
        self._slots = asyncio.Semaphore(running.runtime.settings.max_concurrency)
        self._siblings: tuple[int, _Siblings] | None = None
        self._batch_sizes: dict[str | None, int] = {}

    async def load(self) -> None:
        """Take in what earlier attempts at the task have stored."""
        repository, task_id = self._repository, self._running.task.id
        assignments = await repository.assignments.where("task_id", task_id)
        self.assignments = {a.id: a for a in sorted(assignments, key=lambda a: a.index)}
        self.batches = {b.id: b for b in await repository.batches.where("task_id", task_id)}
        self.ended = {episode.id for episode in await repository.episodes_of(task_id)}

    def add(self, assignment: Assignment) -> None:
        self.assignments[assignment.id] = assignment
        self._running.journal.stage(self._repository.assignments.put(assignment))

    async def add_many(self, assignments: Sequence[Assignment]) -> None:
        table = self._repository.assignments
        writes = await asyncio.to_thread(list, map(table.put, assignments))
        self.assignments.update((each.id, each) for each in assignments)
        self._running.journal.stage(*writes)

    def add_batch(self, batch: ThreadBatch) -> None:
        self.batches[batch.id] = batch
        self._running.journal.stage(self._repository.batches.put(batch))

    def __contains__(self, episode_id: str) -> bool:
        return episode_id in self.assignments or episode_id in self.batches

    @property
    def calls(self) -> list[Assignment | ThreadBatch]:
        """What each `Thread` call started."""
        return [*(a for a in self.assignments.values() if not a.batch_id), *self.batches.values()]

    @property
    def episodes(self) -> list[Episode]:
        """Those of the threads that have ended in this attempt, to spare reading them back."""
        ended = (task for each, task in self._tasks.items() if each in self.ended and task.done())
        return [task.result() for task in ended if not (task.cancelled() or task.exception())]

    def start(self, episode_id: str, siblings: _Siblings | None = None) -> asyncio.Task[Episode]:
        """Start or continue a thread or a batch, unless that is done already."""
        if episode_id not in self._tasks:
            if batch := self.batches.get(episode_id):
                work = self._run_batch(batch)
            else:
                work = self._run(self.assignments[episode_id], siblings or self._current_siblings())
            self._tasks[episode_id] = asyncio.create_task(work)
        return self._tasks[episode_id]

    def continue_background_threads(self) -> None:
        for each in self.calls:
            if each.background and each.id not in self.ended:
                self.start(each.id)

    async def cancel(self, episode_id: str) -> None:
        if episode_id not in self:
            raise NotFoundError(f"The task has no thread {episode_id!r}.")
        if tasks := self.mark_cancelled(episode_id):
            await asyncio.wait(tasks)

    def mark_cancelled(self, episode_id: str) -> list[asyncio.Task[Episode]]:
        """Have a thread or a batch end as cancelled. Returns the tasks that will see to it."""
        batch = self.batches.get(episode_id)
        ids = batch.episode_ids if batch else [episode_id]
        self._control.threads_to_cancel.update(ids)
        tasks = {each: self._tasks[each] for each in (*ids, episode_id) if each in self._tasks}
        for each in tasks.keys() & self._working:
            cancel_once(tasks[each])
        return list(tasks.values())

    async def wait_for(self, episode_id: str) -> None:
        """Wait until a thread has ended or suspended, even one that is still queued."""
        if episode_id in self.assignments and episode_id not in self.ended:
            batch_id = self.assignments[episode_id].batch_id
            if task := self._tasks.get(episode_id) or self._tasks.get(batch_id or ""):
                await asyncio.wait([task])

    async def settle(self) -> None:
        """Wait until every thread has ended or suspended."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def interrupt(self) -> None:
        for task in self._tasks.values():
            cancel_once(task)
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def cancel_unfinished(self, why: str) -> None:
        """Leave an episode for each thread that will now never continue."""
        unfinished = [each for each in self.assignments.values() if each.id not in self.ended]
        for start in range(0, len(unfinished), _AT_A_TIME):  # together, they share commits
            await _all(self._cancelled(a, why) for a in unfinished[start : start + _AT_A_TIME])
        for batch in list(self.batches.values()):  # so that a later task can use what was done
            await self._run_batch(batch)

    async def _run_batch(self, batch: ThreadBatch) -> Episode:
        if batch.digest is None:
            runtime = self._running.runtime
            own = (each for each in dict.fromkeys(batch.episode_ids) if each in self.assignments)
            to_do = [each for each in own if each not in self.ended]
            self._batch_sizes[batch.id] = len(to_do)
            siblings, threads = self._current_siblings(), []
            for each in to_do:
                threads.append(self.start(each, siblings))
                if len(threads) % _AT_A_TIME == 0:
                    await asyncio.sleep(0)
            await _all(threads)
            episodes = await episodes_behind(batch, self._repository, self.episodes)
            own_tables = await self._own_versions(batch.out) if batch.out else set()
            batch.digest = await asyncio.to_thread(digest_of, batch, episodes, runtime, own_tables)
            self.add_batch(batch)
            await self._running.journal.flush()
        return batch.digest

    async def _own_versions(self, path: str) -> set[str]:
        """The SHA-256 of what the latest batch to deliver this file wrote."""
        latest = await self._repository.lenient.batches.recent(2, ("out", path))
        return {a.sha256 for b in latest if b.digest for a in b.digest.artifacts if a.path == path}

    async def _run(self, assignment: Assignment, siblings: _Siblings) -> Episode:
        control = self._control
        if assignment.id in self.ended or assignment.id in control.threads_to_cancel:
            return await self._cancelled(assignment, _CANCELLED)
        self._working.add(assignment.id)
        warmup = siblings.warmup(assignment, self._running.runtime.settings.thread_timeout / 4)
        try:
            async with self._slots:
                control.check()
                size = self._batch_sizes.get(assignment.batch_id, 0)
                listing = "" if assignment.is_row else await siblings.listing()
                spec = ThreadSpec(listing, size, self._session.recalled_ids)
                episode = await self._executor.run(assignment, spec, warmup)
        except Suspended as suspension:
            if suspension.reason == "outage":  # or each queued thread would wait it out in turn
                control.halt = control.halt or suspension
            raise
        except asyncio.CancelledError:
            if assignment.id not in control.threads_to_cancel:
                raise
            self._working.remove(assignment.id)
            self._tasks[assignment.id].uncancel()
            return await self._cancelled(assignment, _CANCELLED)
        finally:
            warmup.is_warm.set()
        self.ended.add(episode.id)
        return episode

    async def _cancelled(self, assignment: Assignment, why: str) -> Episode:
        """End a thread that is not running. One that had got as far as its ending keeps it."""
        running = self._running
        await self._executor.reclaim(assignment.id)
        await running.journal.flush()
        episode = await self._repository.episodes.get(assignment.id)
        if episode is None:
            conversation = await open_thread(running, assignment)
            if not conversation.transcript.turn.ending:
                conversation.end(EndEntry(status="cancelled", error=why))
            episode = await leave_episode(
                running, assignment, conversation, self._session.recalled_ids
            )
        self.ended.add(episode.id)
        return episode

    def forget_listing(self) -> None:
        """Have the next threads see the workspace as it is by then."""
        self._siblings = None

    def _current_siblings(self) -> _Siblings:
        transcript = self._session
        if self._siblings is None or self._siblings[0] != transcript.turn.steps:
            siblings = _Siblings(self._running, len(transcript.open_calls))
            self._siblings = (transcript.turn.steps, siblings)
        return self._siblings[1]


async def _all(work: Iterable[Awaitable[Episode]]) -> None:
    """Await all of them, and only then raise the first failure or suspension."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
