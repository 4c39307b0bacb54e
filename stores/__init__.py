"""Where Arc keeps its records, and the types that a backend of your own needs."""

from arc._core.errors import ConflictError, LeaseLostError, StoreError
from arc._core.store import Append, Delete, DropLog, ExpireLog, Lease, Put, Row, Store, Write
from arc.stores._memory import MemoryStore
from arc.stores._redis.store import RedisStore
from arc.stores._sqlite.store import SQLiteStore

__all__ = [
    "Append",
    "ConflictError",
    "Delete",
    "DropLog",
    "ExpireLog",
    "Lease",
    "LeaseLostError",
    "MemoryStore",
    "Put",
    "RedisStore",
    "Row",
    "SQLiteStore",
    "Store",
    "StoreError",
    "Write",
]
