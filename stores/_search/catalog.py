"""What ranking knows of every record in a scope, as arrays indexed by the record's number."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arc.stores._search.documents import KINDS
from arc.stores._search.tables import Scope

Numbers = NDArray[np.intp]
Scores = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

_TRAITS = {
    "length": np.float32,
    "time": np.float64,
    "position": np.int64,
    "asks": np.bool_,
    "says_when": np.bool_,
    "superseded": np.bool_,
    "stands_alone": np.bool_,
}
_COLUMNS = {**_TRAITS, "kind": np.int8, "session": np.intp}


class Catalog:
    """Holds no text. Number 0 is no record, and stands for a neighbour that does not exist."""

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

    def refresh(self, db: Connection, scope: Scope) -> None:
        """Read only what has changed since the last time."""
        if scope.revision == self._revision:
            return
        cursor = db.execute(
            f"SELECT number, kind, id, session, parents, {', '.join(_TRAITS)} "
            f"FROM records_{scope.number} WHERE revision > ?",
            (self._revision,),
        )
        if rows := cursor.fetchall():
            self._take(*zip(*rows, strict=True))
            self._derive()
        self._revision = scope.revision

    def of_kinds(self, kinds: Sequence[str]) -> Flags:
        """The records that a search for these kinds may return."""
        wanted: Flags = np.array([kind in kinds for kind in KINDS])[self.kind]
        wanted &= self.present & ~self.superseded
        return wanted

    def _take(self, *columns: Sequence[Any]) -> None:
        numbers, kinds, ids, sessions, parents, *traits = columns
        self.numbers.update(zip(zip(kinds, ids, strict=True), numbers, strict=True))
        self.size = max(self.size, max(numbers) + 1)
        known = self._sessions
        # A record outside any session is a session of its own.
        named = zip(sessions, numbers, strict=True)
        groups = [known.setdefault(name or number, len(known)) for name, number in named]
        codes = [KINDS.index(kind) for kind in kinds]
        changed = np.array(numbers)
        for name, values in zip(_COLUMNS, (*traits, codes, groups), strict=True):
            column = self._columns[name]
            self._columns[name] = column = np.pad(column, (0, self.size - len(column)))
            column[changed] = values
        self._link(dict(zip(numbers, parents, strict=True)))

    def _link(self, parents_of: dict[int, str | None]) -> None:
        """A parent may be stored after its child, so links wait until both are known."""
        wanted = [link for link in self._unlinked if link[0] not in parents_of]
        wanted += [(n, id_) for n, ids in parents_of.items() if ids for id_ in json.loads(ids)]
        parents = np.array([self.numbers.get(("episode", id_), 0) for _, id_ in wanted], np.intp)
        children = np.array([child for child, _ in wanted], np.intp)
        self._unlinked = [link for link, found in zip(wanted, parents, strict=True) if not found]
        kept = ~np.isin(self.children, list(parents_of))
        self.children = np.concatenate([self.children[kept], children[parents > 0]])
        self.parents = np.concatenate([self.parents[kept], parents[parents > 0]])

    def _derive(self) -> None:
        columns = self._columns
        self.kind, self.session, self.time = columns["kind"], columns["session"], columns["time"]
        self.asks, self.says_when = columns["asks"], columns["says_when"]
        self.superseded, self.stands_alone = columns["superseded"], columns["stands_alone"]
        self.present: Flags = columns["length"] > 0
        self.count = int(self.present.sum())
        self.episodes = self.of_kinds(["episode"])

        # A memory is short and a memo long by design, so each is measured against its own kind.
        totals = np.bincount(self.kind, columns["length"])
        usual = (totals + 1) / (np.bincount(self.kind, self.present) + 1)
        self.relative_length = (columns["length"] / usual[self.kind]).astype(np.float32)

        order = np.flatnonzero(self.episodes)
        order = order[np.lexsort([columns[key][order] for key in ("position", "time", "session")])]
        joined = self.session[order[1:]] == self.session[order[:-1]]
        earlier, later = order[:-1][joined], order[1:][joined]
        self.previous: Numbers = np.zeros(self.size, np.intp)
        self.next: Numbers = np.zeros(self.size, np.intp)
        self.previous[later], self.next[earlier] = earlier, later
        self.session_count = int(np.count_nonzero(np.bincount(self.session[order])))
