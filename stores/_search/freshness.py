"""Putting what holds now above what once did."""

import numpy as np

from arc._core.records import Hit
from arc.stores._search.catalog import Catalog, Flags, Numbers, Scores
from arc.stores._search.lookup import Lookup
from arc.stores._search.scoring import Evidence
from arc.stores._search.terms import words_of

COMPARED = 30  # how many of the best matches are checked for being out of date
_OUTDATED = 0.5
_SAME_WORDS = 0.6
_COMPARED_CHARS = 2_000


def best(scores: Scores, among: Flags, catalog: Catalog, limit: int) -> Numbers:
    """The highest scores first, and of equal ones the newest."""
    numbers = np.flatnonzero(among & (scores > 0))
    if len(numbers) > limit:
        numbers = numbers[scores[numbers] >= np.partition(scores[numbers], -limit)[-limit]]
    return numbers[np.lexsort((-numbers, -catalog.time[numbers], -scores[numbers]))[:limit]]


def demote_superseded(scores: Scores, own: Scores, catalog: Catalog, lookup: Lookup) -> None:
    """Rank the sources of a superseded memory below the memory that holds now.

    A source may hold other findings, so it falls only if the query is about the superseded one.
    """
    before = scores.copy()
    for old in best(own, catalog.superseded, catalog, COMPARED):
        current = _current(old, catalog, lookup)
        if not current:
            continue
        sources = _sources(old, catalog, lookup) - _sources(current, catalog, lookup)
        stale = [source for source in sources if own[old] >= own[source] / 2]
        scores[current] = max(scores[current], before[[old, *stale]].max())
        scores[stale] = before[stale] * _OUTDATED


def newer_first(hits: dict[int, Hit], evidence: Evidence, catalog: Catalog) -> None:
    """Swap the scores of near-identical hits of one kind, where the older has the higher.

    Two hits that differ in a word of the query are about different things, and stay as they are.
    """
    numbers = list(hits)[:COMPARED]
    if len(numbers) < 2:
        return
    words = {n: set(words_of(hits[n].text[:_COMPARED_CHARS])) for n in numbers}
    groups = [*(postings.numbers for postings in evidence.postings), *evidence.subjects]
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


def _current(number: int, catalog: Catalog, lookup: Lookup) -> int:
    """The active memory at the end of a chain of supersessions, or 0."""
    seen = set()
    while catalog.superseded[number] and number not in seen:
        seen.add(number)
        number = catalog.numbers.get(("memory", lookup.successor(number) or ""), 0)
    return number if catalog.present[number] and not catalog.superseded[number] else 0


def _sources(memory: int, catalog: Catalog, lookup: Lookup) -> set[int]:
    keys = [(kind, id_) for id_ in lookup.hit(memory).source_ids for kind in ("episode", "memo")]
    return {catalog.numbers[key] for key in keys if key in catalog.numbers}
