"""The tables of `index.db`, and keeping them up to date.

Each scope has tables of its own, so that one tenant's words neither change another's scores nor
slow its searches. A record keeps its number for good, and numbers count from 1, so they can index
an array. The full-text table has a row for each passage: its record's number times `MAX_PASSAGES`,
plus its place.

Other processes may rebuild the index at any moment, so every function looks its scope
up again inside its own transaction.
"""

import json
from collections.abc import Sequence
from pathlib import PureWindowsPath
from sqlite3 import Connection
from typing import NamedTuple

from arc._core.store import Row
from arc._core.text import new_id
from arc._core.words import MAX_PASSAGES
from arc.stores._search.documents import IndexedRecord, document_of
from arc.stores._search.text import SAYS_WHEN, indexable, words_of

VERSION = 5  # raise it when the tables, the documents or their terms change
TOKENIZER = "tokenize = 'porter unicode61 remove_diacritics 2'"

_TABLES = """
CREATE TABLE source (identity TEXT NOT NULL);
CREATE TABLE scopes (number INTEGER PRIMARY KEY, name TEXT UNIQUE, revision INTEGER, build TEXT);
CREATE TABLE unpurged (scope INTEGER PRIMARY KEY)
"""
_SCOPE_TABLES = """
CREATE TABLE records_{n} (
    number INTEGER PRIMARY KEY, kind TEXT, id TEXT, revision INTEGER, length INTEGER, time REAL,
    position INTEGER, asks INTEGER, says_when INTEGER, superseded INTEGER, stands_alone INTEGER,
    is_turn INTEGER, is_lesson INTEGER, passages INTEGER, session TEXT, parents TEXT,
    UNIQUE (id, kind)
);
CREATE INDEX revisions_{n} ON records_{n} (revision);
CREATE TABLE hits_{n} (number INTEGER PRIMARY KEY, hit TEXT, superseded_by TEXT);
CREATE TABLE subjects_{n} (
    name TEXT, is_label INTEGER, number INTEGER, PRIMARY KEY (name, is_label, number)
) WITHOUT ROWID;
CREATE INDEX subjects_of_{n} ON subjects_{n} (number);
CREATE VIRTUAL TABLE text_{n} USING fts5(words, {tokenizer});
CREATE VIRTUAL TABLE stems_{n} USING fts5vocab(text_{n}, instance)
"""
_MAX_POSITION = 2**62
_MAX_FILES = 50  # a thread that read more is not about any one of them


class IndexedScope(NamedTuple):
    """A scope's entry in the index. `build` differs each time that its tables are made anew."""

    number: int
    revision: int
    build: str


def find_scope(db: Connection, identity: str, scope: str) -> IndexedScope | None:
    if not _is_current(db, identity):
        return None
    query = "SELECT number, revision, build FROM scopes WHERE name = ?"
    row = db.execute(query, (scope,)).fetchone()
    return IndexedScope(*row) if row else None


def position(db: Connection, identity: str, scope: str) -> int:
    """The store revision that a scope is indexed up to."""
    with db:
        db.execute("BEGIN")
        found = find_scope(db, identity, scope)
        return found.revision if found else 0


def apply_changes(
    db: Connection, identity: str, scope: str, after: int, rows: Sequence[Row]
) -> int:
    """Index the changes that follow revision `after`, and return the new position."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        number, revision, _ = find_scope(db, identity, scope) or _add_scope(db, identity, scope)
        if revision < after:  # rebuilt meanwhile: these rows would leave a gap
            return revision
        for row in rows:
            if row.revision <= revision:  # another process got here first
                continue
            _replace(db, number, row)
            if row.data is None:
                db.execute("REPLACE INTO unpurged VALUES (?)", (number,))
            revision = row.revision
        db.execute("UPDATE scopes SET revision = ? WHERE number = ?", (revision, number))
        return revision


def clear(db: Connection, identity: str) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        _rebuild(db, identity)


def purge(db: Connection, identity: str, scope: str) -> None:
    """Leave no earlier text in the database or its write-ahead log."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if found := find_scope(db, identity, scope):
            db.execute("REPLACE INTO unpurged VALUES (?)", (found.number,))
        elif not _is_current(db, identity):
            _rebuild(db, identity)
    drop_deleted_words(db, identity)
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def drop_deleted_words(db: Connection, identity: str) -> None:
    """Merge the FTS5 segments of scopes with deletions. Until then they keep the deleted words."""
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


def _is_current(db: Connection, identity: str) -> bool:
    """Whether the index has this version's tables and was built from this store."""
    return bool(
        db.execute("PRAGMA user_version").fetchone() == (VERSION,)
        and db.execute("SELECT identity FROM source").fetchone() == (identity,)
    )


def _add_scope(db: Connection, identity: str, scope: str) -> IndexedScope:
    if not _is_current(db, identity):
        _rebuild(db, identity)
    build = new_id("build")
    number = db.execute("INSERT INTO scopes VALUES (NULL, ?, 0, ?)", (scope, build)).lastrowid or 0
    for statement in _SCOPE_TABLES.format(n=number, tokenizer=TOKENIZER).split(";"):
        db.execute(statement)
    return IndexedScope(number, 0, build)


def _rebuild(db: Connection, identity: str) -> None:
    """Drop every table, and start an empty index for this store."""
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


def _replace(db: Connection, scope: int, row: Row) -> None:
    """Index a record's latest state.

    A record that is gone keeps a row of length 0, from which readers learn of it.
    """
    query = f"SELECT number FROM records_{scope} WHERE id = ? AND kind = ?"
    known = db.execute(query, (row.id, row.kind)).fetchone()
    if known:
        first = known[0] * MAX_PASSAGES
        query = f"DELETE FROM text_{scope} WHERE rowid >= ? AND rowid < ?"
        db.execute(query, (first, first + MAX_PASSAGES))
        db.execute(f"DELETE FROM hits_{scope} WHERE number = ?", known)
        db.execute(f"DELETE FROM subjects_{scope} WHERE number = ?", known)
    document = document_of(row)
    if document is None and not known:
        return
    passages = [indexable(passage) for passage in document.passages] if document else []
    values = (known[0] if known else None, row.kind, row.id, row.revision)
    columns = (*values, *_features(document, passages))
    query = f"REPLACE INTO records_{scope} VALUES ({', '.join('?' * len(columns))})"
    number = db.execute(query, columns).lastrowid or 0
    if document is None:
        return
    query = f"INSERT INTO text_{scope} (rowid, words) VALUES (?, ?)"
    db.executemany(query, enumerate(passages, number * MAX_PASSAGES))
    db.execute(
        f"INSERT INTO hits_{scope} VALUES (?, ?, ?)",
        (number, document.hit.model_dump_json(), document.superseded_by),
    )
    subjects = [(name, is_label, number) for name, is_label in _subjects(document)]
    db.executemany(f"INSERT INTO subjects_{scope} VALUES (?, ?, ?)", subjects)


def _subjects(document: IndexedRecord) -> set[tuple[str, bool]]:
    """The names that a record is about: its label, and each file's name, stem and folder."""
    files = [PureWindowsPath(path) for path in document.paths[:_MAX_FILES]]  # takes both slashes
    names = [(name, False) for file in files for name in (file.name, file.stem, file.parent.name)]
    names.append((document.label, True))
    return {(" ".join(words_of(name)), is_label) for name, is_label in names if name}


def _features(document: IndexedRecord | None, passages: Sequence[str]) -> tuple[object, ...]:
    """The values of a `records` row from `length` on."""
    if document is None:
        return 0, 0, 0, False, False, False, False, False, False, 0, "", None
    words = "".join(passages)
    return (
        len(words.split()) or 1,
        document.time.timestamp(),
        min(max(document.position, 0), _MAX_POSITION),
        "?" in words[-200:],
        SAYS_WHEN.search(words) is not None,
        document.superseded_by is not None,
        document.stands_alone,
        document.is_turn,
        document.is_lesson,
        len(passages),
        document.session,
        json.dumps(document.parent_ids) if document.parent_ids else None,
    )
