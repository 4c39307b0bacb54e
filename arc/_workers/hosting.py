"""A worker's part in one attempt at a task: running its threads, and reporting to its owner."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from arc._agent.journal import Journal
from arc._core.concurrency import cancel_once, wait_for_change
from arc._core.errors import LeaseLostError, StoreError, Suspended, ToolError
from arc._core.events import Event, InputNeeded, ThreadEnd
from arc._core.leases import Heartbeat, holding, is_held
from arc._core.records import Question, Task
from arc._core.store import Lease
from arc._runtime.executor import thread_class
from arc._runtime.inbox import Inbox, User
from arc._runtime.running import RunningTask
from arc._runtime.runtime import Runtime
from arc._runtime.thread import ThreadSpec
from arc._workers.ledger import SharedLedger
from arc._workers.protocol import JobState, Signals, TaskKeys, TaskSpec, WorkerMessage, thread_lease

_REMINDER_SECONDS = 2.0
_OWNER_SECONDS = 0.5
_LINGER_SECONDS = 3.0  # so that the next thread need not read the ledger from its start

logger = logging.getLogger("arc")


class _HandOver(Suspended):
    """The thread must leave this worker. If its owner lives, it goes to another."""

    def __init__(self) -> None:
        super().__init__("interrupted", "The thread has left its worker.")


@dataclass
class _HostedThread:
    ticket: str
    work: asyncio.Task[None]


class HostedTask:
    """What the threads of one task share on this worker, and when they must stop."""

    def __init__(
        self,
        worker: str,
        runtime: Runtime,
        task: Task,
        spec: TaskSpec,
        keys: TaskKeys,
        ledger: SharedLedger,
        must_leave: Callable[[], bool],
    ) -> None:
        self.is_open = True
        self._worker = worker
        self._runtime = runtime
        self._repository = runtime.repository
        self._task = task
        self._spec = spec
        self._keys = keys
        self._state = JobState(keys, spec.id)
        self._outbox = _Outbox(self._state)
        self._ledger = ledger
        self._must_leave = must_leave
        self._signals: Signals | None = None
        self._has_owner = False
        self._reading_signals = asyncio.Lock()
        self._threads: dict[str, _HostedThread] = {}
        self._jobs = 0
        self._idle_since = time.monotonic()

    async def watch(self) -> None:
        """Follow the owner's signals, until no thread has been here for a while."""
        next_check = 0.0
        try:
            while self._jobs or time.monotonic() - self._idle_since < _LINGER_SECONDS:
                await wait_for_change()
                if not self._threads:
                    continue
                try:
                    await self._read_signals()
                    if time.monotonic() >= next_check:
                        next_check = time.monotonic() + _OWNER_SECONDS
                        await self._check_owner()
                except StoreError:
                    self._signals = None
        finally:
            self.is_open = False

    async def run(self, episode_id: str, ticket: str) -> None:
        """Run a thread, unless it is no longer wanted or another worker has this ticket."""
        store, scope = self._repository.store, self._repository.scope
        self._jobs += 1
        try:
            while (await self._state.poll([episode_id]))[1].get(episode_id) == ticket:
                heartbeat = Heartbeat(self._runtime.settings.worker_lease)
                async with holding(store, scope, thread_lease(episode_id), heartbeat) as lease:
                    if lease:
                        return await self._run_leased(episode_id, ticket, lease, heartbeat)
                if await self._state.is_taken(episode_id, ticket):
                    return None
                if self._must_leave():
                    return await self._report(_Channel(self._outbox, ticket), "passed")
                await wait_for_change()  # for the step that an earlier attempt began
        except StoreError:
            self.is_open = False  # its ledger may have a hole in it
            raise
        finally:
            self._jobs -= 1
            self._idle_since = time.monotonic()

    async def _run_leased(
        self, episode_id: str, ticket: str, lease: Lease, heartbeat: Heartbeat
    ) -> None:
        """Run the thread under its lease, and tell the owner how it stopped."""
        thread_spec = await self._state.take(episode_id, ticket)
        if thread_spec is None:
            return
        channel = _Channel(self._outbox, ticket)
        journal = Journal(self._repository, lease, self._sync_ledger)
        work = asyncio.create_task(self._work(episode_id, thread_spec, channel, journal, heartbeat))
        thread = self._threads[episode_id] = _HostedThread(ticket, work)
        heartbeat.on_lost = lambda: cancel_once(work)
        try:
            try:
                await asyncio.wait([work])
            finally:
                cancel_once(work)
                await asyncio.wait([work])
                if self._threads.get(episode_id) is thread:
                    del self._threads[episode_id]
                failure = None if work.cancelled() else work.exception()
                await self._ledger.flush()
                await journal.flush()
            if failure:
                raise failure
            if work.cancelled() and heartbeat.has_lapsed:
                raise LeaseLostError("Its lease was lost before it had anything to write.")
        except LeaseLostError:
            logger.warning("The thread %s was taken over while this worker stalled.", episode_id)
        except Suspended as suspension:
            if suspension.reason == "interrupted":
                await self._report(channel, "handed_over")
            else:
                await self._report(
                    channel, "suspended", reason=suspension.reason, text=str(suspension)
                )
        else:
            if work.cancelled():
                await self._outbox.flush()
            else:
                await self._report(channel, "ended")

    async def _report(self, channel: "_Channel", kind: str, **fields: str) -> None:
        channel.send(kind, worker=self._worker, **fields)
        await self._outbox.flush()

    async def _work(
        self,
        episode_id: str,
        thread_spec: ThreadSpec,
        channel: "_Channel",
        journal: Journal,
        heartbeat: Heartbeat,
    ) -> None:
        repository, runtime = self._repository, self._runtime
        _, _, assignment, episode = await asyncio.gather(
            self._read_signals(),
            self._check_owner(),
            repository.assignments.get(episode_id),
            repository.episodes.get(episode_id),
        )
        if episode:
            return
        assert assignment is not None
        self._check(heartbeat)
        check, limit = partial(self._check, heartbeat), runtime.settings.max_concurrent_tools
        user = User(
            ask=channel.ask,
            tell=channel.tell if self._spec.someone_listens else None,
            answers=self._spec.someone_answers,
            how_to_allow="start the workers with --yes: each applies its own permissions",
        )
        inbox = Inbox(runtime, self._task.id, journal, user, check, channel.publish)
        running = RunningTask(
            runtime,
            self._task,
            journal,
            self._ledger,
            inbox,
            channel.publish,
            check,
            caller=self._spec.caller,
            tool_slot=self._keys.tool_slot(limit, runtime.settings.worker_lease) if limit else None,
        )
        await asyncio.gather(inbox.refresh(), self._ledger.recount(episode_id))
        await thread_class(assignment)(running, assignment, thread_spec, channel.reply_began).run()

    async def _sync_ledger(self) -> None:
        """Store the charges before what they bought, and see what other processes have spent.

        Charges have a journal of their own, which no lease fences, since the money is spent.
        """
        await self._ledger.flush()
        await self._ledger.catch_up()

    def _check(self, heartbeat: Heartbeat) -> None:
        """Raise if the thread must stop. After a stall the clock knows before Redis can say."""
        if self._must_leave() or heartbeat.has_lapsed or not (self._signals and self._has_owner):
            raise _HandOver
        if self._signals.stop:
            raise Suspended(*self._signals.stop)

    async def _read_signals(self) -> None:
        async with self._reading_signals:  # or an older answer could replace a newer
            threads = dict(self._threads)
            self._signals, tickets = await self._state.poll(list(threads))
        if self._signals:
            self._ledger.follow(self._signals)
            for episode_id, thread in threads.items():
                if tickets.get(episode_id) != thread.ticket:
                    cancel_once(thread.work)

    async def _check_owner(self) -> None:
        store, lease = self._repository.store, self._spec.lease
        self._has_owner = await is_held(store, lease.scope, lease.name, lease.token)


class _Outbox:
    """A worker's messages to the owner of a task, sent in order and in batches."""

    def __init__(self, state: JobState) -> None:
        self.state = state
        self._messages: list[WorkerMessage] = []
        self._last_post: asyncio.Task[None] | None = None

    def add(self, message: WorkerMessage) -> None:
        if not self._messages:
            self._last_post = asyncio.create_task(self._post_after(self._last_post))
        self._messages.append(message)

    async def flush(self) -> None:
        if self._last_post:
            await asyncio.shield(self._last_post)

    async def _post_after(self, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await previous
        messages, self._messages = self._messages, []
        with contextlib.suppress(StoreError):  # the owner falls back on the store
            await self.state.post(messages)


@dataclass
class _Channel:
    """One thread's way to the owner and its user."""

    outbox: _Outbox
    ticket: str
    _is_warm: bool = False

    def send(self, kind: Any, **fields: Any) -> None:
        self.outbox.add(WorkerMessage(ticket=self.ticket, kind=kind, **fields))

    def publish(self, event: Event) -> None:
        if not isinstance(event, ThreadEnd | InputNeeded):  # the owner emits these, once each
            self.send("event", event=event)

    async def tell(self, message: str) -> None:
        self.send("tell", text=message)
        await self.outbox.flush()

    def reply_began(self) -> None:
        """Tell the owner, whose other threads may be waiting for the cache."""
        if not self._is_warm:
            self._is_warm = True
            self.send("warmed")

    async def ask(self, question: Question) -> None:
        """Have the owner ask its user. Returns only if no answer will reach the store."""
        remind_at = 0.0
        try:
            while (error := await self.outbox.state.declined(self.ticket, question.id)) is None:
                if time.monotonic() >= remind_at:  # a message can be lost
                    remind_at = time.monotonic() + _REMINDER_SECONDS
                    self.send("asks", text=question.id)
                await wait_for_change()
        finally:
            self.send("asked", text=question.id)
        if error:
            raise ToolError(error)
