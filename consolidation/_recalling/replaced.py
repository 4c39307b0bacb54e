"""Finding the sentences of episodes and memos that state what an ended memory did.

Those records are history and never change, so their sentences are left out when they are shown.
The test is loose for a record that the memory cites, which may word it in any way, and strict for
any other, which may be about something else.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from arc._core.records import LongTermMemory, now
from arc._core.repository import Repository
from arc._core.store import Row
from arc.consolidation._applying.ledger import was_found_wrong
from arc.consolidation._claims import without_old_value
from arc.consolidation._dates import resolve_dates
from arc.consolidation._wording import base_names_in, terms_in_any_script, without_context

_CHANGES = 1_000
_VERBATIM = 0.8  # of a memory's words, in the sentence that it was drawn from
_LABEL = re.compile(r"\A\s*(?:Task:|Answer:|- )")
_RUN = re.compile(r"[^\s()]+")
_NAME = re.compile(r"(?<=[\w,:] )[A-Z]\w*")


@lru_cache(maxsize=4_000)  # searches mostly find the same sentences
def _words(sentence: str) -> frozenset[str]:
    return terms_in_any_script(without_context(_LABEL.sub("", sentence)))


def _names(text: str) -> frozenset[str]:
    return terms_in_any_script(" ".join(_NAME.findall(without_context(_LABEL.sub("", text)))))


def without_values(request: str, values: frozenset[str]) -> str:
    """An action with its replaced values blanked. The rest says what the findings are about."""
    if not values:
        return request
    return _RUN.sub(lambda run: "…" if values & terms_in_any_script(run[0]) else run[0], request)


@dataclass(frozen=True)
class Telling:
    """The sentences of one record, and what ties it to memories."""

    sentences: Sequence[str]
    retold: Collection[int]  # the places of those that are an action, a prompt or an answer
    request: str  # the action or the prompt
    at: datetime
    ids: Collection[str]  # its own, and those of the episodes that it was drawn from
    recalled_ids: Collection[str] = ()
    only_echoes: bool = False  # a memory stands unless it repeats what its thread was shown


class _EndedStatement:
    def __init__(self, memory: LongTermMemory, successor: str) -> None:
        self.memory = memory
        self.source_ids = {*memory.source_episode_ids, *memory.source_memo_ids}
        self.words = _words(memory.content)
        self._after = _words(without_old_value(without_context(successor)))
        old = self.words - self._after
        figures = {word for word in old if any(map(str.isdigit, word))}
        self.specific = frozenset(figures or old & _names(memory.content))
        self.value = self.specific or old  # empty if the successor only adds, as "not" does
        self._subject = (self.words & self._after if successor else self.words) - self.value

    @cached_property
    def _files(self) -> set[str]:
        return base_names_in(self.memory.content)

    def is_among(self, note_ids: Collection[str]) -> bool:
        return self.memory.id in note_ids or not self.source_ids.isdisjoint(note_ids)

    def in_source(self, telling: Telling, words: Sequence[frozenset[str]]) -> set[int]:
        having = [at for at, each in enumerate(words) if self._has_value(each)]
        shared = {at: len(words[at] & self.words) for at in having}
        own = [shared[at] for at in having if at not in telling.retold]
        most = max(own, default=0)
        is_reworded = most < _VERBATIM * len(self.words)

        def states_it(at: int) -> bool:
            if self.specific and (is_reworded or at in telling.retold):
                return True
            is_on_subject = 2 * len(words[at] & self._subject) > len(self._subject)
            is_whole = self.value <= words[at]
            if at in telling.retold:  # a request names the subject, and may not give a value
                return is_whole or (is_on_subject and 2 * shared[at] > len(self.words))
            return shared[at] == most or (is_whole and is_on_subject) or words[at] <= self.words

        return set(filter(states_it, having))

    def elsewhere(self, telling: Telling, words: Sequence[frozenset[str]]) -> set[int]:
        """Repeats from before it ended, as by a thread that had been shown it."""
        ended = self.memory.valid_to
        if ended and ended <= telling.at <= now():
            return set()
        asked = terms_in_any_script(telling.request)
        was_shown = self.is_among(telling.recalled_ids)
        known = self.words | self._after

        def repeats(at: int) -> bool:
            said, sentence = words[at], telling.sentences[at]
            if not (self.value <= said and self._has_value(said) and self._subject <= said | asked):
                return False
            files = base_names_in(f"{sentence} {telling.request}")
            if self._files and files and self._files.isdisjoint(files):
                return False
            if was_shown or at in telling.retold:
                return _names(sentence) <= known
            is_fragment = without_context(self.memory.content) != self.memory.content
            about = terms_in_any_script(self.memory.content if is_fragment else "")
            return said <= known and (len(said) > 2 or asked <= about or not is_fragment)

        return set(filter(repeats, range(len(words))))

    def _has_value(self, words: frozenset[str]) -> bool:
        """Whether it has the old value, and not the new one."""
        new = self._after - self.words
        if new and new <= words:
            return False
        return bool(self.value & words) if self.value else bool(words) and self.words <= words


class ReplacedStatements:
    """One scope's superseded, corrected and retired memories, kept up with the store."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._revision = 0
        self._ended: dict[str, _EndedStatement] = {}
        self._by_source: dict[str, set[str]] = defaultdict(set)
        self._by_word: dict[str, set[str]] = defaultdict(set)

    async def refresh(self) -> None:
        repository = self._repository
        store, scope, kind = repository.store, repository.scope, repository.memories.kind
        # The last change that was seen comes again, unless the store has lost it.
        while after := self._revision:
            rows = await store.changes(scope, [kind], after - 1, _CHANGES)
            if not rows:
                break
            await self._take([row for row in rows if row.revision > after], after)
            if len(rows) < _CHANGES:
                return
        self._revision = 0
        await self._take(await store.find(scope, kind, ("active", "False")), 0)

    def __bool__(self) -> bool:
        return bool(self._ended)

    def citing(self, ids: Collection[str]) -> set[str]:
        """The ended memories that were drawn from any of these records."""
        return {each for id_ in ids for each in self._by_source.get(id_, ()) if each in self._ended}

    def places_in(self, telling: Telling) -> dict[int, frozenset[str]]:
        """Which of its sentences no longer hold, each with the words that it has wrong."""
        if not self._ended:
            return {}
        sentences, citing = telling.sentences, self.citing(telling.ids)
        if citing:  # a memory has the date where its source has "yesterday"
            sentences = [resolve_dates(each, telling.at, UTC) for each in sentences]
        words = [_words(sentence) for sentence in sentences]
        alike = {each for said in words for word in said for each in self._by_word.get(word, ())}
        places: dict[int, frozenset[str]] = {}
        for memory_id in (citing | alike) & self._ended.keys():
            ended = self._ended[memory_id]
            if telling.only_echoes and not ended.is_among(telling.recalled_ids):
                continue
            find = ended.in_source if memory_id in citing else ended.elsewhere
            for at in find(telling, words):
                # If no single word is wrong, all of them are.
                places[at] = places.get(at, frozenset()) | (ended.specific or words[at])
        return places

    async def _take(self, rows: Sequence[Row], after: int) -> None:
        table = self._repository.memories
        memories = await table.read_all([row for row in rows if row.data is not None])
        ended = list(filter(was_found_wrong, memories))
        ids = list({memory.superseded_by for memory in ended if memory.superseded_by})
        successors = {m.id: m.content for m in await table.get_many(ids)} if ids else {}
        statements = await asyncio.to_thread(_statements, ended, successors) if ended else []
        newest = max((row.revision for row in rows), default=after)
        if newest < self._revision:  # another search has taken in later changes meanwhile
            return
        if not after:
            self._ended, self._by_source, self._by_word = {}, defaultdict(set), defaultdict(set)
        for row in rows:
            self._ended.pop(row.id, None)
        for each in statements:
            self._ended[each.memory.id] = each
            for source_id in each.source_ids:
                self._by_source[source_id].add(each.memory.id)
            # A repeat has every one of these words, so the least used is enough to find it by.
            if cues := each.value or each.words:
                cue = min(cues, key=lambda word: len(self._by_word.get(word, ())))
                self._by_word[cue].add(each.memory.id)
        self._revision = newest


def _statements(
    memories: Sequence[LongTermMemory], successors: dict[str, str]
) -> list[_EndedStatement]:
    return [_EndedStatement(m, successors.get(m.superseded_by or "", "")) for m in memories]
