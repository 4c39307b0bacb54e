"""A task's threads: each runs as its own asyncio task, and none outlives the attempt."""

import asyncio
from collections.abc import Sequence

from arc._core.errors import NotFoundError
from arc._core.records import Assignment, Episode
from arc._orchestration.episode import leave_episode
from arc._orchestration.running import RunningTask
from arc._orchestration.thread import Thread, open_thread

_LISTING_CHARS = 2_000
_CANCELLED = "The thread was cancelled."


class ThreadPool:
    def __init__(
        self, running: RunningTask, assignments: Sequence[Assignment], episodes: Sequence[Episode]
    ) -> None:
        self._running = running
        self.assignments = {a.id: a for a in sorted(assignments, key=lambda a: a.index)}
        self.ended = {episode.id for episode in episodes}
        self._tasks: dict[str, asyncio.Task[Episode]] = {}
        self._working: set[str] = set()  # those that can turn a cancellation into an episode
        self._slots = asyncio.Semaphore(running.services.settings.max_concurrency)
        self._listing: tuple[int, asyncio.Task[str]] | None = None

    @classmethod
    async def of(cls, running: RunningTask) -> "ThreadPool":
        repository, task = running.services.repository, running.task
        if task.attempt == 0:
            return cls(running, [], [])
        assignments = await repository.assignments.where("task_id", task.id)
        return cls(running, assignments, await repository.episodes_of(task.id))

    def add(self, assignment: Assignment) -> None:
        self.assignments[assignment.id] = assignment
        self._running.journal.stage(self._running.services.repository.assignments.put(assignment))

    def start(self, episode_id: str) -> asyncio.Task[Episode]:
        """Start or continue a thread, unless that is done already."""
        if episode_id not in self._tasks:
            self._tasks[episode_id] = asyncio.create_task(self._run(self.assignments[episode_id]))
        return self._tasks[episode_id]

    def continue_background_threads(self) -> None:
        for assignment in self.assignments.values():
            if assignment.background and assignment.id not in self.ended:
                self.start(assignment.id)

    async def cancel(self, episode_id: str) -> None:
        if episode_id not in self.assignments:
            raise NotFoundError(f"The task has no thread {episode_id!r}.")
        self._running.control.threads_to_cancel.add(episode_id)
        if task := self._tasks.get(episode_id):
            if episode_id in self._working and not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def settle(self) -> None:
        """Wait until every thread has ended or suspended."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def interrupt(self) -> None:
        await _stop(list(self._tasks.values()))

    async def cancel_unfinished(self, why: str) -> None:
        """Leave an episode for each thread that will now never continue."""
        for assignment in self.assignments.values():
            if assignment.id not in self.ended:
                await self._cancelled(assignment, why)

    async def _run(self, assignment: Assignment) -> Episode:
        running, episodes = self._running, self._running.services.repository.episodes
        to_cancel = running.control.threads_to_cancel
        if assignment.id in self.ended or assignment.id in to_cancel:
            return await self._cancelled(assignment, _CANCELLED)
        self._working.add(assignment.id)
        try:
            async with self._slots:
                running.control.check()
                ids = assignment.context_episode_ids
                parents = await episodes.get_many(ids) if ids else []
                episode = await Thread(running, assignment, parents, self._shared_listing).run()
        except asyncio.CancelledError:
            if assignment.id not in to_cancel:
                raise
            self._working.remove(assignment.id)
            self._tasks[assignment.id].uncancel()
            return await self._cancelled(assignment, _CANCELLED)
        self.ended.add(episode.id)
        return episode

    async def _cancelled(self, assignment: Assignment, why: str) -> Episode:
        """A thread that had got as far as its ending keeps it."""
        running = self._running
        await running.journal.flush()
        episode = await running.services.repository.episodes.get(assignment.id)
        if episode is None:
            conversation = await open_thread(running, assignment)
            if not conversation.transcript.turn.ending:
                conversation.end("cancelled", error=why)
            episode = await leave_episode(running, assignment, conversation)
        self.ended.add(episode.id)
        return episode

    async def _shared_listing(self) -> str:
        """Listed once for all the threads of one reply."""
        step = self._running.session.transcript.turn.steps
        if self._listing is None or self._listing[0] != step:
            listing = asyncio.to_thread(self._running.services.workspace.listing, _LISTING_CHARS)
            self._listing = (step, asyncio.create_task(listing))
        return await asyncio.shield(self._listing[1])


async def _stop(tasks: Sequence[asyncio.Task[Episode]]) -> None:
    for task in tasks:
        if not task.cancelling():  # a second cancellation would cut its clean-up short
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
