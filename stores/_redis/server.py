"""One Redis server as a store sees it: how to connect, how long to wait, and what went wrong."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from arc._core.errors import StoreError
from arc._core.records import FORMAT_VERSION
from arc.stores._redis.address import bad_url, public_name

T = TypeVar("T")

_STORE = Path(__file__).with_name("store.lua").read_text()
_WAKE = Path(__file__).with_name("wake.lua").read_text()
_DEFAULTS = {"max_connections": 16, "socket_connect_timeout": 5, "socket_timeout": 15}
_LONGEST_PAUSE = 0.5
_FAILURES = (exceptions.RedisError, OSError)


class Server:
    """Shared by a store's clients, so that they wait out an outage once, not once each."""

    def __init__(self, url: str, outage_seconds: float, options: dict[str, Any]) -> None:
        self.name = public_name(url)
        self._outage_seconds = outage_seconds
        self._has_answered = False
        self._down_since: float | None = None
        self._failed_at = 0.0
        try:
            self._options: dict[str, Any] = {**_DEFAULTS, **parse_url(url), **options}
            self._options.update(
                decode_responses=False, protocol=2, timeout=None, retry=Retry(NoBackoff(), 0)
            )
            BlockingConnectionPool(**self._options).make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError, exceptions.RedisError):
            raise bad_url("redis-py does not accept one of its options") from None
        # Databases share the script cache, and each must notice a restart for itself.
        self._script = f"{_STORE}-- database {self._options.get('db', 0)}\n"
        self.sha = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()

    @property
    def is_down(self) -> bool:
        return self._down_since is not None

    def connect(self) -> Redis:
        return Redis.from_pool(BlockingConnectionPool(**self._options))

    async def persist(self, redis: Redis, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat an attempt until Redis answers it. Raises StoreError."""
        pause = 0.01
        while True:
            began = time.monotonic()
            try:
                result = await self._with_script(redis, attempt)
            except _FAILURES as error:
                if not self._is_worth_waiting(error, began):
                    raise self.explain(error) from None
            else:
                self._has_answered, self._down_since = True, None
                return result
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def explain(self, error: Exception) -> StoreError:
        said = str(error).partition(" script: ")[0].rstrip(". ")
        if password := self._options.get("password"):
            said = said.replace(password, "***")
        # Before a login, a long command is refused as a protocol error.
        if isinstance(error, exceptions.AuthenticationError) or "unauthenticated" in said:
            cause = "it refused the user name or password. Check those in the store's URL"
        elif said.startswith("ARCFORMAT"):
            cause = (
                f"it has format {said.split()[1]}, and this Arc reads up to format "
                f"{FORMAT_VERSION}. Upgrade Arc, or choose another database"
            )
        elif isinstance(error, exceptions.OutOfMemoryError):
            cause = "its memory is full. Raise its maxmemory or free some, and try again"
        elif isinstance(error, exceptions.ReadOnlyError):
            cause = "it is a read-only replica. Give the primary's URL"
        elif is_passing(error) and self._has_answered:
            cause = (
                f"it has not answered for {self._outage_seconds:g} seconds ({said}). "
                "Try again when it is back"
            )
        elif is_passing(error):
            cause = f"{said}. Check that Redis is running, and the URL (rediss:// for TLS)"
        else:
            cause = f"Redis said: {said}"
        return StoreError(f"Cannot use the store at {self.name}: {cause}.")

    async def _with_script(self, redis: Redis, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except exceptions.NoScriptError:
            # In this order, so that whoever finds the script also finds the restart noted.
            await redis.eval(_WAKE, 0)
            await redis.script_load(self._script)
            return await attempt()

    def _is_worth_waiting(self, error: Exception, began: float) -> bool:
        # A server that has never answered is more likely a wrong URL than a restart.
        self._has_answered |= isinstance(error, exceptions.BusyLoadingError)
        if not is_passing(error) or not self._has_answered:
            return False
        since = self._down_since
        if since is None or began - self._failed_at > self._outage_seconds + 2 * _LONGEST_PAUSE:
            since = self._down_since = began
        self._failed_at = time.monotonic()
        return self._failed_at - since < self._outage_seconds


def is_passing(error: object) -> bool:
    """Whether this is what a restart, a failover or a broken connection looks like."""
    if isinstance(error, exceptions.AuthenticationError):
        return False
    passing = (
        OSError,
        exceptions.ConnectionError,
        exceptions.TimeoutError,
        exceptions.NoScriptError,
        exceptions.ReadOnlyError,
        exceptions.MasterDownError,
    )
    is_busy = isinstance(error, exceptions.ResponseError) and str(error).startswith("BUSY ")
    return is_busy or isinstance(error, passing)
