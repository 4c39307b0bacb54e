"""The program that the scripted model has a thread run. Its figures come from the two files."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from docx import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Inches
from pypdf import PdfReader

memo = PdfReader("targets.pdf").pages[0].extract_text()
quarter = re.findall(r"Q\d \d{4}", memo)[0]
targets = {name: int(n.replace(",", "")) for name, n in re.findall(r"(\w+): EUR ([\d,]+)", memo)}
revenue = pd.read_excel("sales.xlsx", index_col="Region").sum(axis="columns")
regions = pd.DataFrame({"revenue": revenue, "target": targets})
regions = regions.sort_values("revenue", ascending=False)
rows = pd.concat([regions, regions.sum().to_frame("Total").T])
rows["gap"] = rows["revenue"] / rows["target"] - 1

Path("outputs").mkdir(exist_ok=True)
figure, axes = plt.subplots(figsize=(6, 2.8), layout="constrained")
thousands = regions.rename(columns=str.title) / 1000
thousands.plot.bar(ax=axes, rot=0, width=0.7, color=["#2f6690", "#c3ccd5"], xlabel="")
for bars in axes.containers:
    axes.bar_label(bars, fmt="{:,.1f}", padding=2, fontsize=9)
axes.set(ylabel="EUR, thousands", ymargin=0.12)
axes.legend(frameon=False, ncols=2)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig("outputs/revenue.png", dpi=200)


def against_target(name: str) -> str:
    gap = rows.loc[name, "gap"]
    return f"{abs(gap):.1%} {'above' if gap >= 0 else 'below'} target"


gaps = rows["gap"].drop("Total")
best, worst = gaps.idxmax(), gaps.idxmin()
document = Document()
document.add_heading(f"Quarterly report, {quarter}", level=0)
document.add_paragraph(
    f"Revenue came to EUR {revenue.sum():,}, {against_target('Total')}. {best} did best, at "
    f"{against_target(best)}, and {worst} worst, at {against_target(worst)}."
)
for note in re.findall(r"Note: (.*)", memo):
    document.add_paragraph(f"The targets memo notes: “{note}”")
heading = document.add_heading("Revenue against target", level=1)
heading.paragraph_format.space_after = Inches(0.12)
document.add_picture("outputs/revenue.png", width=Inches(5.8))

lines = [("Region", "Revenue (EUR)", "Target (EUR)", "Difference")]
lines += [(r.Index, f"{r.revenue:,}", f"{r.target:,}", f"{r.gap:+.1%}") for r in rows.itertuples()]
table = document.add_table(rows=0, cols=4, style="Light Shading Accent 1")
for line in lines:
    for column, (cell, text) in enumerate(zip(table.add_row().cells, line, strict=True)):
        cell.paragraphs[0].add_run(text, style="Strong" if line[0] == "Total" else None)
        cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT if column else None
sources = document.add_paragraph("Sources: sales.xlsx and targets.pdf.", style="Caption")
sources.paragraph_format.space_before = Inches(0.12)
document.save("outputs/quarterly-report.docx")
