"""Where the owner of a task and its workers leave word for each other.

A thread is wanted for as long as its ticket is on the board. A job without one does nothing.
"""

from collections.abc import Mapping, Sequence

from arc._core.text import derived_id, new_id
from arc._workers.link import PREFIX, Command, Link
from arc._workers.messages import NOTES, Brief, Note, Order, Signals

_KEPT_SECONDS = 24 * 3600  # after its owner was last heard of
_MAX_NOTES = 10_000


def thread_lease(episode_id: str) -> str:
    return f"thread:{episode_id}"


class TaskBoard:
    """What spans a task's attempts."""

    def __init__(self, link: Link, scope: str, task_id: str) -> None:
        self.link = link
        self.key = f"{PREFIX}:{derived_id('task', scope, task_id)}"
        self.current = f"{self.key}:current"
        self.taken = f"{self.key}:taken"

    async def current_order(self) -> str | None:
        order_id: str | None = await self.link.call("GET", self.current)
        return order_id

    async def ever_taken(self) -> list[str]:
        return list(await self.link.call("HKEYS", self.taken))


class Board:
    """What belongs to one attempt."""

    def __init__(self, task: TaskBoard, order_id: str) -> None:
        self._task = task
        self._link = task.link
        self._order_id = order_id
        self._fields = f"{task.key}:{order_id}"
        self._notes = f"{self._fields}:notes"
        self._read_to = "0"

    async def open(self, order: Order) -> None:
        await self._link.send(
            ("HSET", self._fields, "order", order.model_dump_json()),
            ("SET", self._task.current, order.id),
            *self._keeping(),
        )

    async def close(self) -> None:
        await self._link.call("DEL", self._fields, self._notes)

    async def signal(self, signals: Signals) -> None:
        await self._set("signals", signals.model_dump_json())

    async def want(self, episode_id: str, ticket: str, brief: Brief) -> None:
        fields = (f"ticket:{episode_id}", ticket, f"brief:{episode_id}", brief.model_dump_json())
        await self._set(*fields)

    async def withdraw(self, episode_id: str) -> None:
        await self._link.call("HDEL", self._fields, f"ticket:{episode_id}", f"brief:{episode_id}")

    async def decline(self, ticket: str, question_id: str, error: str) -> None:
        await self._set(f"declined:{ticket}:{question_id}", error)

    async def read(self, wait: float | None = None) -> list[Note]:
        blocking = ("BLOCK", round(wait * 1000)) if wait else ()
        streams = await self._link.call("XREAD", *blocking, "STREAMS", self._notes, self._read_to)
        notes = []
        for _, entries in streams or ():
            for self._read_to, fields in entries:
                notes += NOTES.validate_json(fields["notes"])
        return notes

    async def tend(self, tickets: Mapping[str, str]) -> dict[str, str]:
        """Keep the board from expiring. Gives the latest taking of each ticket, by episode."""
        *_, taken = await self._link.send(
            *self._keeping(),
            ("XTRIM", self._notes, "MINID", self._read_to),
            ("HMGET", self._task.taken, "", *tickets),
        )
        takings = zip(tickets, taken[1:], strict=True)
        return {e: taking for e, taking in takings if _is_of(tickets[e], taking)}

    async def order(self) -> Order | None:
        text = await self._link.call("HGET", self._fields, "order")
        return Order.model_validate_json(text) if text else None

    async def look(self, episode_ids: Sequence[str]) -> tuple[Signals | None, dict[str, str]]:
        """The signals, unless the attempt is over, and the tickets that these threads have."""
        current, (signals, *tickets) = await self._link.send(
            ("GET", self._task.current),
            ("HMGET", self._fields, "signals", *(f"ticket:{each}" for each in episode_ids)),
        )
        is_on = signals and current == self._order_id
        return (
            Signals.model_validate_json(signals) if is_on else None,
            {each: ticket for each, ticket in zip(episode_ids, tickets, strict=True) if ticket},
        )

    async def take(self, episode_id: str, ticket: str) -> Brief | None:
        """Writes, then looks. An owner withdraws, then takes the lease. So one sees the other."""
        *_, (wanted, brief) = await self._link.send(
            ("HSET", self._task.taken, episode_id, f"{ticket}:{new_id('taking')}"),
            ("EXPIRE", self._task.taken, _KEPT_SECONDS),
            ("HMGET", self._fields, f"ticket:{episode_id}", f"brief:{episode_id}"),
        )
        return Brief.model_validate_json(brief) if wanted == ticket else None

    async def is_taken(self, episode_id: str, ticket: str) -> bool:
        return _is_of(ticket, await self._link.call("HGET", self._task.taken, episode_id))

    async def declined(self, ticket: str, question_id: str) -> str | None:
        """Empty if nobody will answer, or the error that asking raised."""
        field = f"declined:{ticket}:{question_id}"
        error: str | None = await self._link.call("HGET", self._fields, field)
        return error

    async def post(self, notes: list[Note]) -> None:
        text = NOTES.dump_json(notes, fallback=str)
        await self._link.send(
            ("XADD", self._notes, "MAXLEN", "~", _MAX_NOTES, "*", "notes", text),
            ("EXPIRE", self._notes, _KEPT_SECONDS),
        )

    async def _set(self, *fields: str) -> None:
        """A write whose sender was cancelled can land after `close`, and must not stay for ever."""
        await self._link.send(
            ("HSET", self._fields, *fields), ("EXPIRE", self._fields, _KEPT_SECONDS)
        )

    def _keeping(self) -> list[Command]:
        keys = (self._fields, self._task.current, self._task.taken)
        return [("EXPIRE", key, _KEPT_SECONDS) for key in keys]


def _is_of(ticket: str, taking: str | None) -> bool:
    return taking is not None and taking.partition(":")[0] == ticket
