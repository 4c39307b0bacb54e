"""Reading one scope's tables for ranking: each record's features, and where terms occur."""

import json
import time
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arc._core.memory import RankedHit
from arc._core.words import MAX_PASSAGES
from arc.stores._search.documents import KINDS
from arc.stores._search.tables import TOKENIZER, IndexedScope
from arc.stores._search.text import IRREGULAR_FORMS

Numbers = NDArray[np.intp]
Scores = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

_FEATURES = {
    "length": np.float32,
    "time": np.float64,
    "position": np.int64,
    "asks": np.bool_,
    "says_when": np.bool_,
    "superseded": np.bool_,
    "stands_alone": np.bool_,
    "is_turn": np.bool_,
    "is_lesson": np.bool_,
    "passages": np.intp,
}
_COLUMNS = {**_FEATURES, "kind": np.int8, "session": np.intp}

_PREFIX_WEIGHT = 0.5  # what "config" counts for in a search for "configuration", and the reverse
_LEAST_PREFIX = 4
_LONGEST_WORD = 30
_CLOCK_SKEW_SECONDS = 300


class Catalog:
    """The features of every record in a scope, as arrays indexed by the record's number.

    It holds no text. Number 0 is no record, and stands for a neighbour that does not exist.
    """

    def __init__(self, build: str) -> None:
        self.build = build
        self.numbers: dict[tuple[str, str], int] = {}
        self.size = 1
        self._revision = 0
        self._columns: dict[str, NDArray[Any]] = {n: np.zeros(1, t) for n, t in _COLUMNS.items()}
        self._sessions: dict[str | int, int] = {0: 0}
        self._unlinked: list[tuple[int, str]] = []
        self.children: Numbers = np.zeros(0, np.intp)
        self.parents: Numbers = np.zeros(0, np.intp)
        self._derive()

    def refresh(self, db: Connection, scope: IndexedScope) -> None:
        """Read only what has changed since the last time."""
        if scope.revision == self._revision:
            return
        cursor = db.execute(
            f"SELECT number, kind, id, session, parents, {', '.join(_FEATURES)} "
            f"FROM records_{scope.number} WHERE revision > ?",
            (self._revision,),
        )
        if rows := cursor.fetchall():
            self._update(*zip(*rows, strict=True))
            self._derive()
        self._revision = scope.revision

    def of_kinds(self, kinds: Sequence[str]) -> Flags:
        """The records that a search for these kinds may return."""
        wanted: Flags = np.array([kind in kinds for kind in KINDS])[self.kind]
        wanted &= self.present & ~self.superseded
        return wanted

    def _update(self, *columns: Sequence[Any]) -> None:
        """Write changed rows, given column by column, into the arrays."""
        numbers, kinds, ids, sessions, parents, *features = columns
        self.numbers.update(zip(zip(kinds, ids, strict=True), numbers, strict=True))
        self.size = max(self.size, max(numbers) + 1)
        known = self._sessions
        # A record outside any session is a session of its own.
        named = zip(sessions, numbers, strict=True)
        groups = [known.setdefault(name or number, len(known)) for name, number in named]
        codes = [KINDS.index(kind) for kind in kinds]
        changed = np.array(numbers)
        for name, values in zip(_COLUMNS, (*features, codes, groups), strict=True):
            column = self._columns[name]
            self._columns[name] = column = np.pad(column, (0, self.size - len(column)))
            column[changed] = values
        self._link(dict(zip(numbers, parents, strict=True)))

    def _link(self, parents_of: dict[int, str | None]) -> None:
        """Update the links from children to parents. One whose parent is not stored yet waits."""
        wanted = [link for link in self._unlinked if link[0] not in parents_of]
        wanted += [(n, id_) for n, ids in parents_of.items() if ids for id_ in json.loads(ids)]
        parents = np.array([self.numbers.get(("episode", id_), 0) for _, id_ in wanted], np.intp)
        children = np.array([child for child, _ in wanted], np.intp)
        self._unlinked = [link for link, found in zip(wanted, parents, strict=True) if not found]
        kept = ~np.isin(self.children, list(parents_of))
        self.children = np.concatenate([self.children[kept], children[parents > 0]])
        self.parents = np.concatenate([self.parents[kept], parents[parents > 0]])

    def _derive(self) -> None:
        """Recompute what follows from the columns: counts, relative lengths and neighbours."""
        columns = self._columns
        self.kind, self.session = columns["kind"], columns["session"]
        # A date in the future says nothing, so such a record is as new as those stored before it.
        is_future = columns["time"] > time.time() + _CLOCK_SKEW_SECONDS
        dated = np.where(is_future, 0, columns["time"])
        self.time = np.where(is_future, np.maximum.accumulate(dated), dated)
        self.is_turn, self.is_lesson = columns["is_turn"], columns["is_lesson"]
        self.asks, self.says_when = columns["asks"], columns["says_when"]
        self.superseded, self.stands_alone = columns["superseded"], columns["stands_alone"]
        self.present: Flags = columns["length"] > 0
        self.passage_count = int(columns["passages"].sum())
        # Among all passages, those of record n start at `starts[n]`. Each has at least one.
        self.passages = np.maximum(columns["passages"], 1)
        self.starts: Numbers = np.concatenate([[0], np.cumsum(self.passages)])
        self.episodes = self.of_kinds(["episode"])

        # A memory is short by design, so passages are measured against those of their own kind.
        totals = np.bincount(self.kind, columns["length"])
        usual = (totals + 1) / (np.bincount(self.kind, columns["passages"]) + 1)
        lengths = columns["length"] / self.passages
        self.relative_length = (lengths / usual[self.kind]).astype(np.float32)

        order = np.flatnonzero(self.episodes)
        order = order[np.lexsort([columns[key][order] for key in ("position", "time", "session")])]
        joined = self.session[order[1:]] == self.session[order[:-1]]
        earlier, later = order[:-1][joined], order[1:][joined]
        self.previous: Numbers = np.zeros(self.size, np.intp)
        self.next: Numbers = np.zeros(self.size, np.intp)
        self.previous[later], self.next[earlier] = earlier, later
        self.session_count = int(np.count_nonzero(np.bincount(self.session[order])))


class Postings(NamedTuple):
    """The passages that hold one term, in order: each one's record, place in it, and count."""

    numbers: Numbers
    places: Numbers
    counts: Scores


class IndexReader:
    """Looks up terms, names and hits in one scope's tables. Valid inside one transaction."""

    def __init__(self, db: Connection, scope: int) -> None:
        self._db = db
        self._scope = scope

    def postings(self, terms: Sequence[str]) -> list[Postings]:
        """The postings of each distinct term that occurs, with its other forms and prefixes."""
        spellings = [IRREGULAR_FORMS.get(term, [term]) for term in terms]
        stems = self._stems([form for forms in spellings for form in forms])
        distinct = {tuple(stems[form] for form in forms): forms for forms in spellings}
        found = []
        for stemmed, forms in distinct.items():
            if len(stemmed[0]) > 1:
                exact, related = self._phrase(forms[0]), _numbers(None)
            elif stemmed[0]:
                exact = np.concatenate([self._stem(stem) for (stem,) in stemmed])
                related = self._prefix_matches(stemmed[0][0])
            else:
                continue
            rows, slots = np.unique(np.concatenate([exact, related]), return_inverse=True)
            weights = np.repeat([1, _PREFIX_WEIGHT], [len(exact), len(related)])
            if len(rows):
                counts = np.bincount(slots, weights).astype(np.float32)
                found.append(Postings(rows // MAX_PASSAGES, rows % MAX_PASSAGES, counts))
        return found

    def subjects(self, names: Sequence[str], *, labels: bool) -> dict[str, Numbers]:
        """The records that have each name as their label, or else in the path of a file."""
        rows = self._db.execute(
            f"SELECT name, group_concat(number) FROM subjects_{self._scope} "
            "WHERE name IN (SELECT value FROM json_each(?)) AND is_label = ? GROUP BY name",
            (json.dumps(names), labels),
        )
        return {name: _numbers(numbers) for name, numbers in rows}

    def hit(self, number: int) -> RankedHit:
        query = f"SELECT hit FROM hits_{self._scope} WHERE number = ?"
        return RankedHit.model_validate_json(self._db.execute(query, (int(number),)).fetchone()[0])

    def successor(self, number: int) -> str | None:
        """The id of the memory that superseded this one."""
        query = f"SELECT superseded_by FROM hits_{self._scope} WHERE number = ?"
        row = self._db.execute(query, (int(number),)).fetchone()
        return row[0] if row else None

    def _stems(self, terms: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Stem terms as the index does, through a table in memory: FTS5 has no other way."""
        db = self._db
        db.execute(
            f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.asked USING fts5(a, content='', {TOKENIZER})"
        )
        db.execute(
            "CREATE VIRTUAL TABLE IF NOT EXISTS temp.asked_stems USING fts5vocab(asked, instance)"
        )
        db.execute("INSERT INTO asked (asked) VALUES ('delete-all')")
        db.executemany("INSERT INTO asked (rowid, a) VALUES (?, ?)", enumerate(terms))
        stems: list[list[str]] = [[] for _ in terms]
        # As bytes, because FTS5 may cut a huge word in the middle of a character.
        query = "SELECT doc, CAST(term AS BLOB) FROM asked_stems ORDER BY doc, offset"
        for at, stem in db.execute(query):
            stems[at].append(stem.decode(errors="ignore"))
        return dict(zip(terms, map(tuple, stems), strict=True))

    def _stem(self, stem: str) -> Numbers:
        return self._occurrences("term = ?", stem)

    def _prefix_matches(self, stem: str) -> Numbers:
        """The occurrences of stems that begin this one, or that begin with it."""
        if not (stem.isalpha() and _LEAST_PREFIX <= len(stem) <= _LONGEST_WORD):
            return _numbers(None)
        shorter = [self._stem(stem[:end]) for end in range(_LEAST_PREFIX, len(stem))]
        longer = self._occurrences("term >= ? AND term <= ?", f"{stem}a", f"{stem}\uffff")
        return np.concatenate([*shorter, longer])

    def _occurrences(self, condition: str, *values: str) -> Numbers:
        query = f"SELECT group_concat(doc) FROM stems_{self._scope} WHERE {condition}"
        return _numbers(self._db.execute(query, values).fetchone()[0])

    def _phrase(self, words: str) -> Numbers:
        query = f"SELECT group_concat(rowid) FROM text_{self._scope}(?)"
        return _numbers(self._db.execute(query, (f'"{words}"',)).fetchone()[0])


def _numbers(joined: str | None) -> Numbers:
    """Parse a `group_concat`, which crosses from SQLite many times faster than separate rows."""
    return np.fromstring(joined or "", np.intp, sep=",")
