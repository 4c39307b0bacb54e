"""Ranking: from a query to hits. All of it runs on the thread that owns the index's connection.

A record's score is how well its best passage and its neighbours match, times the factors that
favour it. So no factor can bring up a record that has nothing to do with the query. Last, what
holds now is moved above what is out of date.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from arc._core.memory import RankedHit
from arc._core.records import Hit
from arc.stores._search import tables
from arc.stores._search.documents import KINDS
from arc.stores._search.reader import Catalog, Flags, IndexReader, Numbers, Postings, Scores
from arc.stores._search.text import (
    ASKS_WHEN,
    NamedDate,
    dates_in,
    names_in,
    terms_of,
    without_names,
    words_of,
)

_MAX_CATALOGS = 64  # scopes kept in memory
_COMMON_SHARE = 0.2
_COMMON_COUNT = 20

_ENOUGH_NEIGHBOURS = 50  # of this many nearest records, the farthest is as good as unrelated
_LEAST_COSINE = 0.2  # unrelated texts reach about this
_LEAST_COSINE_RANGE = 0.2  # so that the best of poor matches is not scaled up to a good one
_DAYS_TO_REPORT = 7  # what happened is often written down some days later
_DAYS_TO_FADE = 30  # the age at which half of the favour for being recent is gone
_DAY = 86_400
_NAMED = 0.1  # being what the query names is a weak match in itself

_COMPARED = 30  # how many of the best matches are checked for being out of date
_OUTDATED = 0.5
_SAME_WORDS = 0.6
_COMPARED_CHARS = 2_000


class Ranker:
    """Ranks a scope's records for a query. It caches the catalogs of the scopes searched last."""

    def __init__(self) -> None:
        self._catalogs: dict[str, Catalog] = {}

    def topic(self, db: Connection, identity: str, scope: str, query: str) -> str:
        """The query without names that head a large share of the records.

        Such a name tells whose records to favour. As a word or in a vector, it drowns the rest.
        """
        tables.drop_deleted_words(db, identity)
        with db:
            db.execute("BEGIN")
            if not (opened := self._open(db, identity, scope)):
                return query
            catalog, reader = opened
            labels = reader.subjects(names_in(query), labels=True)
            return without_names(
                query, [name for name in labels if _is_common(labels[name], catalog)]
            )

    def rank(
        self,
        db: Connection,
        identity: str,
        scope: str,
        query: str,
        topic: str,
        cosines: Mapping[tuple[str, str], float],
        limit: int,
        kinds: Sequence[str],
    ) -> list[Hit]:
        """The best `limit` hits. `cosines` holds the nearest vectors, by kind and id."""
        with db:
            db.execute("BEGIN")
            if not (opened := self._open(db, identity, scope)):
                return []
            catalog, reader = opened
            known = catalog.numbers
            matches = QueryMatches(
                postings=reader.postings(terms_of(topic)),
                subjects=_subjects(query, catalog, reader),
                dates=dates_in(query),
                asks_when=ASKS_WHEN.match(query) is not None,
                cosines={known[key]: cosine for key, cosine in cosines.items() if key in known},
            )
            words = _by_words(catalog, matches.postings)
            scores, own = _score(catalog, matches, words), words.own
            _demote_superseded(scores, own, catalog, reader)
            wanted = catalog.of_kinds(kinds)
            best = _top(scores, wanted, catalog, max(limit, _COMPARED))
            hits = {int(number): reader.hit(number) for number in best}
        for number, hit in hits.items():
            hit.score = float(scores[number])
        if not matches.dates:  # a query that names a date may well want the older one
            _newer_first(hits, matches, catalog)
        order = sorted(hits, key=lambda number: (-hits[number].score, -catalog.time[number]))
        for number in order[:limit]:
            passages = words.passages[catalog.starts[number] : catalog.starts[number + 1]]
            hits[number].passage_scores = _passage_scores(passages.tolist(), hits[number].score)
        return [hits[number] for number in order[:limit]]

    def _open(
        self, db: Connection, identity: str, scope: str
    ) -> tuple[Catalog, IndexReader] | None:
        found = tables.find_scope(db, identity, scope)
        if found is None:
            return None
        catalog = self._catalogs.pop(scope, None)
        if catalog is None or catalog.build != found.build:
            catalog = Catalog(found.build)
        catalog.refresh(db, found)
        self._catalogs[scope] = catalog
        if len(self._catalogs) > _MAX_CATALOGS:
            del self._catalogs[next(iter(self._catalogs))]
        return catalog, IndexReader(db, found.number)


def _subjects(query: str, catalog: Catalog, reader: IndexReader) -> list[Numbers]:
    """The records about each name in the query. A folder such as `src` singles out nothing."""
    names = names_in(query)
    files = reader.subjects(names, labels=False).values()
    labelled = reader.subjects(names, labels=True).values()
    return [*labelled, *(numbers for numbers in files if not _is_common(numbers, catalog))]


def _is_common(numbers: Numbers, catalog: Catalog) -> bool:
    """Whether these records are too large a share of the episodes to single any out."""
    episodes = catalog.episodes
    return bool(episodes[numbers].sum() >= max(_COMMON_COUNT, _COMMON_SHARE * episodes.sum()))


class Weights:
    """The weights of a score. docs/memory.md explains each."""

    # What a match in a neighbour is worth to a turn, beside 1 for a match in the turn itself.
    question = 0.8  # in the one before, if that asks a question
    near = 0.5  # in any other up to two away, or in a parent or child
    session = 0.2
    alone = 0.3  # any other record needs its neighbours less
    vectors = 0.7  # the nearest vector, beside 1 for the best match of words
    other_passage = 0.3  # a match elsewhere in the same record
    further = 0.6  # a passage other than the best of its record
    context = 0.2  # what a passage with no match is worth, beside the best of its record
    # Factors.
    lesson = 1.5
    subject = 1.5
    date = 2.0
    says_when = 1.4
    opens_session = 1.2
    asks = 0.9
    recent = 1.5
    length = 0.1  # an exponent
    passages = -0.3  # likewise: each passage is another chance of a match by accident


@dataclass(frozen=True)
class QueryMatches:
    """What a query found in one scope."""

    postings: Sequence[Postings]
    subjects: Sequence[Numbers]
    dates: Sequence[NamedDate]
    asks_when: bool
    cosines: Mapping[int, float]


class WordScores(NamedTuple):
    """BM25 of each passage, and of each record alone, with its neighbours, and of each session."""

    passages: Scores
    own: Scores
    nearby: Scores
    sessions: Scores


def _passage_scores(matches: Sequence[float], score: float) -> list[float]:
    """If only its vector or a neighbour matched, a record's opening stands for it."""
    best = max(matches)
    first = matches.index(best)
    shares = (Weights.context + (1 - Weights.context) * match / (best or 1) for match in matches)
    return [score * (1 if at == first else Weights.further * s) for at, s in enumerate(shares)]


def _score(catalog: Catalog, matches: QueryMatches, by_words: WordScores) -> Scores:
    """Each record's score, which is 0 for no match."""
    alone = catalog.stands_alone
    words, session_words = by_words.nearby, by_words.sessions
    meaning = _by_meaning(catalog, matches.cosines)
    similar = np.flatnonzero(meaning)
    session_meaning = np.zeros(len(session_words), np.float32)
    np.maximum.at(session_meaning, catalog.session[similar], meaning[similar])
    session = (session_words + session_meaning)[catalog.session]
    meaning = _spread(catalog, similar, meaning[similar])
    match = words + meaning * Weights.vectors

    factor = _prior(catalog, matches.asks_when)
    factor[catalog.is_lesson] *= Weights.lesson
    named = np.zeros(catalog.size, np.bool_)
    for numbers in matches.subjects:
        named[numbers] = True
    factor[named] *= Weights.subject
    if matches.dates:
        during, soon_after = _in_time(catalog, matches.dates)
        factor[during] *= Weights.date
        factor[soon_after] *= Weights.date
        if any(date.day or (date.month and date.year) for date in matches.dates):
            named |= during
    else:
        factor *= _recency(catalog)
    match[named] += _NAMED
    scores = match + Weights.session * np.where(alone, match, session)
    return scores * factor * (catalog.present & (match > 0))


def _by_words(catalog: Catalog, terms: Sequence[Postings]) -> WordScores:
    """Another passage or a neighbour supplies only the terms that a record's best passage lacks.

    So one that covers the whole query beats one that repeats a part of it.
    """
    passages = np.zeros(catalog.starts[-1], np.float32)
    best, own, nearby = np.zeros((3, catalog.size), np.float32)
    sessions = np.zeros(catalog.session.max() + 1)
    scored = []
    for term in terms:
        slots, values = _bm25(catalog, term)
        passages[slots] += values
        scored.append((term.numbers, term.counts, slots, values))
    is_long = catalog.passages > 1
    long = np.flatnonzero(is_long)
    if len(long):
        best[long] = np.maximum.reduceat(passages, catalog.starts[:-1])[long]
    for numbers, counts, slots, values in scored:
        holders, greatest = numbers, values
        if len(long) and is_long[numbers].any():
            is_other = passages[slots] < best[numbers]
            firsts = np.flatnonzero(np.diff(numbers, prepend=0))
            shares = np.where(is_other, values * Weights.other_passage, values)
            holders, greatest = numbers[firsts], np.maximum.reduceat(shares, firsts)
        own[holders] += greatest
        nearby += _spread(catalog, holders, greatest)
        totals = np.bincount(catalog.session[numbers], counts * catalog.episodes[numbers])
        idf = _idf(int(np.count_nonzero(totals)), catalog.session_count)
        sessions[: len(totals)] += idf * _saturated(totals.astype(np.float32))
    # Episodes set the scale, so that their order does not depend on what was consolidated.
    top = float((nearby * catalog.episodes).max()) or float(nearby.max()) or 1
    return WordScores(passages, own, nearby / top, sessions / (sessions.max() or 1))


def _bm25(catalog: Catalog, term: Postings) -> tuple[Numbers, Scores]:
    """Where the term's passages are among all passages, and what it is worth in each."""
    frequency = term.counts / (0.25 + 0.75 * catalog.relative_length[term.numbers])
    values = _idf(len(term.numbers), catalog.passage_count) * _saturated(frequency)
    return catalog.starts[term.numbers] + term.places, values


def _by_meaning(catalog: Catalog, cosines: Mapping[int, float]) -> Scores:
    """Scale cosines from 0, for the farthest record asked for, to 1 for the nearest."""
    meaning = np.zeros(catalog.size, np.float32)
    if cosines:
        values = np.array(list(cosines.values()))
        floor = max(values.min() if len(values) >= _ENOUGH_NEIGHBOURS else 0, _LEAST_COSINE)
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
        need = np.where(catalog.is_turn[takers], np.float32(1), np.float32(Weights.alone))
        np.maximum.at(spread, takers, share * need)
    spread[0] = 0
    return spread


def _prior(catalog: Catalog, asks_when: bool) -> Scores:
    """Factors for short records, and for turns that say more, tell rather than ask, or open."""
    factor: Scores = np.ones(catalog.size, np.float32)
    turns = np.flatnonzero(catalog.is_turn)
    factor[turns] = np.clip(catalog.relative_length[turns], 0.25, 2) ** Weights.length
    factor[turns[catalog.previous[turns] == 0]] *= Weights.opens_session
    factor[turns[catalog.asks[turns]]] *= Weights.asks
    long = np.flatnonzero(catalog.passages > 1)
    factor[long] *= catalog.passages[long] ** Weights.passages
    if asks_when:
        factor[catalog.says_when] *= Weights.says_when
    return factor


def _recency(catalog: Catalog) -> Scores:
    """Factors for recent reports, since the state that an old one describes may have changed.

    An active memory holds now, so it counts as new.
    """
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


def _idf(holders: int, total: int) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))


def _saturated(frequency: Scores) -> Scores:
    return frequency / (frequency + 1)


def _top(scores: Scores, among: Flags, catalog: Catalog, limit: int) -> Numbers:
    """The numbers of the best records, highest score first, and of equal ones the newest."""
    numbers = np.flatnonzero(among & (scores > 0))
    if len(numbers) > limit:
        numbers = numbers[scores[numbers] >= np.partition(scores[numbers], -limit)[-limit]]
    return numbers[np.lexsort((-numbers, -catalog.time[numbers], -scores[numbers]))[:limit]]


def _demote_superseded(scores: Scores, own: Scores, catalog: Catalog, reader: IndexReader) -> None:
    """Rank the sources of a superseded memory below the memory that holds now.

    A source may hold other findings, so it falls only if the query is about the superseded one.
    """
    before = scores.copy()
    for old in _top(own, catalog.superseded, catalog, _COMPARED):
        current = _current(old, catalog, reader)
        if not current:
            continue
        sources = _sources(old, catalog, reader) - _sources(current, catalog, reader)
        stale = [source for source in sources if own[old] >= own[source] / 2]
        scores[current] = max(scores[current], before[[old, *stale]].max())
        scores[stale] = before[stale] * _OUTDATED


def _newer_first(hits: dict[int, RankedHit], matches: QueryMatches, catalog: Catalog) -> None:
    """Swap the scores of near-identical hits of one kind, where the older has the higher.

    Two hits that differ in a word of the query are about different things, and stay as they are.
    """
    numbers = list(hits)[:_COMPARED]
    if len(numbers) < 2:
        return
    words = {n: set(words_of(hits[n].text[:_COMPARED_CHARS])) for n in numbers}
    groups = [*(postings.numbers for postings in matches.postings), *matches.subjects]
    held = [np.isin(numbers, group, kind="table").tolist() for group in groups]
    matched = {n: {at for at, has in enumerate(held) if has[i]} for i, n in enumerate(numbers)}
    times = dict(zip(numbers, catalog.time[numbers].tolist(), strict=True))
    for place in range(len(numbers)):
        for lower in range(place + 1, len(numbers)):
            old, new = numbers[place], numbers[lower]
            if (
                times[new] > times[old]
                and hits[new].kind == hits[old].kind
                and matched[new] >= matched[old]
                and len(words[new] & words[old]) >= _SAME_WORDS * len(words[new] | words[old])
            ):
                hits[old].score, hits[new].score = hits[new].score, hits[old].score
                numbers[place], numbers[lower] = new, old


def _current(number: int, catalog: Catalog, reader: IndexReader) -> int:
    """The active memory at the end of a chain of supersessions, or 0."""
    seen = set()
    while catalog.superseded[number] and number not in seen:
        seen.add(number)
        number = catalog.numbers.get(("memory", reader.successor(number) or ""), 0)
    return number if catalog.present[number] and not catalog.superseded[number] else 0


def _sources(memory: int, catalog: Catalog, reader: IndexReader) -> set[int]:
    keys = [(kind, id_) for id_ in reader.hit(memory).source_ids for kind in ("episode", "memo")]
    return {catalog.numbers[key] for key in keys if key in catalog.numbers}
