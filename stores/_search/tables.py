"""The tables of `index.db`.

Each scope has a full-text table of its own, so that one tenant's words neither change another's
scores nor slow its searches. Other processes may rebuild the index at any moment, so every
function looks its scope up again inside its own transaction.
"""

from collections.abc import Sequence
from sqlite3 import Connection

from arc._core.records import Hit
from arc._core.store import Row
from arc.stores._search.documents import document_of
from arc.stores._search.terms import indexable, match_expression

VERSION = 2  # raise it when the tables, the documents or their terms change

_TABLES = """
CREATE TABLE source (identity TEXT NOT NULL);
CREATE TABLE scopes (number INTEGER PRIMARY KEY, name TEXT UNIQUE, revision INTEGER NOT NULL);
CREATE TABLE unpurged (scope INTEGER PRIMARY KEY);
CREATE TABLE documents (
    number INTEGER PRIMARY KEY, scope INTEGER, kind TEXT, id TEXT, created REAL, hit TEXT,
    UNIQUE (scope, kind, id)
)
"""


def position(db: Connection, identity: str, scope: str) -> int:
    """The store revision that a scope is indexed up to."""
    with db:
        db.execute("BEGIN")
        found = _scope(db, identity, scope)
        return found[1] if found else 0


def absorb(db: Connection, identity: str, scope: str, after: int, rows: Sequence[Row]) -> int:
    """Index the changes that follow revision `after`, and return the new position."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        number, revision = _scope(db, identity, scope) or _add_scope(db, identity, scope)
        if revision < after:  # rebuilt meanwhile: these rows would leave a gap
            return revision
        for row in rows:
            if row.revision <= revision:  # another process got here first
                continue
            _remove(db, number, row)
            _add(db, number, row)
            if row.data is None:
                db.execute("REPLACE INTO unpurged VALUES (?)", (number,))
            revision = row.revision
        db.execute("UPDATE scopes SET revision = ? WHERE number = ?", (revision, number))
        return revision


def clear(db: Connection, identity: str) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        _rebuild(db, identity)


def search(
    db: Connection, identity: str, scope: str, query: str, limit: int, kinds: Sequence[str]
) -> list[Hit]:
    _purge(db, identity)
    expression = match_expression(query)
    with db:
        db.execute("BEGIN")
        found = _scope(db, identity, scope)
        if not found or not expression:
            return []
        text = f"text_{found[0]}"
        best = db.execute(
            f"SELECT number, -bm25({text}) AS score FROM {text} "
            f"CROSS JOIN documents ON number = {text}.rowid "
            f"WHERE {text} MATCH ? AND kind IN ({','.join('?' * len(kinds))}) "
            "ORDER BY score DESC, created DESC, id LIMIT ?",
            (expression, *kinds, limit),
        ).fetchall()
        return [_hit(db, number, score) for number, score in best]


def _purge(db: Connection, identity: str) -> None:
    """FTS5 keeps a deleted row's words until its segments are merged, so merge them."""
    with db:
        db.execute("BEGIN")
        if not _unpurged(db, identity):
            return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for number in _unpurged(db, identity):
            db.execute(f"INSERT INTO text_{number} (text_{number}) VALUES ('optimize')")
            db.execute("DELETE FROM unpurged WHERE scope = ?", (number,))


def _unpurged(db: Connection, identity: str) -> list[int]:
    if not _is_current(db, identity):
        return []
    return [number for (number,) in db.execute("SELECT scope FROM unpurged")]


def _hit(db: Connection, number: int, score: float) -> Hit:
    (data,) = db.execute("SELECT hit FROM documents WHERE number = ?", (number,)).fetchone()
    hit = Hit.model_validate_json(data)
    hit.score = score
    return hit


def _is_current(db: Connection, identity: str) -> bool:
    return bool(
        db.execute("PRAGMA user_version").fetchone() == (VERSION,)
        and db.execute("SELECT identity FROM source").fetchone() == (identity,)
    )


def _scope(db: Connection, identity: str, scope: str) -> tuple[int, int] | None:
    if not _is_current(db, identity):
        return None
    row = db.execute("SELECT number, revision FROM scopes WHERE name = ?", (scope,)).fetchone()
    return (row[0], row[1]) if row else None


def _add_scope(db: Connection, identity: str, scope: str) -> tuple[int, int]:
    if not _is_current(db, identity):
        _rebuild(db, identity)
    number = db.execute("INSERT INTO scopes VALUES (NULL, ?, 0)", (scope,)).lastrowid or 0
    db.execute(
        f"CREATE VIRTUAL TABLE text_{number} "
        "USING fts5(words, tokenize = 'porter unicode61 remove_diacritics 2')"
    )
    return number, 0


def _rebuild(db: Connection, identity: str) -> None:
    # Virtual tables have no root page. They go first, and take their own tables with them.
    tables = db.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' "
        "ORDER BY rootpage"
    )
    for (name,) in tables.fetchall():
        quoted = name.replace('"', '""')
        db.execute(f'DROP TABLE IF EXISTS "{quoted}"')
    for statement in _TABLES.split(";"):
        db.execute(statement)
    db.execute("INSERT INTO source VALUES (?)", (identity,))
    db.execute(f"PRAGMA user_version = {VERSION}")


def _remove(db: Connection, scope: int, row: Row) -> None:
    found = db.execute(
        "SELECT number FROM documents WHERE scope = ? AND kind = ? AND id = ?",
        (scope, row.kind, row.id),
    ).fetchone()
    if found:
        db.execute("DELETE FROM documents WHERE number = ?", found)
        db.execute(f"DELETE FROM text_{scope} WHERE rowid = ?", found)


def _add(db: Connection, scope: int, row: Row) -> None:
    document = document_of(row)
    if document is None:
        return
    hit = document.hit
    number = db.execute(
        "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?)",
        (scope, row.kind, row.id, hit.created_at.timestamp(), hit.model_dump_json()),
    ).lastrowid
    words = indexable(document.searchable)
    db.execute(f"INSERT INTO text_{scope} (rowid, words) VALUES (?, ?)", (number, words))
