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
from arc.stores._search.documents import KINDS
from arc.stores._search.lookup import Postings

_MANY = 50  # of this many nearest records, the farthest is as good as unrelated
_LEAST_COSINE = 0.2  # unrelated texts reach about this
_LEAST_COSINE_RANGE = 0.2  # so that the best of poor matches is not scaled up to a good one
_DAYS_TO_REPORT = 7  # what happened is often written down some days later
_DAYS_TO_FADE = 30  # the age at which half of the favour for being recent is gone
_DAY = 86_400
_NAMED = 0.1  # being what the query names is a weak match in itself


class Weights:
    # What a match in a neighbour is worth to a remark, beside 1 for a match in the remark itself.
    question = 0.8  # in the one before, if that asks a question
    near = 0.5  # in any other up to two away, or in a parent or child
    session = 0.2
    vectors = 0.7
    # A record that stands alone needs its neighbours less, and is long enough for a good vector.
    alone = 0.3
    vectors_alone = 1.0
    # Factors.
    subject = 1.5
    date = 2.0
    says_when = 1.4
    opens_session = 1.2
    asks = 0.9
    recent = 1.5
    length = 0.1  # an exponent


@dataclass(frozen=True)
class Evidence:
    """What a query found in one scope."""

    postings: Sequence[Postings]
    subjects: Sequence[Numbers]
    dates: Sequence[NamedDate]
    asks_when: bool
    cosines: Mapping[int, float]


def score(catalog: Catalog, evidence: Evidence) -> tuple[Scores, Scores]:
    """Each record's score, which is 0 for no match, and what its own words alone would give."""
    alone = catalog.stands_alone
    own, words, session_words = _by_words(catalog, evidence.postings)
    meaning = _by_meaning(catalog, evidence.cosines)
    similar = np.flatnonzero(meaning)
    session_meaning = np.zeros(len(session_words), np.float32)
    np.maximum.at(session_meaning, catalog.session[similar], meaning[similar])
    session = (session_words + session_meaning)[catalog.session]
    meaning = _spread(catalog, similar, meaning[similar])
    match = words + meaning * np.where(alone, Weights.vectors_alone, Weights.vectors)

    factor = _standing(catalog, evidence.asks_when)
    named = np.zeros(catalog.size, np.bool_)
    for numbers in evidence.subjects:
        named[numbers] = True
    factor[named] *= Weights.subject
    if evidence.dates:
        during, soon_after = _in_time(catalog, evidence.dates)
        factor[during] *= Weights.date
        factor[soon_after] *= Weights.date
        if any(date.day or (date.month and date.year) for date in evidence.dates):
            named |= during
    else:
        factor *= _recency(catalog)
    match[named] += _NAMED
    scores = match + Weights.session * np.where(alone, match, session)
    return scores * factor * (catalog.present & (match > 0)), own


def _by_words(catalog: Catalog, terms: Sequence[Postings]) -> tuple[Scores, Scores, Scores]:
    """BM25 of each record alone, of each with its neighbours, and of each session.

    A neighbour supplies only the terms that a record lacks. So a passage that covers the whole
    query beats one that repeats a part of it.
    """
    own, nearby = np.zeros((2, catalog.size), np.float32)
    sessions = np.zeros(catalog.session.max() + 1)
    for numbers, counts in terms:
        frequency = counts / (0.5 + 0.5 * catalog.relative_length[numbers])
        values = _rarity(len(numbers), catalog.count) * _saturated(frequency)
        own[numbers] += values
        nearby += _spread(catalog, numbers, values)
        totals = np.bincount(catalog.session[numbers], counts * catalog.episodes[numbers])
        rarity = _rarity(int(np.count_nonzero(totals)), catalog.session_count)
        sessions[: len(totals)] += rarity * _saturated(totals.astype(np.float32))
    # Episodes set the scale, so that their order does not depend on what was consolidated.
    top = float((nearby * catalog.episodes).max()) or float(nearby.max()) or 1
    return own, nearby / top, sessions / (sessions.max() or 1)


def _by_meaning(catalog: Catalog, cosines: Mapping[int, float]) -> Scores:
    """From 0, at the cosine of the farthest record asked for, to 1 at that of the nearest."""
    meaning = np.zeros(catalog.size, np.float32)
    if cosines:
        values = np.array(list(cosines.values()))
        floor = max(values.min() if len(values) >= _MANY else 0, _LEAST_COSINE)
        spread = max(values.max() - floor, _LEAST_COSINE_RANGE)
        meaning[list(cosines)] = np.maximum(values - floor, 0) / spread
    return meaning


def _spread(catalog: Catalog, numbers: Numbers, values: Scores) -> Scores:
    """For every record, the greater of its own value and its share of a neighbour's."""
    spread = np.zeros(catalog.size, np.float32)
    spread[numbers] = values
    after, before, near = catalog.next[numbers], catalog.previous[numbers], values * Weights.near
    shares = [
        (after, np.where(catalog.asks[numbers], values * Weights.question, near)),
        (before, near),
        (catalog.next[after], near),
        (catalog.previous[before], near),
    ]
    for givers, takers in (catalog.parents, catalog.children), (catalog.children, catalog.parents):
        links = np.flatnonzero(spread[givers])
        shares.append((takers[links], spread[givers[links]] * Weights.near))
    for takers, share in shares:
        need = np.where(catalog.stands_alone[takers], np.float32(Weights.alone), np.float32(1))
        np.maximum.at(spread, takers, share * need)
    spread[0] = 0
    return spread


def _standing(catalog: Catalog, asks_when: bool) -> Scores:
    """Favours remarks that say more, that tell rather than ask, and that open a session."""
    factor: Scores = np.clip(catalog.relative_length, 0.25, 2) ** Weights.length
    factor[catalog.previous == 0] *= Weights.opens_session
    factor[catalog.asks] *= Weights.asks
    factor[catalog.stands_alone] = 1
    if asks_when:
        factor[catalog.says_when] *= Weights.says_when
    return factor


def _recency(catalog: Catalog) -> Scores:
    """A report describes a state, which may have changed since. An active memory holds now."""
    age = (catalog.time.max() - catalog.time).clip(0).astype(np.float32) / _DAY
    age[catalog.kind == KINDS.index("memory")] = 0
    bonus = (Weights.recent - 1) / (1 + age / _DAYS_TO_FADE)
    factor: Scores = 1 + bonus * catalog.stands_alone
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
