"""Forgetting an item, a text or a whole scope, in one transaction."""

import asyncio
import contextlib
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from arc._core.errors import ArcError, ConfigError, ConflictError, NotFoundError
from arc._core.leases import holding, is_held, session_lease, task_lease
from arc._core.memory import SearchIndex
from arc._core.records import Episode, LongTermMemory, SessionMemo, now
from arc._core.repository import DamagedError, Repository
from arc._core.store import Lease, Write
from arc._core.text import one_line, well_formed
from arc.consolidation._applying.catalogue import Catalogue
from arc.consolidation._consolidator import LEASE
from arc.consolidation._control.eraser import Eraser
from arc.consolidation._control.forgotten import mark_items, mark_text
from arc.consolidation._control.lookup import find_item
from arc.consolidation._control.plan import ForgetPlan, plan_clearing, plan_forgetting
from arc.consolidation._control.receipt import Receipt, RemovedItem
from arc.consolidation._control.subject import Subject, subject_of, subject_of_damaged

MAX_TEXT_CHARS = 4_000
_ID_SHAPE = re.compile(r"(?:mem|memo|ep|task|session)_\S+")
_PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.05
_ATTEMPTS = 5
_BATCH_FILES = "The results of for_each, in batches/*.jsonl in the output folder"


class Copies(Protocol):
    """The files outside the store that may hold a text. Each method gives lines for the receipt."""

    async def remove_temporary(
        self, task_ids: Collection[str], holds: Callable[[str], bool] | None
    ) -> list[str]:
        """Remove what dead runs left, and the tasks' long output that `holds` the text, or all."""

    async def remove_batch_results(self, batch_ids: Collection[str]) -> list[str]:
        """Remove the files in which these `for_each` batches left their results."""

    async def search(self, holds: Callable[[str], bool], likely: Collection[str]) -> list[str]:
        """Name the user's files that hold the text, and those that could not be searched."""


@dataclass(frozen=True)
class Forgetting:
    """One request. With neither `target` nor `text`, it covers the whole scope."""

    repository: Repository
    index: SearchIndex
    copies: Copies | None
    undo_folder: Path | None
    target: str | None
    text: str | None

    async def preview(self) -> Receipt:
        subject = await self._subject()
        return await self._receipt(subject, await self._plan(subject), dry_run=True)

    async def run(self) -> Receipt:
        await self._subject()  # a wrong request need not wait for the lease
        async with contextlib.AsyncExitStack() as leases:
            lease = await self._pause_consolidation(leases)
            subject, plan = await self._commit(leases, lease)
            await Catalogue(self.repository).catch_up(lease)  # it has digests of the memories
            if subject is None and self.undo_folder:  # the receipt names what will not go
                await asyncio.to_thread(shutil.rmtree, self.undo_folder, ignore_errors=True)
        leftovers = await self._scrub()
        if self.copies:
            holds = _finder(subject) if subject else None
            leftovers += await self.copies.remove_temporary(plan.task_ids, holds)
            leftovers += await self.copies.remove_batch_results(plan.batch_ids)
        receipt = await self._receipt(subject, plan, dry_run=False)
        receipt.copies_kept[:0] = leftovers
        return receipt

    async def _subject(self) -> Subject | None:
        if self.target is not None:
            item_id, lenient = well_formed(self.target.strip()), self.repository.lenient
            try:
                item = await find_item(self.repository, item_id)
            except (NotFoundError, DamagedError):
                if damaged := await subject_of_damaged(lenient, item_id):
                    return damaged
                if _ID_SHAPE.fullmatch(item_id):
                    raise
            else:
                return await subject_of(lenient, item)
        text = self.text if self.target is None else self.target
        if text is None:
            return None
        if not 2 <= len(text := well_formed(text).strip()) <= MAX_TEXT_CHARS:
            raise ConfigError(f"The text to forget must have 2 to {MAX_TEXT_CHARS:,} characters.")
        return Subject(everywhere=[text], is_literal=True)

    async def _plan(self, subject: Subject | None) -> ForgetPlan:
        if subject is None:
            return await plan_clearing(self.repository.lenient)
        return await plan_forgetting(self.repository.lenient, subject)

    async def _pause_consolidation(self, leases: contextlib.AsyncExitStack) -> Lease:
        store, scope = self.repository.store, self.repository.scope
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (lease := await leases.enter_async_context(holding(store, scope, LEASE))):
            if time.monotonic() > deadline:
                raise ArcError("Nothing was forgotten: consolidation is busy. Try again after it.")
            await asyncio.sleep(_POLL_SECONDS)
        return lease

    async def _commit(
        self, leases: contextlib.AsyncExitStack, fence: Lease
    ) -> tuple[Subject | None, ForgetPlan]:
        """A plan holds only if its sessions were ours before their journals were read."""
        repository, held = self.repository, set[str]()
        await repository.store.evict(repository.scope, now().timestamp())
        for _ in range(_ATTEMPTS):
            subject = await self._subject()
            plan = await self._plan(subject)
            if plan.session_ids <= held:
                with contextlib.suppress(ConflictError):
                    await repository.commit([*plan.writes, *self._marks(subject, plan)], fence)
                    return subject, plan
            for session_id in sorted(plan.session_ids - held):
                await self._hold_session(leases, session_id)
                held.add(session_id)
        raise ArcError("Nothing was forgotten: the records keep changing. Try again.")

    async def _hold_session(self, leases: contextlib.AsyncExitStack, session_id: str) -> None:
        repository = self.repository
        lease = holding(repository.store, repository.scope, session_lease(session_id))
        if not await leases.enter_async_context(lease):
            tasks = await repository.lenient.tasks.where("session_id", session_id)
            running = ", ".join(task.id for task in tasks if task.status == "running")
            raise ArcError(
                f"Nothing was forgotten: {running or 'a task'} is running in session {session_id}, "
                "which holds it. Wait for the task or stop it, then try again."
            )

    def _marks(self, subject: Subject | None, plan: ForgetPlan) -> list[Write]:
        if subject is None:
            return []
        records = [record for _, record in plan.items]
        ids = {*subject.gone_ids, *(record.id for record in records)}
        ids.update(record_id for _, record_id in plan.erased_damage)
        if subject.is_literal:
            marks = [mark_text(subject.everywhere[0]), *([mark_items(ids, [])] if ids else [])]
        else:
            contents = [r.content for r in records if isinstance(r, LongTermMemory)]
            marks = [mark_items(ids, [*contents, *subject.everywhere])]
        return [self.repository.forgotten.put(mark) for mark in marks]

    async def _scrub(self) -> list[str]:
        """The records are gone by now, so a failure here belongs on the receipt."""
        leftovers = []
        scrubs: dict[str, Callable[[], Awaitable[None]]] = {
            "search index": lambda: self.index.purge(self.repository.scope),
            "store": self.repository.store.scrub,
        }
        for name, scrub in scrubs.items():
            try:
                await scrub()
            except (ArcError, OSError) as error:
                leftovers.append(f"Old bytes in the {name}'s files, until the next forget: {error}")
        return leftovers

    async def _receipt(
        self, subject: Subject | None, plan: ForgetPlan, *, dry_run: bool
    ) -> Receipt:
        texts = [
            (kind, record.id, record.summary if isinstance(record, Episode) else record.content)
            for kind, record in plan.items
            if isinstance(record, Episode | SessionMemo | LongTermMemory)
        ]
        texts += [
            (kind, record_id, f"(a damaged {kind})") for kind, record_id in plan.erased_damage
        ]
        keeps_batch_files = subject and (plan.removed["batches"] or plan.rewritten["batches"])
        return Receipt(
            scope=self.repository.scope,
            dry_run=dry_run,
            removed=+plan.removed,
            rewritten=+plan.rewritten,
            items=[
                RemovedItem(kind=kind, id=item_id, text=one_line(text, 100) if dry_run else "")
                for kind, item_id, text in texts
            ],
            copies_kept=[
                *await self._workspace_copies(subject, plan),
                *([_BATCH_FILES] if keeps_batch_files else []),
                *(f"The table {each}, which a map wrote" for each in sorted(plan.tables)),
                *(f"The id {each}, since ids never change" for each in sorted(plan.telling_ids)),
                *(f"{each}, which was searched only as raw bytes" for each in plan.kept_damage),
                *([] if dry_run and subject is None else await self._undo_copies()),
                *await self._running_tasks(),
                *getattr(self.repository.store, "_copies_kept", ()),
                "Earlier exports and backups, and what was already sent to a model's provider",
            ],
        )

    async def _workspace_copies(self, subject: Subject | None, plan: ForgetPlan) -> list[str]:
        if subject is None or self.copies is None or not (subject.everywhere or subject.nearby):
            return ["Files in the workspace (not searched)"]
        return await self.copies.search(_finder(subject), plan.files)

    async def _undo_copies(self) -> list[str]:
        folder = self.undo_folder
        if folder is None or not await asyncio.to_thread(lambda: any(folder.glob("*"))):
            return []
        return [f"Earlier contents and names of files, kept for undo in {folder} (not searched)"]

    async def _running_tasks(self) -> list[str]:
        repository = self.repository.lenient
        return [
            f"Whatever the running task {task.id} has read and not stored"
            for task in await repository.tasks.where("status", "running")
            if await is_held(repository.store, repository.scope, task_lease(task.id))
        ]


def _finder(subject: Subject) -> Callable[[str], bool]:
    return Eraser(subject.everywhere or subject.nearby, whole_words=not subject.is_literal).finds
