"""Owning something, such as a task, for as long as this process lives and works on it."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from arc._core.errors import StoreError
from arc._core.store import Lease, Store

LEASE_SECONDS = 15.0


def task_lease(task_id: str) -> str:
    return f"task:{task_id}"


def session_lease(session_id: str) -> str:
    return f"session:{session_id}"


@contextlib.asynccontextmanager
async def holding(store: Store, scope: str, name: str) -> AsyncIterator[Lease | None]:
    """Hold and renew a lease for the block. Gives None if a live owner has it."""
    owner = f"{_machine()} {os.getpid()}"
    lease = await store.acquire(scope, name, owner, LEASE_SECONDS)
    if lease is None:
        current = await store.holder(scope, name)
        if current is None or _has_died(current.owner):
            lease = await store.acquire(scope, name, owner, LEASE_SECONDS, replacing=current)
    if lease is None:
        yield None
        return
    renewal = asyncio.create_task(_keep_renewing(store, lease))
    try:
        yield lease
    finally:
        renewal.cancel()
        with contextlib.suppress(StoreError):  # it lapses by itself
            await store.release(lease)


async def is_held(store: Store, scope: str, name: str) -> bool:
    current = await store.holder(scope, name)
    return current is not None and not _has_died(current.owner)


async def _keep_renewing(store: Store, lease: Lease) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 3)
        with contextlib.suppress(StoreError):
            if not await store.renew(lease, LEASE_SECONDS):
                return


@functools.cache
def _machine() -> str:
    """Names the set of process ids that we can see: containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"


def _has_died(owner: str) -> bool:
    machine, _, pid = owner.rpartition(" ")
    if machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    try:  # a killed process lingers as a zombie until its parent reaps it
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False
