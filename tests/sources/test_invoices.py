"""The published values of real invoices are found, and wrong ones are not."""

import json
import os
from datetime import date
from pathlib import Path

import pytest

from arc._sources.values import find_sources

DATA = Path(os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")
INVOICES = DATA / "documents" / "invoices"
TOTAL_PAGES = {
    "AmazonWebServices": 1,
    "AzureInterior": 1,
    "FlipkartInvoice": 1,
    "NetpresseInvoice": 1,
    "QualityHosting": 2,
    "coolblue1": 1,
    "oyo": 1,
    "saeco": 1,
}


@pytest.mark.parametrize(("name", "page"), TOTAL_PAGES.items())
async def test_published_values_are_found_and_wrong_ones_are_not(workspace, call, name, page):
    if not INVOICES.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set ARC_TEST_DATA to the data.")
    (workspace.root / "a.pdf").write_bytes((INVOICES / f"{name}.pdf").read_bytes())
    calls = [await call("Read", path="a.pdf")]
    published = json.loads((INVOICES / f"{name}.json").read_text())[0]
    right = {key: published[key] for key in ("amount", "date", "invoice_number")}
    sources = find_sources(right, {}, calls, workspace)
    assert [each.place for each in sources.values()] == [f"page {page}", "page 1", "page 1"]

    day, number = date.fromisoformat(right["date"]), right["invoice_number"]
    wrong = {
        "amount": round(right["amount"] + 0.03, 2),
        "date": f"{day.year}-{day.day:02}-{day.month:02}",
        "invoice_number": f"{number[:-1]}{(int(number[-1]) + 1) % 10}",
        "issuer": "Northwind Traders",
    }
    sources = find_sources(wrong, {}, calls, workspace)
    assert {each.status for each in sources.values()} == {"unverified"}
