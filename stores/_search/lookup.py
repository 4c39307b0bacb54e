"""Reading one scope's tables: where a query's terms and names occur, and what a hit shows."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from arc._core.records import Hit
from arc.stores._search.catalog import Numbers, Scores
from arc.stores._search.english import FORMS
from arc.stores._search.tables import TOKENIZER

_RELATIVE = 0.5  # what "config" counts for in a search for "configuration", and the reverse
_LEAST_PREFIX = 4
_LONGEST_WORD = 30


class Postings(NamedTuple):
    """The records that hold one term, in order, and how often each does."""

    numbers: Numbers
    counts: Scores


class Lookup:
    """Valid inside one transaction."""

    def __init__(self, db: Connection, scope: int) -> None:
        self._db = db
        self._scope = scope

    def postings(self, terms: Sequence[str]) -> list[Postings]:
        """One for each distinct term that occurs."""
        spellings = [FORMS.get(term, [term]) for term in terms]
        stems = self._stems([form for forms in spellings for form in forms])
        distinct = {tuple(stems[form] for form in forms): forms for forms in spellings}
        found = []
        for stemmed, forms in distinct.items():
            if len(stemmed[0]) > 1:
                exact, related = self._phrase(forms[0]), _numbers(None)
            elif stemmed[0]:
                exact = np.concatenate([self._stem(stem) for (stem,) in stemmed])
                related = self._relatives(stemmed[0][0])
            else:
                continue
            numbers, slots = np.unique(np.concatenate([exact, related]), return_inverse=True)
            weights = np.repeat([1, _RELATIVE], [len(exact), len(related)])
            if len(numbers):
                found.append(Postings(numbers, np.bincount(slots, weights).astype(np.float32)))
        return found

    def subjects(self, names: Sequence[str], *, labels: bool) -> dict[str, Numbers]:
        """The records that have each name as their label, or else in the path of a file."""
        rows = self._db.execute(
            f"SELECT name, group_concat(number) FROM subjects_{self._scope} "
            "WHERE name IN (SELECT value FROM json_each(?)) AND is_label = ? GROUP BY name",
            (json.dumps(names), labels),
        )
        return {name: _numbers(numbers) for name, numbers in rows}

    def hit(self, number: int) -> Hit:
        query = f"SELECT hit FROM hits_{self._scope} WHERE number = ?"
        return Hit.model_validate_json(self._db.execute(query, (int(number),)).fetchone()[0])

    def successor(self, number: int) -> str | None:
        query = f"SELECT superseded_by FROM hits_{self._scope} WHERE number = ?"
        row = self._db.execute(query, (int(number),)).fetchone()
        return row[0] if row else None

    def _stems(self, terms: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """FTS5 lends its tokenizer only through a table. This one is in memory."""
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

    def _relatives(self, stem: str) -> Numbers:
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
    """One string crosses from SQLite many times faster than a row for each number."""
    return np.fromstring(joined or "", np.intp, sep=",")
