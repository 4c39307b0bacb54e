"""Charges for work on a task's behalf after it has stopped, when nobody holds its lease."""

import contextlib
from collections.abc import AsyncIterator

from arc._core.errors import Suspended
from arc._core.leases import is_held, task_lease
from arc._core.models import Meter
from arc._core.repository import Repository
from arc._core.usage import Charge, Usage
from arc._loop.bill import Bill, known_usd
from arc._loop.budget import Balance
from arc._loop.journal import Journal


class _LateBill(Bill):
    """Counts from the store, since the task may be resumed at any moment."""

    def __init__(self, repository: Repository, task_id: str) -> None:
        super().__init__(Journal(repository, None), task_id, Usage())
        self._repository = repository

    async def read_budget(self) -> None:
        task = await self._repository.tasks.get(self.task_id)
        self.budget_usd = task.budget_usd if task else self.budget_usd

    async def balance(self) -> Balance:
        await self.flush()
        await self.read_budget()
        usage = await self._repository.usage(self.task_id)
        return Balance(self.budget_usd or 0.0, known_usd(usage))

    async def claim(self, charge: Charge) -> bool:
        """Writes, then looks. A resume takes the lease, then reads. So one sees the other."""
        await super().claim(charge)
        await self.flush()
        store, scope = self._repository.store, self._repository.scope
        is_resumed = await is_held(store, scope, task_lease(self.task_id))
        balance = await self.balance()
        if is_resumed or balance.spent > balance.budget:
            raise Suspended("budget", "The task was resumed, and needs its budget.")
        return True


@contextlib.asynccontextmanager
async def billing_consolidation(repository: Repository, task_id: str) -> AsyncIterator[Meter]:
    """What was spent goes on the bill however the block ends, and so is not fenced."""
    bill = _LateBill(repository, task_id)
    await bill.read_budget()
    try:
        yield bill.meter("consolidation")
    finally:
        await bill.flush()
