"""One panel of bars for each row that compares entrants."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from report import Results, number
from rows import ROWS, framework_of, title_of
from targets import figures

_ARC, _OTHERS = "#1f6fb2", "#aab2ba"


def draw(results: Results, paths: Sequence[Path]) -> None:
    """Writes nothing if no row has two entrants."""
    rows = [name for name, entrants in results.samples.items() if len(entrants) > 1]
    if not rows:
        return
    heights = [len(results.samples[name]) + 0.5 for name in rows]
    figure = Figure((7.5, 0.5 + 0.27 * sum(heights) + 0.75 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0]
    for panel, name in zip(panels, rows, strict=True):
        _panel(panel, results, name)
    note = "Scripted model on loopback. Shorter is better. Bars: medians. Lines: least to most."
    figure.supxlabel(note, fontsize=8, color="#555555")
    for path in paths:
        figure.savefig(path, dpi=130)


def _panel(panel: Axes, results: Results, name: str) -> None:
    row, entrants = ROWS[name], list(results.samples[name])
    key, heading = next(iter(row.figures.items()))
    for place, entrant in enumerate(entrants):
        values = figures(results.samples, name, entrant, key)
        median = statistics.median(values)
        panel.barh(place, median, 0.7, color=_ARC if framework_of(entrant) == "arc" else _OTHERS)
        panel.hlines(place, min(values), max(values), color="black", linewidth=1)
        panel.text(max(values), place, f"  {number(median)}", va="center", fontsize=9)
    panel.set_yticks(range(len(entrants)), map(title_of, entrants))
    panel.invert_yaxis()
    panel.margins(x=0.12)
    panel.set_title(row.title.format(**vars(results.sizes)), loc="left", size=10, weight="bold")
    panel.set_xlabel(heading, fontsize=9)
    panel.tick_params(labelsize=9)
    panel.spines[["top", "right"]].set_visible(False)
