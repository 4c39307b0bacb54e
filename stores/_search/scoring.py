"""A score for every record: how well it and its surroundings match, times what favours it.

Only a match gives a score. What favours a record multiplies it, so it cannot bring up a record
that has nothing to do with the query.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from arc.stores._search.catalog import Catalog, Flags, Numbers, Scores
from arc.stores._search.dates import NamedDate
from arc.stores._search.lookup import Postings

_MANY = 100  # of this many nearest records, the farthest is as good as unrelated
_LEAST_COSINE = 0.2  # unrelated texts reach about this
_LEAST_COSINE_RANGE = 0.2  # so that the best of poor matches is not scaled up to a good one
_DAYS_TO_REPORT = 7  # what happened is often written down some days later
_DAY = 86_400


@dataclass(frozen=True)
class Weights:
    # The share of an episode's match that goes to those around it.
    answer: float = 0.5  # the next one, if this one asks a question
    near: float = 0.2  # otherwise the next two, the one before, its parents and its children
    # Beside the words of a record and its neighbours, which count 1.
    session: float = 0.3
    vectors: float = 0.4
    # Factors.
    subject: float = 1.6
    date: float = 2.0
    says_when: float = 1.4
    opens_session: float = 1.2
    length: float = 0.15  # an exponent


WEIGHTS = Weights()


@dataclass(frozen=True)
class Evidence:
    """What a query found in one scope."""

    postings: Sequence[Postings]
    subjects: Sequence[Numbers]
    dates: Sequence[NamedDate]
    asks_when: bool
    cosines: Mapping[int, float]


def score(catalog: Catalog, evidence: Evidence, weights: Weights) -> tuple[Scores, Scores]:
    """Each record's score, which is 0 for no match, and what its own words alone would give."""
    own, nearby, in_session = _by_words(catalog, evidence.postings, weights)
    meaning = _by_meaning(catalog, evidence.cosines)
    best_meaning = np.zeros(catalog.session.max() + 1, np.float32)
    similar = np.flatnonzero(meaning)
    np.maximum.at(best_meaning, catalog.session[similar], meaning[similar])

    about = np.zeros(catalog.size, np.bool_)
    for numbers in evidence.subjects:
        about[numbers] = True
    near_meaning = _spread(catalog, similar, meaning[similar], weights)
    match = nearby + weights.vectors * near_meaning
    context = in_session + weights.vectors * 2 * best_meaning[catalog.session]
    factor = _standing(catalog, evidence.asks_when, weights) * np.where(about, weights.subject, 1)
    named = about
    if evidence.dates:
        during, soon_after = _in_time(catalog, evidence.dates)
        factor *= np.where(during, weights.date, 1) * np.where(soon_after, weights.date, 1)
        if any(date.day or (date.month and date.year) for date in evidence.dates):
            named = about | during
    match += named * np.float32(0.1)  # being what the query names is a weak match in itself
    return (match + weights.session * context) * factor * (catalog.present & (match > 0)), own


def _by_words(
    catalog: Catalog, terms: Sequence[Postings], weights: Weights
) -> tuple[Scores, Scores, Scores]:
    """BM25 of the record alone, with its neighbours, and of its session.

    A term saturates after the neighbours' share is added. So a passage that covers the whole
    query beats one that repeats a part of it.
    """
    own, nearby = np.zeros((2, catalog.size), np.float32)
    sessions = np.zeros(catalog.session.max() + 1)
    for numbers, counts in terms:
        rarity = _rarity(len(numbers), catalog.count)
        frequency = counts / (0.5 + 0.5 * catalog.relative_length[numbers])
        own[numbers] += rarity * _saturated(frequency)
        nearby += rarity * _saturated(_spread(catalog, numbers, frequency, weights))
        totals = np.bincount(catalog.session[numbers], counts * catalog.episodes[numbers])
        rarity = _rarity(np.count_nonzero(totals), catalog.session_count)
        sessions[: len(totals)] += rarity * _saturated(totals)
    nearby = _scaled(nearby, catalog.present)
    in_session = _scaled(sessions[catalog.session], catalog.episodes)
    return (
        own,
        nearby,
        np.where(catalog.episodes, in_session * nearby[catalog.episodes].max(initial=0), nearby),
    )


def _by_meaning(catalog: Catalog, cosines: Mapping[int, float]) -> Scores:
    """From 0, at the cosine of the farthest record asked for, to 1 at that of the nearest."""
    meaning = np.zeros(catalog.size, np.float32)
    if cosines:
        values = np.array(list(cosines.values()))
        floor = max(values.min() if len(values) >= _MANY else 0, _LEAST_COSINE)
        spread = max(values.max() - floor, _LEAST_COSINE_RANGE)
        meaning[list(cosines)] = np.maximum(values - floor, 0) / spread
    return meaning


def _spread(catalog: Catalog, numbers: Numbers, values: Scores, weights: Weights) -> Scores:
    """The values of some records, with a share of each added to its neighbours."""
    spread = np.zeros(catalog.size, np.float32)
    spread[numbers] = values
    if len(catalog.children):
        down, up = spread[catalog.parents], spread[catalog.children]
        np.add.at(spread, catalog.children, weights.near * down)
        np.add.at(spread, catalog.parents, weights.near * up)
    following = catalog.next[numbers]
    spread[following] += values * np.where(catalog.asks[numbers], weights.answer, weights.near)
    spread[catalog.next[following]] += weights.near * values
    spread[catalog.previous[numbers]] += weights.near * values
    spread[0] = 0
    return spread


def _standing(catalog: Catalog, asks_when: bool, weights: Weights) -> Scores:
    """Favours episodes that say more, and those that open a session and so set its topic."""
    length = np.clip(catalog.relative_length, 0.25, 2) ** weights.length
    factor: Scores = np.where(catalog.episodes, length, np.float32(1))
    factor[(catalog.previous == 0) & (catalog.next > 0)] *= weights.opens_session
    if asks_when:
        factor[catalog.says_when] *= weights.says_when
    return factor


def _in_time(catalog: Catalog, dates: Sequence[NamedDate]) -> tuple[Flags, Flags]:
    """The records made on any of the dates, and those made then or a few days later."""
    days = (catalog.time // _DAY).astype(np.intp)
    first = days[catalog.present].min(initial=days.max()) - _DAYS_TO_REPORT
    calendar = np.arange(first, days.max() + 1).astype("datetime64[D]")
    months = calendar.astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.intp), 12)
    parts = (year + 1970, month + 1, (calendar - months).astype(np.intp) + 1)
    during = np.zeros(len(calendar), np.bool_)
    for date in dates:
        during |= np.all([part == n for part, n in zip(parts, date, strict=True) if n], axis=0)
    soon_after = np.convolve(during, np.ones(_DAYS_TO_REPORT + 1))[: len(during)] > 0
    slots = np.maximum(days - first, 0)
    return during[slots], soon_after[slots]


def _rarity(holders: int, total: int) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))


def _saturated(frequency: Scores) -> Scores:
    return frequency / (frequency + 1)


def _scaled(scores: Scores, among: Flags) -> Scores:
    return scores / (float((scores * among).max()) or 1)
