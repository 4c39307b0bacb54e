"""A worker's notes to the owner of a task, sent in order and in batches."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from arc._core.errors import StoreError
from arc._core.events import Event, InputNeeded, ThreadEnd
from arc._workers.board import Board
from arc._workers.messages import Note


class Outbox:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._notes: list[Note] = []
        self._last_post: asyncio.Task[None] | None = None

    def add(self, note: Note) -> None:
        if not self._notes:
            self._last_post = asyncio.create_task(self._post_after(self._last_post))
        self._notes.append(note)

    async def flush(self) -> None:
        if self._last_post:
            await asyncio.shield(self._last_post)

    async def _post_after(self, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await previous
        notes, self._notes = self._notes, []
        with contextlib.suppress(StoreError):  # the owner falls back on the store
            await self.board.post(notes)


@dataclass
class Line:
    """One thread's use of an outbox."""

    outbox: Outbox
    ticket: str

    def send(self, kind: Any, **fields: Any) -> None:
        self.outbox.add(Note(ticket=self.ticket, kind=kind, **fields))

    def publish(self, event: Event) -> None:
        if not isinstance(event, ThreadEnd | InputNeeded):  # the owner emits these, once each
            self.send("event", event=event)

    async def tell(self, message: str) -> None:
        self.send("tell", text=message)
        await self.outbox.flush()

    async def declined(self, question_id: str) -> str | None:
        return await self.outbox.board.declined(self.ticket, question_id)
