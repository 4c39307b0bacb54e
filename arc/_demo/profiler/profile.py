"""A table's profile: in brief for an episode, and in full for the report."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from .charts import choose_chart
from .columns import Column, read_columns
from .findings import find, widest_gap
from .markdown import code, counted, grid
from .svg import Chart
from .table import read_table

_BRIEF_QUIRKS = 3


@dataclass
class Profile:
    name: str
    columns: list[Column]
    findings: list[str]
    quirks: list[str]
    chart: Chart | None

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)

    @property
    def shape(self) -> str:
        missing = sum(column.missing for column in self.columns)
        return (
            f"{counted(self.rows, 'row')}, {counted(len(self.columns), 'column')} "
            f"and {counted(missing, 'missing cell')}"
        )

    def summary(self) -> str:
        """Each line names the file, so that it still makes sense when recalled alone."""
        name = code(self.name, 255)
        facts = [*self.findings, *self.quirks[:_BRIEF_QUIRKS]]
        return "\n".join([f"{name} has {self.shape}.", *(f"In {name}: {fact}" for fact in facts)])

    def section(self, chart_path: str = "") -> str:
        header = ["Column", "Type", "Missing", "Distinct", "Range or top values", "Mean", "Median"]
        parts = [
            f"## {code(self.name, 255)}",
            f"{self.shape}.",
            _bullets(self.findings),
            f"![Bar chart]({quote(chart_path)})" if chart_path else "",
            grid(header, map(_describe, self.columns)),
            "How the file was read:" if self.quirks else "",
            _bullets(self.quirks),
        ]
        return "\n" + "\n\n".join(filter(None, parts)) + "\n"


def profile(path: Path) -> Profile:
    table = read_table(path)
    columns, quirks = read_columns(table)
    gap = widest_gap(columns)
    chart = choose_chart(path.name, columns, gap)
    return Profile(path.name, columns, find(columns, gap), quirks + table.quirks, chart)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _describe(column: Column) -> list[str]:
    kind = "year" if column.is_year else column.kind
    cells = [code(column.name), kind, f"{column.missing:,}", f"{column.distinct:,}"]
    if not column.values:
        top = column.counts.most_common(5 if column.distinct <= 5 else 3)
        shown = (code(cell, 30) + (f" ({n:,})" if n > 1 else "") for cell, n in top)
        return [*cells, ", ".join(shown) + (", …" if column.distinct > len(top) else ""), "", ""]
    least, most = column.show(column.ordered[0]), column.show(column.ordered[-1])
    span = least if least == most else f"{least} to {most}"
    if column.kind == "date" or column.is_year or column.is_identifier:
        return [*cells, span, "", ""]
    return [*cells, span, column.show(column.mean), column.show(column.median)]
