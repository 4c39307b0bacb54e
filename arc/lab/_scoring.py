"""Judging the notes that one question recalled."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from arc.lab._stream import Question

_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s+")


@dataclass(frozen=True)
class Note:
    """The text that a model would be shown, and the episodes behind it."""

    text: str
    episode_ids: Collection[str]


@dataclass(frozen=True)
class Score:
    recall: float
    answers: int  # notes that answer the question, rightly or not
    stale: int
    duplicates: int


def score(question: Question, notes: Sequence[Note], summaries: Mapping[str, str]) -> Score:
    if question.answer is None:
        return _by_evidence(question, notes, summaries)
    current = stale = 0
    for note in notes:
        if _gives(note, [question.answer], question.evidence):
            current += 1
        elif _gives(note, question.stale_answers, question.stale_evidence):
            stale += 1
    return Score(min(current, 1), current + stale, stale, max(current - 1, 0))


def _gives(note: Note, answers: Sequence[str], evidence: Sequence[str]) -> bool:
    """The citation tells this fact's value from the same value of another fact."""
    return any(id in note.episode_ids for id in evidence) and any(
        re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", note.text, re.IGNORECASE)
        for answer in answers
    )


def _by_evidence(question: Question, notes: Sequence[Note], summaries: Mapping[str, str]) -> Score:
    evidence, found = set(question.evidence), set[str]()
    answers = duplicates = 0
    for note in notes:
        if evidence.isdisjoint(note.episode_ids):
            continue
        if carried := evidence & _carried(note, summaries):
            answers += 1
            duplicates += carried <= found
            found |= carried
    return Score(len(found) / len(evidence), answers, 0, duplicates)


def _carried(note: Note, summaries: Mapping[str, str]) -> set[str]:
    """Each sentence stands for the source it most resembles, so citing more earns nothing."""
    sources = {id: _words(summaries.get(id, "")) for id in note.episode_ids}
    carried: set[str] = set()
    for words in map(_words, _SENTENCE_END.split(note.text)):
        shared = {id: len(words & source) for id, source in sources.items()}
        if most := max(shared.values()):
            carried.update(id for id, count in shared.items() if count == most)
    return carried


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
