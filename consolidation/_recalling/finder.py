"""Searching memory for what may still be shown."""

from collections.abc import Collection, Sequence
from itertools import islice

from arc._core.memory import RankedHit, SearchIndex, wrong_tasks
from arc._core.records import Episode, Hit, HitKind, LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc._core.text import one_line, well_formed
from arc.consolidation._recalling.notes import Mask, Note, has_findings
from arc.consolidation._recalling.replaced import ReplacedStatements

KINDS: tuple[HitKind, ...] = ("memory", "memo", "episode")
_MEMOS_FOLLOWED, _EPISODES_FOLLOWED = 2, 4
_BEHIND_MEMO = 0.9
_BEHIND_ANSWER = 4  # episodes


class NoteFinder:
    """Reads hits from the store, which knows more than the index: status, sources and history."""

    def __init__(self, repository: Repository, index: SearchIndex, mask: Mask) -> None:
        self._repository, self._index, self._mask = repository.lenient, index, mask
        self._replaced = ReplacedStatements(self._repository)

    async def hits(self, query: str, limit: int, kinds: Sequence[HitKind]) -> list[Hit]:
        """For a person: whole records, less what was replaced or marked wrong."""
        asked = limit
        while True:
            hits = await self._index.search(
                self._repository.scope, well_formed(query), asked, kinds, wait=True
            )
            found = await self._notes(hits)
            if self._replaced:
                await self._link(found)
            notes = {(note.kind, note.id): note for note in found}
            shown = []
            for hit in hits:
                if (note := notes.get((hit.kind, hit.id))) and not note.is_replaced:
                    fields = {name: getattr(hit, name) for name in Hit.model_fields}
                    shown.append(Hit(**fields | {"text": self._whole_text(note)}))
                    if len(shown) == limit:
                        return shown
            if len(hits) < asked:
                return shown
            asked *= 4

    async def notes(
        self, query: str, limit: int, kinds: Sequence[HitKind] = KINDS, by_words: bool = False
    ) -> list[Note]:
        """For a task, best first. Each memory has the episode that it was last drawn from."""
        hits = await self._index.search(
            self._repository.scope, well_formed(query), limit, kinds, wait=False, by_words=by_words
        )
        notes = await self._notes(hits)
        await self._link(notes)
        return notes

    async def behind_memos(self, notes: Sequence[Note], wanted: frozenset[str]) -> list[Note]:
        """The last episodes of tasks that were asked much the same, if the search missed them."""
        memos = (note for note in notes if note.kind == "memo" and not note.only_repeats_episodes)
        known = {note.id for note in notes if note.kind == "episode"}
        scores: dict[str, float] = {}
        for memo in islice(memos, _MEMOS_FOLLOWED):
            if memo.matches_by_request(wanted):
                scores |= dict.fromkeys(memo.source_ids[-_EPISODES_FOLLOWED:], max(memo.scores))
        missing = [each for each in scores if each not in known]
        episodes = await self._repository.episodes.get_many(missing) if missing else []
        found = [self.note_of(each) for each in episodes if not each.is_row]
        for note in found:
            note.scores = [scores[note.id] * _BEHIND_MEMO / n for n in (1, 2, 3)]
        return found

    def note_of(self, record: Episode | SessionMemo | LongTermMemory) -> Note:
        hashes = {} if isinstance(record, SessionMemo) else record.file_hashes
        return Note(record, self._mask, self._replaced, file_hashes=hashes)

    async def _notes(self, hits: Sequence[Hit]) -> list[Note]:
        if not hits:
            return []
        repository = self._repository
        await self._replaced.refresh()
        ids = {kind: [hit.id for hit in hits if hit.kind == kind] for kind in KINDS}
        records: list[Episode | SessionMemo] = []
        records += await repository.memos.get_many(ids["memo"]) if ids["memo"] else []
        records += await repository.episodes.get_many(ids["episode"]) if ids["episode"] else []
        memories = await repository.memories.get_many(ids["memory"]) if ids["memory"] else []
        notes = map(self.note_of, [*await self._sound(records), *(m for m in memories if m.active)])
        found = {(note.kind, note.id): note for note in notes}
        for hit in hits:
            if note := found.get((hit.kind, hit.id)):
                scores = hit.passage_scores if isinstance(hit, RankedHit) else []
                note.scores = scores if scores and hit.kind != "memory" else [hit.score]
        return [found[hit.kind, hit.id] for hit in hits if (hit.kind, hit.id) in found]

    async def _link(self, notes: Sequence[Note]) -> None:
        """Give memories their episodes, and memos theirs if an answer may have been replaced."""
        episodes = {note.id: note for note in notes if note.kind == "episode"}
        drawn = [note for note in notes if note.kind == "memory" and note.source_ids]
        memos = [note for note in notes if self._replaced and note.has_answer]
        wanted = {note.source_ids[-1] for note in drawn}
        wanted.update(*(memo.source_ids[-_BEHIND_ANSWER:] for memo in memos))
        if missing := wanted - episodes.keys():
            sources = await self._sound(await self._repository.episodes.get_many(list(missing)))
            episodes |= {each.id: self.note_of(each) for each in sources}
        for note in drawn:
            note.source = episodes.get(note.source_ids[-1])
        for memo in memos:
            memo.behind = [episodes[each] for each in memo.source_ids if each in episodes]

    async def _sound(
        self, records: Collection[Episode | SessionMemo]
    ) -> list[Episode | SessionMemo]:
        wrong = await wrong_tasks(self._repository, (record.task_id for record in records))
        return [record for record in records if record.task_id not in wrong]

    def _whole_text(self, note: Note) -> str:
        episode = note.record
        if not isinstance(episode, Episode) or episode.success:
            return note.text
        why = f" {one_line(self._mask(episode.error), 300)}" if episode.error else ""
        opening = f'Not done ({episode.status}): "{one_line(note.action, 160)}".{why}'
        if has_findings(episode):
            return f"{opening}\nUnfinished: {note.text}"
        return f"{opening}\nUnverified: {self._mask(episode.summary)}"
