"""Which workers are alive, and what each can do."""

from collections.abc import Sequence

from pydantic import BaseModel

from arc._core.leases import has_died
from arc._core.text import derived_id
from arc._workers.link import PREFIX, Link
from arc._workers.messages import VERSION

_CARDS, _EXPIRIES = f"{PREFIX}:cards", f"{PREFIX}:beats"
# Times are Redis's own, since machines' clocks differ.
NOW = "local t = redis.call('TIME') local now = t[1] + t[2] / 1e6 "
_BEAT = f"""{NOW}
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])"""
_ALIVE = f"""{NOW}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, now)) do
  redis.call('HDEL', KEYS[1], name)
  redis.call('ZREM', KEYS[2], name)
end
return redis.call('HVALS', KEYS[1])"""


class _Badge(BaseModel):
    """The part of a card that every version must keep, so that each can name the others."""

    version: int = VERSION
    name: str
    process: str


class Card(_Badge):
    workspace: str = ""
    workspace_id: str = ""
    tools: list[str] = []
    concurrency: int = 0

    @property
    def queue(self) -> str:
        """Workers that are alike share a queue, so that none is handed what it must refuse."""
        return f"{PREFIX}-{derived_id('queue', str(VERSION), self.workspace_id, *self.tools)}"

    def objection(self, workspace_id: str, tools: Sequence[str]) -> str | None:
        if self.version != VERSION:
            return f"speaks protocol {self.version}, not {VERSION}: install the same Arc on both"
        if workspace_id != self.workspace_id:
            return self.other_folder
        if lacking := sorted(set(tools).difference(self.tools)):
            return f"lacks {', '.join(lacking)}: give it the same in its own settings"
        return None

    @property
    def other_folder(self) -> str:
        return f"sees a different workspace at {self.workspace}: mount this task's folder there"


class Roster:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def beat(self, card: Card, seconds: float) -> None:
        text = card.model_dump_json()
        await self._link.call("EVAL", _BEAT, 2, _CARDS, _EXPIRIES, card.name, text, seconds)

    async def leave(self, card: Card) -> None:
        await self._link.send(("HDEL", _CARDS, card.name), ("ZREM", _EXPIRIES, card.name))

    async def alive(self) -> list[Card]:
        texts = await self._link.call("EVAL", _ALIVE, 2, _CARDS, _EXPIRIES)
        return [card for card in map(_read, texts) if not has_died(card.process)]


def _read(text: str) -> Card:
    badge = _Badge.model_validate_json(text)
    return Card.model_validate_json(text) if badge.version == VERSION else Card(**dict(badge))
