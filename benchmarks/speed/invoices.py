"""The documents of the extraction rows: how they are made, read by the server, and checked."""

import json
import random
import re
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from workload import prose

ACTION = "Extract the invoice's number and the total due."
GLOB = "invoices/*.txt"
MODEL = "claude-haiku-5-5"

Values = dict[str, Any]  # an invoice's number and total

_FOOTER_BYTES = 100
_NUMBER = re.compile(r"Invoice number: (INV-\d+)")
_LINE_AMOUNT = re.compile(r"EUR (\d+\.\d\d)")
_TOTAL = re.compile(r"Total due: ([\d,]+\.\d\d) EUR")


def write(folder: Path, serials: range, size: int) -> dict[str, Values]:
    """Invoices of `size` bytes, in lines of about 70. Returns each one's values by its path."""
    words, written = prose(200_000, seed=3).replace(".", "").split(), {}
    (folder / "invoices").mkdir(exist_ok=True)
    for serial in serials:
        chance, number, total = random.Random(serial), f"INV-{100_000 + serial}", Decimal()
        text = f"{chance.choice(words).title()} Ltd\nInvoice number: {number}\n\n"
        while True:
            amount = Decimal(chance.randint(100, 99_999)) / 100
            line = f"{' '.join(chance.choices(words, k=9))}  EUR {amount:.2f}\n"
            if total and len(text) + len(line) + _FOOTER_BYTES > size:
                break
            text, total = text + line, total + amount
        text += f"\nTotal due: {total:,.2f} EUR\nPayable within 30 days"
        path = f"invoices/{serial:06}.txt"
        (folder / path).write_text(text.ljust(size - 1, ".") + "\n", "utf-8")
        written[path] = {"number": number, "total": float(total)}
    return written


def read(request: str) -> Values:
    """The scripted model's answer. It refuses a request that lacks any line of the invoice."""
    (number,), (total,) = _NUMBER.findall(request), _TOTAL.findall(request)
    due = Decimal(total.replace(",", ""))
    if sum(map(Decimal, _LINE_AMOUNT.findall(request))) != due:
        raise ValueError(f"the lines of {number} do not add up to its total")
    return {"number": number, "total": float(due)}


def saved_rows(path: Path) -> list[tuple[str, Values]]:
    """Those in a JSON Lines file, or on a workbook's first sheet."""
    if path.suffix == ".jsonl":
        rows = map(json.loads, path.read_text("utf-8").splitlines())
    else:
        from openpyxl import load_workbook

        with closing(load_workbook(path, read_only=True)) as workbook:
            names, *lines = workbook.worksheets[0].values
        rows = (dict(zip(names, line, strict=False)) for line in lines)
    return [(row["item"], {"number": row["number"], "total": row["total"]}) for row in rows]


def problems(rows: Iterable[tuple[str, Values]], expected: dict[str, Values]) -> list[str]:
    """What keeps the rows from being exactly one right row for each invoice."""
    found, left = [], dict(expected)
    for path, values in rows:
        if path not in left:
            found.append(f"{path} has a row too many")
        elif values != (right := left.pop(path)):
            found.append(f"{path} gave {values}, not {right}")
    return found + [f"{path} has no row" for path in left]
