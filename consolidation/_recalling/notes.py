"""A record as a note: its sentences, less those that no longer hold, in scored passages."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache

from arc._core.records import Episode, HitKind, LongTermMemory, SessionMemo
from arc._core.report import confirmed
from arc._core.text import one_line
from arc._core.words import passages_of, sentences_of
from arc.consolidation._batch_memos import how_to_repeat, is_batch_memo
from arc.consolidation._long_term import LESSON, is_a_persons
from arc.consolidation._recalling.replaced import ReplacedStatements, Telling, without_values
from arc.consolidation._wording import fingerprint, terms_in_any_script, without_context

Mask = Callable[[str], str]

_GAVE_UP = re.compile(r"\W*INCOMPLETE\b")
_UNDONE = re.compile(
    r"INCOMPLETE|(?i:\b(?:remain|undone|unable|not (?:yet|done)|could ?n.t|could not|cannot))"
)
_LABEL = re.compile(r"\A(?:Answer:|[-*] )")
_UNDONE_SHOWN = 3
_HEADING = re.compile(r"#{1,6} |[^\n]{1,80}:\**\s*\n")


@dataclass(eq=False)
class Note:
    """Its text is worked out when first needed, as most of a search's hits are never shown."""

    record: Episode | SessionMemo | LongTermMemory
    mask: Mask
    replaced: ReplacedStatements
    scores: Sequence[float] = ()  # of its passages
    source: "Note | None" = None  # for a memory, the latest episode behind it
    behind: Sequence["Note"] = ()  # for a memo, episodes that its answer rests on
    file_hashes: Mapping[str, str] = field(default_factory=dict)
    warning: str = ""  # about its files
    checking: asyncio.Task[str] | None = None

    @cached_property
    def id(self) -> str:
        return self.record.id

    @cached_property
    def kind(self) -> HitKind:
        if isinstance(self.record, Episode):
            return "episode"
        return "memo" if isinstance(self.record, SessionMemo) else "memory"

    @property
    def at(self) -> datetime:
        record = self.record
        return record.updated_at if isinstance(record, LongTermMemory) else record.created_at

    @cached_property
    def task_id(self) -> str:
        return "" if isinstance(self.record, LongTermMemory) else self.record.task_id

    @cached_property
    def source_ids(self) -> Sequence[str]:
        return [] if isinstance(self.record, Episode) else self.record.source_episode_ids

    @cached_property
    def sentences(self) -> list[str]:
        """In order. One that no longer holds is empty."""
        sentences = (sentence for passage in self._passages for sentence in passage)
        return [
            "" if at in self._hidden else self._with_current_context(each)
            for at, each in enumerate(sentences)
        ]

    @cached_property
    def passages(self) -> list[list[int]]:
        """The places of each one's sentences."""
        passages, start = [], 0
        for passage in self._passages:
            places = range(start, start := start + len(passage))
            passages.append([at for at in places if self.sentences[at].strip()])
        return passages

    @cached_property
    def action(self) -> str:
        wrong = (self._hidden.get(~at, frozenset()) for at in range(len(self._action)))
        return "".join(map(without_values, self._action, wrong)).strip()

    @cached_property
    def terms(self) -> frozenset[str]:
        return terms_in_any_script(f"{self.action} {''.join(self.sentences)}")

    @property
    def is_replaced(self) -> bool:
        """Whether nothing that it found still holds."""
        return bool(self._hidden) and not any(self.passages)

    @cached_property
    def text(self) -> str:
        """All that still holds."""
        sentences = (sentence for passage in self._passages for sentence in passage)
        pairs = zip(self.sentences, sentences, strict=True)
        return "".join(kept or "\n" * ("\n" in each) for kept, each in pairs).strip()

    @cached_property
    def ending(self) -> str:
        """How an episode fell short, if it did."""
        episode = self.record
        if not isinstance(episode, Episode) or episode.success:
            return ""
        why = f": {one_line(self.mask(episode.error), 300)}" if episode.error else ""
        unfinished = ", so this is unfinished work" * has_findings(episode)
        return f"Not done ({episode.status}){unfinished}{why}"

    @cached_property
    def undone(self) -> list[int]:
        """The sentences in which an unfinished episode says what remains."""
        places = (at for at, each in enumerate(self.sentences) if _UNDONE.search(each))
        return list(places)[:_UNDONE_SHOWN] if self.ending else []

    @property
    def has_answer(self) -> bool:
        return isinstance(self.record, SessionMemo) and "\nAnswer: " in self.record.content

    @property
    def only_repeats_episodes(self) -> bool:
        """Whether it is a memo with no prompt or answer, as that of ingested episodes is."""
        memo = self.record
        return isinstance(memo, SessionMemo) and bool(self.source_ids) and memo.content[:2] == "- "

    @cached_property
    def quoted_place(self) -> int | None:
        """Which sentence of its episode a memory is, if it has that one's words."""
        if self.source is None:
            return None
        wording, sentences = meaning_of(self.text)[0], enumerate(self.source.sentences)
        return next((at for at, each in sentences if meaning_of(each)[0] == wording), None)

    @cached_property
    def findings_start(self) -> int:
        """Where a memo's lines on its episodes begin, after its prompt and its answer."""
        sentences = [sentence for passage in self._passages for sentence in passage]
        start = len(sentences)
        for at in reversed(range(start)):
            if at == 0 or "\n" in sentences[at - 1]:
                if not sentences[at].startswith(("- ", "[cut: ")):
                    break
                start = at
        return start

    def matches_by_request(self, wanted: frozenset[str]) -> bool:
        """Whether a memo was found by its prompt or answer, rather than only by its findings."""
        head = terms_in_any_script("".join(self.sentences[: self.findings_start]))
        return not wanted.isdisjoint(head) or wanted.isdisjoint(self.terms)

    def context_of(self, place: int) -> list[int]:
        """The heading over a sentence, and the names of the columns if it is a table's row."""
        sentences, found = self.sentences, []
        if sentences[place].startswith("|"):
            while place and sentences[place - 1][:1] in ("|", ""):
                place -= 1
            found.append(place)
        is_item = sentences[place].startswith(("- ", "* ", "|"))
        for at in range(place - 1, -1, -1):
            if _HEADING.match(sentences[at]) and (is_item or sentences[at].startswith("#")):
                return [at, *found]
            is_item = is_item and sentences[at].startswith(("- ", "* "))
        return found

    def _with_current_context(self, sentence: str) -> str:
        """What a finding is about quotes an action, which may give a value that was replaced."""
        statement, mark, context = sentence.partition(" (about: ")
        if not (mark and self.replaced):
            return sentence
        telling = Telling([context], [0], "", self.at, self.source_ids)
        wrong = self.replaced.places_in(telling).get(0, frozenset())
        return statement + mark + without_values(context, wrong - terms_in_any_script(statement))

    @cached_property
    def _passages(self) -> list[list[str]]:
        """Masking comes first: a secret that was cut in two would no longer be recognised."""
        record = self.record
        if isinstance(record, Episode):
            return passages_of(self.mask(confirmed(record.summary)) * has_findings(record))
        text = self.mask(record.content)
        if is_batch_memo(record.id):
            return [sentences_of("\n".join([text, *map(how_to_repeat, self.source_ids)]))]
        return passages_of(text) if self.kind == "memo" else [sentences_of(text)]

    @cached_property
    def _action(self) -> list[str]:
        record = self.record
        return sentences_of(self.mask(record.action)) if isinstance(record, Episode) else []

    @cached_property
    def _hidden(self) -> dict[int, frozenset[str]]:
        """Places among its sentences. Those of the action count down from -1."""
        record = self.record
        if not self.replaced:
            return {}
        sentences = [sentence for passage in self._passages for sentence in passage]
        if isinstance(record, LongTermMemory):
            return self._echoed(record, sentences)
        count, ids = len(sentences), [record.id, *self.source_ids]
        if isinstance(record, Episode):
            told, action = [*sentences, *self._action], "".join(self._action)
            retold = range(count, len(told))
            telling = Telling(told, retold, action, self.at, ids, record.recalled_ids)
        else:
            prompt = record.content.partition("\n")[0] * record.content.startswith("Task:")
            retold = range(self.findings_start if prompt else 0)
            behind = (each.record for each in self.behind if isinstance(each.record, Episode))
            shown = {note_id for episode in behind for note_id in episode.recalled_ids}
            telling = Telling(sentences, retold, prompt, self.at, ids, shown)
        found = self.replaced.places_in(telling)
        if self.kind == "memo" and self._rests_on_replaced(ids):
            # An answer may give the old value in any words, or a result worked out from it.
            start = next((at for at in retold if sentences[at].startswith("Answer:")), count)
            found |= dict.fromkeys(retold[start:], frozenset())
        return {at if at < count else count - 1 - at: wrong for at, wrong in found.items()}

    def _rests_on_replaced(self, ids: Sequence[str]) -> bool:
        return bool(self.replaced.citing(ids)) or any(each._hidden for each in self.behind)

    def _echoed(self, memory: LongTermMemory, sentences: list[str]) -> dict[int, frozenset[str]]:
        """Where it only rewords a note that its one episode was shown, and which has ended."""
        episode = self.source and self.source.record
        is_claim = memory.category != LESSON and not is_a_persons(memory)
        if not (is_claim and isinstance(episode, Episode) and len(self.source_ids) == 1):
            return {}
        shown = episode.recalled_ids
        telling = Telling(sentences, (), episode.action, self.at, (), shown, only_echoes=True)
        return self.replaced.places_in(telling) if shown else {}


@lru_cache(maxsize=4_000)  # a task's threads are mostly shown the same sentences
def meaning_of(sentence: str) -> tuple[str, frozenset[str]]:
    """Its fingerprint and its terms, without a memo's label or a memory's context."""
    bare = without_context(_LABEL.sub("", sentence.strip()))
    return fingerprint(bare), terms_in_any_script(bare)


def has_findings(episode: Episode) -> bool:
    """Whether it completed, or admits that it did not. A false claim of success is no finding."""
    return episode.success or bool(_GAVE_UP.match(episode.summary))
