"""A limit on how many things happen at once, across processes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from arc._core.errors import StoreError
from arc._core.text import new_id
from arc._workers.link import Link
from arc._workers.roster import NOW

_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 0.5
# Joins a line, or stays in it, and gives the place. Those who fell silent are dropped.
_STAND = f"""{NOW}
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, now)) do
  redis.call('ZREM', KEYS[1], gone)
  redis.call('ZREM', KEYS[2], gone)
end
redis.call('ZADD', KEYS[1], 'NX', now, ARGV[1])
redis.call('ZADD', KEYS[2], now + ARGV[2], ARGV[1])
redis.call('EXPIRE', KEYS[1], 86400)
redis.call('EXPIRE', KEYS[2], 86400)
return redis.call('ZRANK', KEYS[1], ARGV[1])"""


@contextlib.asynccontextmanager
async def shared_slot(link: Link, key: str, count: int, seconds: float) -> AsyncIterator[None]:
    """First come, first served. A dead process's slot is free again after `seconds`."""
    name, keys = new_id("slot"), (f"{key}:line", f"{key}:beats")

    async def stand() -> int:
        return int(await link.call("EVAL", _STAND, 2, *keys, name, seconds))

    async def keep() -> None:
        while True:
            await asyncio.sleep(seconds / 3)
            with contextlib.suppress(StoreError):
                await stand()

    keeping = None
    try:
        while (place := await stand()) >= count:  # noqa: ASYNC110
            await asyncio.sleep(min(_POLL_SECONDS * place / count, _LONGEST_POLL_SECONDS))
        keeping = asyncio.create_task(keep())
        yield
    finally:
        if keeping:
            keeping.cancel()
        with contextlib.suppress(StoreError):  # it lapses by itself
            await link.send(*(("ZREM", each, name) for each in keys))
