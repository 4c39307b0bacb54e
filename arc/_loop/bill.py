"""A task's bill: a log of charges, which outlives the traces."""

from dataclasses import dataclass

from pydantic_core import to_json

from arc._core.repository import bill_log
from arc._core.store import Append
from arc._core.usage import Charge, Usage
from arc._loop.journal import Journal


@dataclass
class Bill:
    journal: Journal
    task_id: str
    usage: Usage

    def meter(self, payer: str) -> "BillMeter":
        return BillMeter(self, payer)


@dataclass
class BillMeter:
    bill: Bill
    payer: str

    def charge(self, charge: Charge) -> None:
        self.bill.usage.charge(charge)
        self.bill.journal.stage(Append(bill_log(self.bill.task_id), to_json(charge)))
