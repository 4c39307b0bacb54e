"""Charges for work on a task's behalf after it has stopped, when it has no journal open."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from pydantic_core import to_json

from arc._core.models import Meter
from arc._core.repository import Repository, bill_log
from arc._core.store import Append
from arc._core.usage import Charge


@dataclass
class _Tab:
    payer: str
    charges: list[Charge] = field(default_factory=list)

    def charge(self, charge: Charge) -> None:
        self.charges.append(charge)


@contextlib.asynccontextmanager
async def billing_consolidation(repository: Repository, task_id: str) -> AsyncIterator[Meter]:
    """What was spent goes on the bill however the block ends, and so is not fenced."""
    tab = _Tab("consolidation")
    try:
        yield tab
    finally:
        writes = [Append(bill_log(task_id), to_json(charge)) for charge in tab.charges]
        await asyncio.shield(repository.commit(writes))
