"""Logs in SQL.

An entry's address is its log's number times 2**32 plus its position. A log is then one range of
the table, and an append has no index to update.
"""

import json
import time
from collections.abc import Sequence
from sqlite3 import Connection

from arc._core.store import Append

_SPAN = 2**32
_IN_LOG = f"address < (number + 1) * {_SPAN} AND address >= number * {_SPAN}"
_LAST_ADDRESSES = (
    f"SELECT json_group_object(asked.key, (SELECT max(address) FROM entries WHERE {_IN_LOG})) "
    "FROM json_each(?) asked CROSS JOIN logs WHERE scope = ? AND name = asked.value"
)
_ROWS_PER_INSERT = 64


def append(db: Connection, scope: str, appends: Sequence[Append]) -> None:
    """In few statements: after each, this thread must win the GIL back from a busy event loop."""
    names = list(dict.fromkeys(each.log for each in appends))
    (found,) = db.execute(_LAST_ADDRESSES, (json.dumps(names), scope)).fetchone()
    last = {names[int(place)]: address for place, address in json.loads(found).items()}
    rows: list[int | bytes] = []
    for each in appends:
        if each.log not in last:
            created = db.execute("INSERT INTO logs (scope, name) VALUES (?, ?)", (scope, each.log))
            last[each.log] = (created.lastrowid or 0) * _SPAN - 1
        last[each.log] += 1
        rows += last[each.log], each.entry
    for start in range(0, len(rows), 2 * _ROWS_PER_INSERT):
        values = rows[start : start + 2 * _ROWS_PER_INSERT]
        db.execute(f"INSERT INTO entries VALUES {','.join(['(?,?)'] * (len(values) // 2))}", values)


def read(db: Connection, scope: str, log: str, start: int) -> list[bytes]:
    rows = db.execute(
        f"SELECT data FROM logs JOIN entries ON {_IN_LOG} + ? "
        "WHERE scope = ? AND name = ? AND (expires IS NULL OR expires > ?) ORDER BY address",
        (max(start, 0), scope, log, time.time()),
    )
    return [data for (data,) in rows]


def listing(db: Connection, scope: str) -> dict[str, float | None]:
    return dict(db.execute("SELECT name, expires FROM logs WHERE scope = ? ORDER BY name", [scope]))


def expire(db: Connection, scope: str, log: str, at: float) -> None:
    db.execute("UPDATE logs SET expires = ? WHERE scope = ? AND name = ?", (at, scope, log))


def drop(db: Connection, scope: str, log: str) -> None:
    _remove(db, "scope = ? AND name = ?", (scope, log))


def evict(db: Connection, scope: str, now: float) -> int:
    with db:
        db.execute("BEGIN IMMEDIATE")
        return _remove(db, "scope = ? AND expires <= ?", (scope, now))


def _remove(db: Connection, condition: str, values: tuple[object, ...]) -> int:
    found = db.execute(f"SELECT number FROM logs WHERE {condition}", values).fetchall()
    for (number,) in found:
        span = (number * _SPAN, (number + 1) * _SPAN)
        db.execute("DELETE FROM entries WHERE address >= ? AND address < ?", span)
        db.execute("DELETE FROM logs WHERE number = ?", (number,))
    return len(found)
