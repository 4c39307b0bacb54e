"""Sharing a budget between requests: each reserves its worst case, or waits for the room."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from arc._core.errors import Suspended, UnaffordablePrompt
from arc._core.text import new_id
from arc._core.usage import Charge, Quote, Reservation

_LEAST_TOKENS = 4_096
_USABLE_SHARE = 0.8
_ROUNDING_USD = 1e-9  # so that the same charges, added in another order, still fit


@dataclass(frozen=True)
class Balance:
    budget: float
    spent: float
    held: tuple[float, ...] = ()  # by requests that are in flight, and so will settle

    @property
    def room(self) -> float:
        return self.budget - self.spent - sum(self.held) - _ROUNDING_USD


class Ledger(Protocol):
    """Where the count is kept. One with several writers refuses a claim that lost a race."""

    task_id: str

    async def balance(self) -> Balance: ...

    async def claim(self, charge: Charge) -> bool:
        """Enter a reservation, unless the room has gone since `balance`."""

    def enter(self, charge: Charge) -> None:
        """Put a charge on the bill, in place of the reservation that it names."""

    async def flush(self) -> None:
        """Wait until all that was entered would survive a crash."""

    async def changed(self) -> None:
        """Wait until the balance may differ from the last one read."""


class Budget:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queue = asyncio.Lock()  # first come, first served: small requests starve no large one

    async def reserve(self, quote: Quote, payer: str) -> Reservation:
        reservation = None
        try:
            async with self._queue:
                while True:
                    max_tokens = await self._affordable_tokens(quote)
                    reservation = Reservation(new_id("hold"), payer, quote, max_tokens)
                    if await self._ledger.claim(reservation.in_full()):
                        break
            await self._ledger.flush()
        except BaseException:
            if reservation:
                self._ledger.enter(reservation.released())
            raise
        return reservation

    async def _affordable_tokens(self, quote: Quote) -> int:
        while True:
            balance = await self._ledger.balance()
            tokens = quote.tokens_within(balance.room)
            if tokens == quote.max_tokens or not balance.held:
                break
            await self._ledger.changed()
        least = min(_LEAST_TOKENS, quote.max_tokens)
        if tokens >= least:
            return tokens
        is_early = balance.spent < _USABLE_SHARE * balance.budget
        is_mostly_prompt = 2 * least * quote.usd_per_token <= balance.room
        pause = UnaffordablePrompt if is_early and is_mostly_prompt else Suspended
        why = f"its next request could cost {_dollars(quote.usd(least))}"
        raise pause("budget", self._explain(balance, why))

    async def cut_short(self) -> Suspended:
        balance = await self._ledger.balance()
        return Suspended("budget", self._explain(balance, "its last reply needed more"))

    def _explain(self, balance: Balance, why: str) -> str:
        return (
            f"The task has spent {_dollars(balance.spent)} of its {_dollars(balance.budget)} "
            f"budget, and {why}. Resume it with a larger total."
        )


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}"
