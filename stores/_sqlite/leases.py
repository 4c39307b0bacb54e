"""Leases in SQL. One that has lapsed stays its holder's until someone else takes it."""

import secrets
import time
from sqlite3 import Connection

from arc._core.store import Lease

_SAME = "scope = ? AND name = ? AND token = ?"


def acquire(
    db: Connection, scope: str, name: str, owner: str, ttl: float, replacing: Lease | None
) -> Lease | None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if holder(db, scope, name) not in (None, replacing):
            return None
        token = secrets.token_hex(16)
        values = (scope, name, owner, token, time.time() + ttl)
        db.execute("REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", values)
        return Lease(scope, name, owner, token)


def renew(db: Connection, lease: Lease, ttl: float) -> bool:
    with db:
        db.execute("BEGIN IMMEDIATE")  # waiting for the lock must not use up the new term
        values = (time.time() + ttl, *_name(lease))
        return db.execute(f"UPDATE leases SET expires = ? WHERE {_SAME}", values).rowcount > 0


def release(db: Connection, lease: Lease) -> None:
    db.execute(f"DELETE FROM leases WHERE {_SAME}", _name(lease))


def holder(db: Connection, scope: str, name: str) -> Lease | None:
    row = db.execute(
        "SELECT owner, token FROM leases WHERE scope = ? AND name = ? AND expires > ?",
        (scope, name, time.time()),
    ).fetchone()
    return Lease(scope, name, *row) if row else None


def holds(db: Connection, lease: Lease) -> bool:
    return db.execute(f"SELECT 1 FROM leases WHERE {_SAME}", _name(lease)).fetchone() is not None


def _name(lease: Lease) -> tuple[str, str, str]:
    return lease.scope, lease.name, lease.token
