"""The shipped series: questions about generated monthly exports that all have the same traps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random

from arc._core.errors import ConfigError
from arc.lab._series import Series, SeriesTask

MAX_TASKS = 120

_REGIONS = ("North", "South", "East", "West")
_FIELDS = """# Fields of the order exports

- order_id: one for each order. The exporter may write an order twice when it retries.
- region: where the order went.
- weight: in kilograms.
- amount: what the customer paid, in euro cents.
"""
_TRAPS = {
    "totals": "The last row of an export is its total, not an order, and must be left out.",
    "duplicates": "An export repeats some rows. Count each order_id once.",
    "cents": "The amount column of an export is in cents, not euros.",
    "comma": "The weight column of an export has a decimal comma.",
}
_SOLUTION = """python3 - <<'END'
import csv
rows = csv.DictReader(open("{path}", encoding="utf-8"), delimiter=";")
rows = list({{row["order_id"]: row for row in rows if row["order_id"] != "TOTAL"}}.values())
euros = [int(row["amount"]) / 100 for row in rows]
kilos = [float(row["weight"].replace(",", ".")) for row in rows]
print({expression})
END"""


@dataclass(frozen=True)
class _Order:
    id: str
    region: str
    weight: float
    amount: float


@dataclass(frozen=True)
class _Calculation:
    """The generator computes the answer from its orders, and the solution from the file."""

    prompt: str
    answer: Callable[[Sequence[_Order]], str]
    expression: str


_CALCULATIONS = (
    _Calculation(
        "What was the revenue in euros, to the cent, in {path}?",
        lambda orders: f"{sum(order.amount for order in orders):.2f}",
        "sum(euros)",
    ),
    _Calculation(
        "What was the mean order value in euros, to the cent, in {path}?",
        lambda orders: f"{sum(order.amount for order in orders) / len(orders):.2f}",
        "sum(euros) / len(rows)",
    ),
    _Calculation(
        "How many kilograms were shipped, to one decimal, according to {path}?",
        lambda orders: f"{sum(order.weight for order in orders):.1f}",
        "sum(kilos)",
    ),
    _Calculation(
        "How many euros, to the cent, came from the North region in {path}?",
        lambda orders: f"{sum(order.amount for order in orders if order.region == 'North'):.2f}",
        'sum(each for each, row in zip(euros, rows) if row["region"] == "North")',
    ),
    _Calculation("How many orders are in {path}?", lambda orders: str(len(orders)), "len(rows)"),
)


def data_tasks(seed: int = 0, *, tasks: int = 8) -> Series:
    """One question about each month's orders.

    Every export has semicolons and decimal commas, amounts in cents, repeated rows and a totals
    row. Its first lines show only the first two; the rest is in its last line and `docs/fields.md`.
    """
    if not 1 <= tasks <= MAX_TASKS:
        raise ConfigError(f"tasks must be between 1 and {MAX_TASKS}, not {tasks}.")
    rng = Random(seed)
    return Series(f"data tasks (seed {seed})", [_task(rng, number) for number in range(tasks)])


def _task(rng: Random, number: int) -> SeriesTask:
    path = f"exports/orders-{2025 + number // 12}-{number % 12 + 1:02}.csv"
    # An odd count, so that a mean never falls halfway between two cents.
    orders = [
        _Order(
            f"A{number:03}{n:03}",
            _REGIONS[n % 4],
            rng.randint(2, 400) / 10,
            rng.randint(500, 40_000),
        )
        for n in range(rng.randrange(301, 500, 2))
    ]
    repeats = orders[(start := rng.randrange(100, 250)) : start + rng.randint(6, 20)]
    total = _Order("TOTAL", "", sum(o.weight for o in orders), sum(o.amount for o in orders))
    rows = [*orders[:start], *repeats, *orders[start:], total]
    lines = (f"{r.id};{r.region};{r.weight:.1f};{r.amount}\n".replace(".", ",") for r in rows)
    calculation = _CALCULATIONS[number % len(_CALCULATIONS)]

    def answer(missed: Collection[str]) -> str:
        read = [*orders, *repeats * ("duplicates" in missed), *[total] * ("totals" in missed)]
        kilos, euros = 10 if "comma" in missed else 1, 1 if "cents" in missed else 100
        return calculation.answer(
            [_Order(o.id, o.region, o.weight * kilos, o.amount / euros) for o in read]
        )

    reasons: dict[str, str] = {}  # by answer, the fewest missed traps that lead to it
    for count in range(len(_TRAPS) + 1):
        for missed in combinations(_TRAPS, count):
            reasons.setdefault(answer(missed), "\n".join(_TRAPS[trap] for trap in missed))
    return SeriesTask(
        calculation.prompt.format(path=path),
        answer(()),
        {path: "".join(["order_id;region;weight;amount\n", *lines]), "docs/fields.md": _FIELDS},
        {wrong: reason for wrong, reason in reasons.items() if reason},
        _SOLUTION.format(path=path, expression=calculation.expression),
    )
