"""Each model's request limit and back-off, shared by all who use one Redis."""

from contextlib import AbstractAsyncContextManager

from arc._workers.link import PREFIX, Link
from arc._workers.slots import shared_slot

_EXTEND = """if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[1]) then
  redis.call('SET', KEYS[1], '', 'PX', ARGV[1])
end"""


class RedisPeers:
    def __init__(self, link: Link, lease_seconds: float) -> None:
        self._link = link
        self._seconds = lease_seconds

    def slot(self, model: str, limit: int) -> AbstractAsyncContextManager[None]:
        return shared_slot(self._link, f"{PREFIX}:requests:{model}", limit, self._seconds)

    async def hold(self, model: str) -> float:
        return max(int(await self._link.call("PTTL", f"{PREFIX}:hold:{model}")), 0) / 1000

    async def hold_for(self, model: str, seconds: float) -> None:
        milliseconds = max(round(seconds * 1000), 1)
        await self._link.call("EVAL", _EXTEND, 1, f"{PREFIX}:hold:{model}", milliseconds)
