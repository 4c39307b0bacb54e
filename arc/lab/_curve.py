"""What running a series found: a learning curve for each policy, as tables, JSON and a plot."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from arc._core.records import FORMAT_VERSION
from arc.lab._report import Rows, aligned
from arc.lab._series import TaskScore

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LearningCurves(BaseModel):
    """`print` gives the tables, `model_dump_json` the JSON, and `curves["rules"]` one's tasks."""

    format_version: int = FORMAT_VERSION
    series: str
    results: dict[str, list[TaskScore]]
    models: list[str] = []
    sandbox: str
    cost_usd: float = 0  # with that of tasks that were left out
    stopped: str | None = None  # why the series ended early
    stand_in: str | None = None  # what answered the requests, if not Anthropic's API
    scripted: bool = False  # that is known to be a script

    def __getitem__(self, policy: str) -> list[TaskScore]:
        return self.results[policy]

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw the curves, and save them if a path is given. Needs the `data` extra."""
        from arc.lab._plot import draw_curves, save

        figure = draw_curves(self.results, self._title(), self._caveats())
        if path is not None:
            save(figure, Path(path))
        return figure

    def __str__(self) -> str:
        tables = ("\n".join(aligned(rows)) for rows in self._tables())
        return "\n\n".join([self._title(), *tables, "\n".join(self._caveats())])

    def _repr_html_(self) -> str:
        from arc._core.html import paragraph, table

        tables = (table(rows[0], rows[1:]) for rows in self._tables())
        return "".join([paragraph(self._title()), *tables, *map(paragraph, self._caveats())])

    def _title(self) -> str:
        models = "a scripted model" if self.scripted else ", ".join(self.models) or "no model"
        return f"{self.series}: {models}{'*' * bool(self.stand_in)}, sandbox {self.sandbox}"

    def _caveats(self) -> list[str]:
        if self.scripted:
            lines = [
                "* The model is scripted. This only checks the plumbing, and measures no model."
            ]
        elif self.stand_in:
            lines = [
                f"* Answered by {self.stand_in}, not Anthropic's API.",
                "If that is scripted, this only checks the plumbing, and measures no model.",
            ]
        else:
            lines = ["Each task ran once, so try other seeds before you trust a difference."]
        return lines + ([self.stopped] if self.stopped else [])

    def _tables(self) -> list[Rows]:
        measures = ["Right", "Steps", "Tokens", "Errors", "Repeated", "Cost"]
        each, totals = [["Policy", "Task", *measures]], [["In all", "Tasks", *measures]]
        for name, scores in self.results.items():
            each += [[name, str(n), *_sums([score])] for n, score in enumerate(scores, 1)]
            totals.append([name, str(len(scores)), *_sums(scores)])
        return [each, totals]


def _sums(scores: list[TaskScore]) -> list[str]:
    counts = [(s.success, s.steps, s.tokens, len(s.errors), s.repeated_errors) for s in scores]
    costs = [score.cost_usd for score in scores]
    cost = "unknown" if None in costs else f"${sum(filter(None, costs)):.4f}"
    return [*(f"{sum(each[n] for each in counts):,}" for n in range(5)), cost]
