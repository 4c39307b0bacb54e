"""Turn a spreadsheet and a PDF into a Word report with a chart.

    python examples/quarterly_report.py [FOLDER]

Needs the `data` extra. With ANTHROPIC_API_KEY set, a real model does the work.
Without it, the model in scripted_model.py stands in, and the tools and the sandbox are still real.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from openpyxl import Workbook
from scripted_model import scripted_model

from arc import Arc
from arc.testing import ScriptedServer

REPORT = "outputs/quarterly-report.docx"
BUDGET_USD = 2.00
PROMPT = (
    "Have sales.xlsx and targets.pdf read. Then use the writing-reports skill to write a one-page "
    "Word report that compares each region's revenue with its target, with a chart and a table. "
    f"Compute every figure with a tool. Expect the report at {REPORT}."
)
SALES = [
    ("Region", "July", "August", "September"),
    ("North", 142_300, 151_800, 168_400),
    ("South", 98_700, 91_200, 104_600),
    ("East", 121_500, 126_900, 133_100),
    ("West", 76_400, 88_300, 97_900),
]
TARGETS = """Revenue targets for Q3 2026

North: EUR 430,000
South: EUR 330,000
East: EUR 375,000
West: EUR 240,000

Note: The largest shop in the South was closed for three weeks in August."""


def make_inputs(folder: Path) -> None:
    """Write the two files, of invented data."""
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title = "Revenue in EUR"
    for row in SALES:
        sheet.append(row)
    book.save(folder / "sales.xlsx")

    page = Figure(figsize=(8.27, 11.69))
    page.text(0.12, 0.9, TARGETS, verticalalignment="top", linespacing=1.6)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # keeps the text extractable
        page.savefig(folder / "targets.pdf")


async def write_report(folder: Path, **settings: Any) -> int:
    async with Arc(workspace=folder, budget_usd=BUDGET_USD, **settings) as arc:
        print(f"Sandbox: {await arc.sandbox_status()}")
        result = await arc.run(PROMPT)

    for episode in result.episodes:
        print(f"{episode.status}: {episode.action}")
    print(result.text or result.error or result.reason)
    for artifact in result.artifacts:
        print(f"{folder / artifact.path} ({artifact.size:,} bytes)")
    return 0 if any(artifact.path == REPORT for artifact in result.artifacts) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description="Turn an XLSX and a PDF into a Word report.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("arc-demo/quarterly-report"))
    folder = parser.parse_args().folder
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        parser.error(f"Cannot create {folder}: {error.strerror}. Name a new folder.")
    make_inputs(folder)

    if os.environ.get("ANTHROPIC_API_KEY"):
        print(f"Real model: this run bills ANTHROPIC_API_KEY at most ${BUDGET_USD:.2f}.")
        # Only commands in a sandbox run without approval, and nobody is here to approve others.
        return asyncio.run(write_report(folder))
    print("Scripted model: set ANTHROPIC_API_KEY to use a real one.")
    with ScriptedServer(scripted_model) as server:
        scripted = {"api_key": "scripted-key", "base_url": server.url, "permissions": "allow"}
        return asyncio.run(
            write_report(folder, **scripted, policy="rules", index="text", instructions=False)
        )


if __name__ == "__main__":
    sys.exit(main())
