"""The invoice flow's two tools. arc.toml names them."""

from datetime import date
from typing import Any

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from arc import ToolContext, tool

COLUMNS = ("path", "supplier", "number", "issued", "net", "tax", "total")
SPREADSHEET = "outputs/invoices.xlsx"

Row = dict[str, Any]


@tool(read_only=True)
def check_invoices(first: list[Row], again: list[Row] | None) -> Row:
    """Sort the latest reading of each invoice into those that add up and those that do not."""
    latest = {row["item"]: row for row in first} | {row["item"]["path"]: row for row in again or []}
    invoices, failures = [], []
    for path, row in latest.items():
        if problem := row["error"] or _problem(row["output"]):
            failures.append({"path": path, "problem": problem})
        else:
            invoices.append({"path": path, **row["output"]})
    due = sum(invoice["total"] for invoice in invoices)
    summary = f"{len(invoices)} invoices add up, with {due:,.2f} due in all."
    return {"invoices": invoices, "failures": failures, "summary": summary}


def _problem(fields: Row) -> str | None:
    net, tax, total = fields["net"], fields["tax"], fields["total"]
    if abs(net + tax - total) >= 0.005:
        return f"net {net:.2f} and tax {tax:.2f} do not add up to {total:.2f}."
    return None


@tool(idempotent=True)
def write_spreadsheet(context: ToolContext, invoices: list[Row]) -> str:
    """Write the invoices to a spreadsheet, one to a row."""
    book = Workbook()
    sheet = book.active
    sheet.append(COLUMNS)
    for number, invoice in enumerate(invoices, 2):
        values = invoice | {"issued": date.fromisoformat(invoice["issued"])}
        for column, name in enumerate(COLUMNS, 1):
            cell = sheet.cell(number, column)
            if isinstance(values[name], str):
                cell.value = ILLEGAL_CHARACTERS_RE.sub("", values[name])
                # Or a leading "=" would make it a formula, now or when someone edits the cell.
                cell.data_type, cell.quotePrefix = "s", True
            else:
                cell.value = values[name]
    path = context.thread.workspace / SPREADSHEET
    path.parent.mkdir(exist_ok=True)
    book.save(path)
    return f"Wrote {len(invoices)} invoices to {SPREADSHEET}."
