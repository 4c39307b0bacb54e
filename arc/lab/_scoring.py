"""Scores the notes that each question recalled, and estimates a policy's measures from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from arc.lab._matching import holds, letters, sentences, shares_a_run, words
from arc.lab._recall import RecalledNote
from arc.lab._stream import Question

RESAMPLES = 2_000
_DISTINCT_LETTERS = 20  # fewer, such as "Yes", turn up in any text


@dataclass(frozen=True)
class Score:
    """How well the recalled notes answered one question."""

    recall: float
    cited: float
    stale: bool
    answers: int  # notes that answer the question, rightly or not
    duplicates: int


def score(question: Question, notes: Sequence[RecalledNote], summaries: Mapping[str, str]) -> Score:
    """Score by the question's answer if it has one, and otherwise by its evidence."""
    evidence = set(question.evidence)
    carried = [evidence & _carried(n, summaries) for n in notes if evidence & {*n.episode_ids}]
    cited = set[str]().union(*carried)
    if question.answer is None:
        recall = sum(_is_shown(id, summaries[id], notes) for id in evidence) / len(evidence)
        answers = sum(map(bool, carried))
        novel = sum(bool(ids.difference(*carried[:n])) for n, ids in enumerate(carried))
        stale = any(_is_shown(id, summaries[id], notes) for id in question.stale_evidence)
        return Score(recall, len(cited) / len(evidence), stale, answers, answers - novel)
    replaced = set(question.stale_evidence) or summaries.keys() - evidence
    current = answers = 0
    stale = False
    for note in notes:
        right = _giving(note, question.answer, evidence, summaries)
        old = {s for a in question.stale_answers for s in _giving(note, a, replaced, summaries)}
        current += bool(right)
        answers += bool(right or old)
        stale |= bool(old - right)  # "moved from 8010 to 9020" gives no replaced value as current
    return Score(min(current, 1), bool(cited), stale, answers, max(current - 1, 0))


def _is_shown(id: str, summary: str, notes: Sequence[RecalledNote]) -> bool:
    if len(letters(summary)) < _DISTINCT_LETTERS:
        notes = [n for n in notes if id in n.episode_ids or letters(n.text) == letters(summary)]
    return shares_a_run(summary, "|".join(letters(note.text) for note in notes))


def _giving(
    note: RecalledNote, answer: str, evidence: set[str], summaries: Mapping[str, str]
) -> set[str]:
    """The note's sentences that hold the answer and come from the evidence.

    That tells this fact's value from the same value of another fact. A sentence comes from the
    episodes that have it word for word, or else from the cited one that it most resembles.
    """
    if not holds(note.text, answer):
        return set()
    stating = {id: text for id, text in summaries.items() if holds(text, answer)}
    cited = {id: summaries[id] for id in note.episode_ids if id in summaries}
    cited = {id: text for id, text in cited.items() if id in stating} or cited or stating
    found = set()
    for sentence in [s for s in sentences(note.text) if holds(s, answer)] or [note.text]:
        verbatim = {id for id, text in stating.items() if letters(sentence) in letters(text)}
        if evidence & (verbatim or _most_alike(sentence, cited)):
            found.add(sentence)
    return found


def _carried(note: RecalledNote, summaries: Mapping[str, str]) -> set[str]:
    """The cited episodes that a note's sentences most resemble, so citing more earns nothing."""
    cited = {id: summaries.get(id, "") for id in note.episode_ids}
    return {id for sentence in sentences(note.text) for id in _most_alike(sentence, cited)}


def _most_alike(sentence: str, sources: Mapping[str, str]) -> set[str]:
    own = set(words(sentence))
    shared = {id: len(own.intersection(words(text))) for id, text in sources.items()}
    most = max(shared.values(), default=0)
    return {id for id, count in shared.items() if count == most > 0}


class AskedQuestion(BaseModel):
    """One question, and the notes that a task with it as its prompt would be shown."""

    number: int  # in the stream, from 1
    question: Question
    notes: str
    recall: float
    stale: bool

    def __str__(self) -> str:
        question = self.question
        wanted = f"Evidence: {', '.join(question.evidence)}"
        wanted += f"; answer: {question.answer}" if question.answer else ""
        result = f"Recall: {self.recall:.0%}" + "; a replaced value is shown" * self.stale
        heading = f"Question {self.number}: {question.text}"
        return "\n".join([heading, wanted, result, self.notes.strip() or "No notes."])


class Estimate(BaseModel):
    """A share between 0 and 1, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float


class Measures(BaseModel):
    """A policy's measures over all the questions. Each is None if nothing could be measured."""

    recall: Estimate | None = None
    gain: Estimate | None = None  # in recall, over the first policy on the same questions
    cited: Estimate | None = None  # evidence that a note draws on, in whatever words
    stale: Estimate | None = None  # of the questions whose fact has changed
    duplicates: Estimate | None = None
    budget_used: Estimate | None = None


class Result(BaseModel):
    """One policy's measures, size and cost."""

    policy: str
    long_term: Measures
    all_layers: Measures
    lost: Estimate | None  # evidence that no active memory has, whatever the budget
    memories: int  # active at the end
    memory_tokens: int
    growth: list[tuple[int, int]]  # episodes replayed, active memories
    rejected: int  # changes that validation refused
    requests: int
    cost_usd: float | None
    models: list[str]
    stand_in: str | None  # what answered the requests, if not Anthropic's API
    asked: list[AskedQuestion] = Field(default=[], exclude=True, repr=False)  # on all layers


def label(result: Result) -> str:
    """The policy's name, starred if something other than Anthropic's API answered it."""
    return f"{result.policy}*" if result.stand_in else result.policy


class Bootstrap:
    """Estimates ratios with 95% intervals, by resampling topics. Loads NumPy when it is made.

    `topics` has one name for each question. Every estimate uses the same resamples.
    """

    def __init__(self, topics: Sequence[str], seed: int) -> None:
        import numpy as np

        names, self._topic_of = np.unique(topics, return_inverse=True)
        count, rng = len(names), np.random.default_rng(abs(seed))
        # How often each resample draws each topic.
        self._draws = rng.multinomial(count, [1 / count] * count, RESAMPLES).astype(np.uint8)

    def ratio(self, parts: Sequence[float], wholes: Sequence[float]) -> Estimate | None:
        """The sum of `parts` over that of `wholes`, or None if that is zero."""
        import numpy as np

        if not sum(wholes):
            return None
        sums = np.array([np.bincount(self._topic_of, each) for each in (parts, wholes)])
        totals = self._draws @ sums.T
        totals = totals[totals[:, 1] > 0]
        low, high = np.percentile(totals[:, 0] / totals[:, 1], [2.5, 97.5])
        return Estimate(value=sum(parts) / sum(wholes), low=low, high=high)
