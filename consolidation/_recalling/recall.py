"""Choosing what a task is reminded of."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from arc._core.memory import Notes, SearchIndex
from arc._core.records import Episode, LongTermMemory
from arc._core.repository import Repository
from arc.consolidation._batch_memos import is_batch_memo
from arc.consolidation._long_term import keep_note, persons_notes
from arc.consolidation._recalling.finder import NoteFinder
from arc.consolidation._recalling.notes import Mask, Note
from arc.consolidation._recalling.page import LEAST_CHARS, NotesPage, room_in
from arc.consolidation._recalling.passages import ranked_passages
from arc.consolidation._recalling.shared_search import SharedSearch
from arc.consolidation._recalling.staleness import staleness
from arc.consolidation._recalling.standing import add_standing, for_items
from arc.consolidation._wording import terms_in_any_script

_CANDIDATES = 100
_THREAD_CANDIDATES, _THREAD_NOTES = 24, 6
_BATCH_CANDIDATES, _BATCHES_FIRST = 100, 3
_LESSONS_READ, _LESSONS_FIRST = 200, 3
_MISSES = 8  # passages that do not fit, after which the page counts as full
_THREAD_SHARE = 4  # a thread gets a quarter of the orchestrator's budget
_STANDING_SHARE, _THREAD_STANDING_SHARE = 1 / 2, 3 / 4
_STANDING_NOTES = 200
_MEMO_EPISODES_CHECKED = 20
_TASKS_TRACKED = 1_000


class Recall:
    """One scope's memory, as a running task uses it."""

    def __init__(
        self, repository: Repository, index: SearchIndex, mask: Mask, workspace: Path | None = None
    ) -> None:
        self.finder = NoteFinder(repository, index, mask)
        self._repository = repository.lenient
        self._mask = mask
        self._workspace = workspace
        self._for_threads = SharedSearch(self._search_for_threads)
        self._starts_empty: set[str] = set()  # ids of tasks that no earlier work precedes

    async def notes(
        self,
        query: str,
        tokens: int,
        skip_ids: Sequence[str] = (),
        *,
        standing: bool = True,
        batches: bool = True,
    ) -> Notes:
        page, wanted, skipped = (
            NotesPage(room_in(tokens)),
            terms_in_any_script(query),
            set(skip_ids),
        )
        if page.room < LEAST_CHARS:
            return Notes("", [])
        if standing:
            kept = [note for note in await self._standing() if note.id not in skipped]
            add_standing(page, kept, wanted, int(page.room * _STANDING_SHARE))
        if not query.strip():
            return page.notes()
        found = await self.finder.notes(query, _CANDIDATES + min(len(skipped), 100))
        found += await self.finder.behind_memos(found, wanted)
        for note in found:
            if note.id in skipped and note.kind == "memory":
                page.assume(note)
            if note.source and note.source.id in skipped:
                note.source = None
        first = await self._batch_notes(query) if batches else []
        for note in (*first, *await self._lessons(wanted)):
            if note.id not in skipped:
                page.add(note, note.passages[0])
        found = [
            note
            for note in found
            if note.id not in skipped
            and not is_batch_memo(note.id)
            and (
                note.kind != "memo"
                or skipped.isdisjoint(note.source_ids)
                or note.matches_by_request(wanted)
            )
        ]
        await self._fill(page, found, wanted)
        return page.notes()

    async def thread_notes(
        self, action: str, tokens: int, task_id: str, context: Sequence[Episode]
    ) -> Notes:
        page = NotesPage(room_in(tokens // _THREAD_SHARE))
        if page.room < LEAST_CHARS or not await self._has_earlier_work(task_id):
            return Notes("", [])
        wanted, given = terms_in_any_script(action), {episode.id for episode in context}
        (kept, found), sharers = await self._for_threads.ask(action)
        add_standing(page, kept, wanted, int(page.room * _THREAD_STANDING_SHARE))
        for episode in context if found else ():
            page.assume(self.finder.note_of(episode.model_copy(update={"action": ""})))
        candidates = [
            note
            for note in found
            # Only the orchestrator passes results between threads.
            if task_id not in (note.task_id, note.source and note.source.task_id)
            and (not given or given.isdisjoint([note.id, *note.source_ids]))
            and not wanted.isdisjoint(note.terms)
        ]
        if sharers > 1:  # the search ranked them for all the actions together
            candidates.sort(key=lambda note: -len(wanted & note.terms))
        await self._fill(page, candidates[:_THREAD_NOTES], wanted, by_score=sharers == 1)
        return page.notes()

    async def standing_notes(self, tokens: int) -> Notes:
        return for_items(await self._standing(), room_in(int(tokens * _STANDING_SHARE)))

    async def keep(self, text: str, *, task_id: str, session_id: str) -> LongTermMemory:
        memory = await keep_note(
            self._repository, text, self._mask, task_id=task_id, session_id=session_id
        )
        self._starts_empty.clear()
        return memory

    async def _standing(self) -> list[Note]:
        memories = await persons_notes(self._repository, _STANDING_NOTES)
        return [self.finder.note_of(memory) for memory in memories]

    async def _lessons(self, wanted: frozenset[str]) -> list[Note]:
        """Those from feedback on much the same request, which its own episodes would crowd out."""
        memories = await self._repository.memories.recent(_LESSONS_READ, ("category", "lesson"))
        notes = [self.finder.note_of(m) for m in memories if m.active and not m.source_episode_ids]
        shared = {note: len(wanted & note.terms) for note in notes}
        alike = [n for n in notes if 2 * shared[n] >= max(min(len(wanted), len(n.terms)), 1)]
        return sorted(alike, key=lambda note: -shared[note])[:_LESSONS_FIRST]

    async def _batch_notes(self, query: str) -> list[Note]:
        """Searched for apart, or what a batch's own items found would crowd it out."""
        repository = self._repository
        if not await repository.store.find(repository.scope, repository.batches.kind, limit=1):
            return []
        memos = await self.finder.notes(query, _BATCH_CANDIDATES, ["memo"], by_words=True)
        return [note for note in memos if is_batch_memo(note.id)][:_BATCHES_FIRST]

    async def _search_for_threads(self, actions: Sequence[str]) -> tuple[list[Note], list[Note]]:
        words = dict.fromkeys(word for action in actions for word in action.split())
        query = actions[0] if len(actions) == 1 else " ".join(words)
        # With vectors, each would have to embed the episodes that its siblings have just left.
        limit = _THREAD_CANDIDATES + 2 * len(actions)
        found = await self.finder.notes(query, limit, by_words=True)
        # A thread cannot run a batch.
        return await self._standing(), [note for note in found if not is_batch_memo(note.id)]

    async def _has_earlier_work(self, task_id: str) -> bool:
        """Spares a first task's threads, which may be thousands, from searching each other."""
        if task_id in self._starts_empty:
            return False
        repository = self._repository
        store, scope, episodes = repository.store, repository.scope, repository.episodes
        if await store.find(scope, repository.memories.kind, limit=1):
            return True
        oldest = await store.find(scope, episodes.kind, limit=1)
        if oldest and not ((first := episodes.read(oldest[0])) and first.task_id == task_id):
            return True
        if len(self._starts_empty) >= _TASKS_TRACKED:
            self._starts_empty.clear()
        self._starts_empty.add(task_id)
        return False

    async def _fill(
        self, page: NotesPage, notes: Sequence[Note], wanted: frozenset[str], by_score: bool = True
    ) -> None:
        """Add the best passages that fit: by the search's scores, or else by their words."""
        misses = 0
        for note, places in ranked_passages(notes, wanted, by_score):
            if page.room < LEAST_CHARS or misses == _MISSES:
                break
            await self._check_files(note.source or note)
            if not page.add(note, places):
                misses += 1
                page.add_part(note, places, wanted)
        for note in notes:
            page.credit(note)

    async def _check_files(self, note: Note) -> None:
        """Once for all the threads that share a search."""
        if self._workspace is None or not (note.file_hashes or note.kind == "memo"):
            return
        if note.checking is None:
            note.checking = asyncio.create_task(self._staleness(note, self._workspace))
            # All who wait for it may be cancelled before it fails.
            note.checking.add_done_callback(lambda task: task.cancelled() or task.exception())
        note.warning = await asyncio.shield(note.checking)

    async def _staleness(self, note: Note, workspace: Path) -> str:
        hashes = note.file_hashes
        if note.kind == "memo":
            latest = note.source_ids[-_MEMO_EPISODES_CHECKED:]
            episodes = await self._repository.episodes.get_many(latest)
            episodes.sort(key=lambda episode: episode.created_at)
            hashes = {path: sha256 for e in episodes for path, sha256 in e.file_hashes.items()}
        return await asyncio.to_thread(staleness, workspace, hashes, note.at) if hashes else ""
