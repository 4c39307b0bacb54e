"""Fill a workspace with something to look at in `arc view`. Needs no key, and the `data` extra.

    python examples/viewer_tour.py FOLDER & arc view --workspace FOLDER

The model is scripted, and the sales and invoices are invented. It makes up one figure and misreads
one invoice, to show how the viewer marks those.
"""

import asyncio
import json
import random
import re
import sys
from pathlib import Path

from pydantic import BaseModel
from reportlab.pdfgen.canvas import Canvas

from arc import Arc
from arc.testing import Fault, Reply, ScriptedServer, call

REVIEW = "Compare Q3 revenue across the four regions, chart it, and bring the summary up to date"
FORECAST = "Forecast Q4 revenue for each region"
EXTRACT = "Extract each invoice's supplier, date, lines and total"
SUPPLIERS = ("Alder Paper", "Brook Freight", "Corvid Tools", "Dunmore Foods", "Elm Electric")
GOODS = ("Shelving", "Pallet wrap", "Label rolls", "Delivery", "Work gloves", "Floor paint")
INVOICES, MISREAD = 24, "INV-2607"
REGIONS = {"east": 1_250, "north": 1_580, "south": 940, "west": 1_110}  # a typical day's revenue
NOTES = (
    "Sales notes\n\nRevenue is in EUR, net of VAT.\nThe South's largest shop closed for August.\n"
)
SUMMARY = "# Revenue\n\nFigures are in EUR, net of VAT.\n\nQ3: not yet known.\n\nSee notes.txt.\n"

TOTAL = """python - <<'END'
import csv
rows = list(csv.DictReader(open("{path}")))
total = sum(int(row["revenue"]) for row in rows)
print(f"{path} has {{len(rows)}} rows and Q3 revenue of EUR {{total:,}}.")
END"""
CHART = """python - <<'END'
import glob, pandas
sales = pandas.concat(map(pandas.read_csv, glob.glob("sales/*.csv")))
sales["month"] = sales.date.str[:7]
table = sales.pivot_table("revenue", "region", "month", "sum")
axes = table.plot.bar(rot=0, figsize=(7, 4), color=["#b9c4f5", "#7b8fe8", "#3f53c9"], ylabel="EUR")
axes.spines[["top", "right"]].set_visible(False)
axes.figure.savefig("outputs/revenue.png", dpi=130, bbox_inches="tight")
table.to_csv("outputs/revenue.csv")
totals = table.sum(axis=1)
print(f"The {totals.idxmax()} region leads with EUR {totals.max():,} of EUR {totals.sum():,}.")
END"""


class Line(BaseModel):
    goods: str
    amount: float


class Invoice(BaseModel):
    supplier: str
    issued: str
    total: float
    lines: list[Line]


def write_invoice(path: Path, rng: random.Random) -> None:
    amounts = {goods: rng.randrange(4_000, 190_000) / 100 for goods in rng.sample(GOODS, 3)}
    page = Canvas(str(path), pagesize=(420, 330), invariant=True)

    def write(y: int, left: str, right: str = "", font: str = "Helvetica", size: int = 11) -> None:
        page.setFont(font, size)
        page.drawString(36, y, left)
        page.drawRightString(384, y, right)

    write(280, f"{rng.choice(SUPPLIERS)} Ltd", font="Helvetica-Bold", size=20)
    write(250, f"Invoice {path.stem}")
    write(234, f"Issued 2026-{rng.randint(7, 9):02}-{rng.randint(1, 28):02}")
    for y, (goods, amount) in zip((186, 164, 142), amounts.items(), strict=True):
        write(y, goods, f"{amount:,.2f}")
    page.lines([(36, 206, 384, 206), (36, 128, 384, 128)])
    write(106, "Total due", f"EUR {sum(amounts.values()):,.2f}", "Helvetica-Bold", 13)
    write(44, "Payable within thirty days. This invoice is invented.", size=9)
    page.save()


def make_inputs(folder: Path) -> None:
    rng = random.Random(1)
    for name in ("sales", "invoices", "outputs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    days = [f"2026-{month:02}-{day:02}" for month in (7, 8, 9) for day in range(1, 31)]
    for region, usual in REGIONS.items():
        rows = [f"{day},{region},{round(rng.gauss(usual, usual / 3))}" for day in days]
        (folder / f"sales/{region}.csv").write_text("\n".join(["date,region,revenue", *rows, ""]))
    for number in range(INVOICES):
        write_invoice(folder / f"invoices/INV-{2601 + number}.pdf", rng)
    (folder / "notes.txt").write_text(NOTES)
    (folder / "summary.md").write_text(SUMMARY)


def orchestrate(request):
    if request.prompt == FORECAST:
        question = "Should the forecast assume that the South's largest shop stays open?"
        return call("AskUser", question=question, options=["Yes", "No, leave it out"])
    given = [re.search(r"ep_\w+", result)[0] for result in request.results]
    match request.step:
        case 0:
            return [
                call("Thread", action="Total {item}", for_each="sales/*.csv", model="fast"),
                call("Thread", action="Read the sales notes", model="fast"),
                call("Thread", action="Fetch last year's figures", model="fast"),
            ]
        case 1:
            action = "Chart revenue by region and month"
            return call("Thread", action=action, context_episode_ids=given[:2])
        case 2:
            action = "Bring summary.md up to date"
            return call("Thread", action=action, model="strong", context_episode_ids=given)
    totals = dict(re.findall(r"sales/(\w+)\.csv has .*? EUR ([\d,]+)", request.text))
    rows = [f"| {region.title()} | {total} |" for region, total in totals.items()]
    return "\n".join(
        [
            f"**{finding_in(request)}** That is about 7.4% more than last year.\n",
            *("| Region | Q3 revenue, EUR |", "|---|--:|", *rows),
            "\nThe chart is outputs/revenue.png, and summary.md is up to date.",
        ]
    )


def extract(request):
    def amount(label: str) -> float | None:
        found = re.search(rf"{label}\D*([\d,]+\.\d\d)", request.text)
        return found and float(found[1].replace(",", ""))

    fields = {
        "supplier": re.search(r"\w+ \w+ Ltd", request.text)[0],
        "issued": re.search(r"Issued ([\d-]+)", request.text)[1],
        "total": round(amount("Total due") + 100 * (MISREAD in request.text), 2),
        "lines": [{"goods": goods, "amount": amount(goods)} for goods in GOODS if amount(goods)],
    }
    return json.dumps(fields)


def work(request):
    verb, *_, last_word = request.prompt.split()
    match verb, request.step:
        case "Total", 0:
            return call("Bash", command=TOTAL.format(path=last_word))
        case "Read", 0:
            return call("Read", path="notes.txt")
        case "Read", _:
            return " ".join(re.findall(r"[A-Z].*\.", request.results[0]))
        case "Fetch", 0:
            return call("Read", path="sales/2025.csv")
        case "Fetch", _:
            return Fault.status(400, "A scripted failure, to show one")
        case "Chart", 0:
            return ["I will pivot the four files by month.", call("Bash", command=CHART)]
        case "Bring", 0:
            return call("Read", path="summary.md")
        case "Bring", 1:
            new = f"Q3: {finding_in(request)}\n\n![Revenue](outputs/revenue.png)"
            return call("Edit", path="summary.md", old_text="Q3: not yet known.", new_text=new)
        case "Bring", _:
            return "summary.md now gives the Q3 result and shows the chart."
    return re.search(r".*EUR.*", request.results[0])[0]


def finding_in(request) -> str:
    return re.search(r"The \w+ region leads[^.]*\.", request.text)[0]


def model(request):
    """It takes its time, so that there is something to watch."""
    if "Total due" in request.text:
        return Reply(extract(request), delay=0.3)
    step = orchestrate(request) if request.is_orchestrator else work(request)
    if isinstance(step, Fault):
        return step
    seconds = random.Random(f"{request.prompt}{request.step}").uniform(0.5, 1.8)
    return Reply(*(step if isinstance(step, list) else [step]), delay=seconds)


async def main(folder: Path) -> None:
    with ScriptedServer(model) as server:
        settings = {"permissions": "allow", "policy": "rules", "index": "text", "ask_user": "later"}
        async with Arc(workspace=folder, api_key="none", base_url=server.url, **settings) as arc:
            await arc.run(FORECAST)
            result = await arc.run(REVIEW)
            options = {"output_type": Invoice, "out": "outputs/invoices.xlsx"}
            await arc.map(EXTRACT, "invoices/*.pdf", limit=3, **options)  # a trial, which is reused
            await arc.map(EXTRACT, "invoices/*.pdf", **options)
            note = await arc.memory.remember("The financial year ends in March.")
            await arc.memory.correct(note.id, "The financial year ends in December.")
    print(result.text or result.error)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_inputs(Path(sys.argv[1]))
    asyncio.run(main(Path(sys.argv[1])))
