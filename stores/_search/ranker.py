"""From a query to hits. All of it runs on the thread that owns the index's connection."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from arc._core.records import Hit
from arc.stores._search import freshness, scoring, tables
from arc.stores._search.catalog import Catalog, Numbers
from arc.stores._search.dates import dates_in
from arc.stores._search.english import ASKS_WHEN
from arc.stores._search.lookup import Lookup
from arc.stores._search.terms import names_in, terms_of, without

_CATALOGS = 64  # scopes kept in memory
_COMMON_SHARE = 0.2
_COMMON_COUNT = 20


class Ranker:
    """Keeps the catalogs of the scopes searched last."""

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
            catalog, lookup = opened
            labels = lookup.subjects(names_in(query), labels=True)
            return without(query, [name for name in labels if _are_many(labels[name], catalog)])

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
        with db:
            db.execute("BEGIN")
            if not (opened := self._open(db, identity, scope)):
                return []
            catalog, lookup = opened
            known = catalog.numbers
            evidence = scoring.Evidence(
                postings=lookup.postings(terms_of(topic)),
                subjects=_subjects(query, catalog, lookup),
                dates=dates_in(query),
                asks_when=ASKS_WHEN.match(query) is not None,
                cosines={known[key]: cosine for key, cosine in cosines.items() if key in known},
            )
            scores, own = scoring.score(catalog, evidence)
            freshness.demote_superseded(scores, own, catalog, lookup)
            wanted = catalog.of_kinds(kinds)
            best = freshness.best(scores, wanted, catalog, max(limit, freshness.COMPARED))
            hits = {int(number): lookup.hit(number) for number in best}
        for number, hit in hits.items():
            hit.score = float(scores[number])
        if not evidence.dates:  # a query that names a date may well want the older one
            freshness.newer_first(hits, evidence, catalog)
        order = sorted(hits, key=lambda number: (-hits[number].score, -catalog.time[number]))
        return [hits[number] for number in order[:limit]]

    def _open(self, db: Connection, identity: str, scope: str) -> tuple[Catalog, Lookup] | None:
        found = tables.find_scope(db, identity, scope)
        if found is None:
            return None
        catalog = self._catalogs.pop(scope, None)
        if catalog is None or catalog.build != found.build:
            catalog = Catalog(found.build)
        catalog.refresh(db, found)
        self._catalogs[scope] = catalog
        if len(self._catalogs) > _CATALOGS:
            del self._catalogs[next(iter(self._catalogs))]
        return catalog, Lookup(db, found.number)


def _subjects(query: str, catalog: Catalog, lookup: Lookup) -> list[Numbers]:
    """The records about each name in the query. A folder such as `src` singles out nothing."""
    names = names_in(query)
    files = lookup.subjects(names, labels=False).values()
    labelled = lookup.subjects(names, labels=True).values()
    return [*labelled, *(numbers for numbers in files if not _are_many(numbers, catalog))]


def _are_many(numbers: Numbers, catalog: Catalog) -> bool:
    episodes = catalog.episodes
    return bool(episodes[numbers].sum() >= max(_COMMON_COUNT, _COMMON_SHARE * episodes.sum()))
