"""What a comparison found, as a table, JSON and plots."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from arc._core.records import FORMAT_VERSION
from arc.lab._scoring import Estimate, Measures, Result, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = list[list[str]]


class Report(BaseModel):
    """The results of a comparison.

    `print` gives the tables, `model_dump_json` the JSON, and `report["rules"]` one result.
    """

    format_version: int = FORMAT_VERSION
    stream: str
    episodes: int
    questions: int
    tokens: int
    index: str
    seed: int
    results: list[Result]

    def __getitem__(self, policy: str) -> Result:
        return {result.policy: result for result in self.results}[policy]

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw the measures, and save them if a path is given. Needs the `data` extra."""
        from arc.lab._plot import draw, save

        figure = draw(self.results, _title(self), _caveats(self))
        if path is not None:
            save(figure, Path(path))
        return figure

    def __str__(self) -> str:
        tables = ("\n".join(aligned(rows)) for rows in self._tables())
        return "\n\n".join([_title(self), *tables, "\n".join(self._footnotes())])

    def _repr_html_(self) -> str:
        from arc._core.html import paragraph, table

        tables = (table(rows[0], rows[1:]) for rows in self._tables())
        return "".join([paragraph(_title(self)), *tables, *map(paragraph, self._footnotes())])

    def _footnotes(self) -> list[str]:
        lines = ["Percentages, with 95% bootstrap intervals.", *_caveats(self)]
        recalls = [result.all_layers.recall for result in self.results]
        if len(recalls) > 1 and all(each and each.value == 1 for each in recalls):
            lines.append(
                "Every row recalls all the evidence. Give fewer tokens to tell them apart."
            )
        return lines

    def _tables(self) -> list[Rows]:
        measures = [
            "Recall",
            f"Against {label(self.results[0])}",
            "Cited",
            "Stale",
            "Duplicate",
            "Budget",
        ]
        all_layers = [["All layers", *measures]]
        long_term = [["Long-term memory", *measures]]
        sizes = [["Size and cost", "Lost", "Memories", "Tokens", "Rejected", "Requests", "Cost"]]
        for result in self.results:
            all_layers.append([label(result), *_cells(result.all_layers)])
            if result.long_term.recall:
                long_term.append([label(result), *_cells(result.long_term)])
            counts = (result.memories, result.memory_tokens, result.rejected, result.requests)
            cost = "unknown" if result.cost_usd is None else f"${result.cost_usd:.4f}"
            sizes.append([label(result), _cell(result.lost), *(f"{n:,}" for n in counts), cost])
        return [rows for rows in (all_layers, long_term, sizes) if len(rows) > 1]


def _title(report: Report) -> str:
    return (
        f"{report.stream}: {report.episodes:,} episodes, {report.questions:,} questions, "
        f"{report.tokens:,} tokens of notes, {report.index} index"
    )


def _caveats(report: Report) -> list[str]:
    return [
        f"* Answered by {stand_in}, not Anthropic's API. If that is scripted, "
        "this is no model's score or cost."
        for stand_in in {result.stand_in for result in report.results} - {None}
    ]


def _cells(measures: Measures) -> list[str]:
    cited, duplicates, used = (
        f"{100 * each.value:,.0f}" if each else "-"
        for each in (measures.cited, measures.duplicates, measures.budget_used)
    )
    recall, gain = _cell(measures.recall), _cell(measures.gain, "+")
    return [recall, gain, cited, _cell(measures.stale), duplicates, used]


def _cell(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    value, low, high = (100 * x for x in (estimate.value, estimate.low, estimate.high))
    return f"{value:{sign}z.1f} ({low:z.0f} to {high:z.0f})"


def aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
