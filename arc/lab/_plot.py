"""Draws a report's results as one figure. Imported only when needed, as it loads matplotlib."""

import io
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

from arc._core.errors import ConfigError
from arc._core.text import how_to_install
from arc.lab._scoring import Result, label
from arc.lab._series import TaskScore

try:
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError:
    raise ConfigError(f"Plots need matplotlib. {how_to_install('data')}") from None

_MEASURES = {
    "recall": "Evidence recall (higher is better)",
    "stale": "Changed facts shown stale (lower is better)",
    "duplicates": "Duplicate answers (lower is better)",
}
_CURVES: dict[str, Callable[[list[TaskScore]], list[int]]] = {
    "Right answers so far": lambda tasks: list(accumulate(int(task.success) for task in tasks)),
    "Repeated errors so far": lambda tasks: list(accumulate(t.repeated_errors for t in tasks)),
    "Steps": lambda tasks: [task.steps for task in tasks],
    "Tokens": lambda tasks: [task.tokens for task in tasks],
}
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 10}


class _Figure(Figure):
    """Shows itself in Jupyter without pyplot, which would pick a backend for the whole process."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw(results: list[Result], title: str, caveats: list[str]) -> Figure:
    with rc_context(_STYLE):
        height = 2 * max(3, 0.5 * len(results))
        figure = _Figure(figsize=(9.5, height), layout="constrained")
        *panels, growth = figure.subplots(2, 2).flat
        for axes, measure in zip(panels, _MEASURES, strict=True):
            _intervals(axes, results, measure)
        for number, result in enumerate(results):
            episodes, memories = zip(*result.growth, strict=True)
            dashes = ("-", "--", ":")[number % 3]  # policies of one size would hide each other
            growth.plot(episodes, memories, dashes, color=f"C{number}")
        growth.set(title="Active memories", xlabel="Episodes replayed")
        growth.legend(growth.lines, [label(result) for result in results], frameon=False)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(title)
        key = "Filled: long-term memory alone. Hollow: all layers. Bars: 95% bootstrap intervals."
        figure.supxlabel("\n".join([key, *caveats]), fontsize=9)
    return figure


def draw_curves(results: dict[str, list[TaskScore]], title: str, caveats: list[str]) -> Figure:
    with rc_context(_STYLE):
        figure = _Figure(figsize=(9.5, 6), layout="constrained")
        for axes, (name, values) in zip(figure.subplots(2, 2).flat, _CURVES.items(), strict=True):
            for number, tasks in enumerate(results.values()):
                style = ("o-", "s--", "^:")[number % 3]  # equal curves would hide each other
                axes.plot(range(1, len(tasks) + 1), values(tasks), style, fillstyle="none")
            axes.set(title=name, xlabel="Task", ylim=(0, max(1.1 * axes.get_ylim()[1], 1)))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True))
            axes.spines[["top", "right"]].set_visible(False)
        figure.axes[0].legend(figure.axes[0].lines, list(results), frameon=False)
        figure.suptitle(title)
        figure.supxlabel("\n".join(caveats), fontsize=9)
    return figure


def check_destination(path: Path) -> None:
    """Raise ConfigError if a figure could not be saved at `path`."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ConfigError(f"Cannot tell the format of {path}. End it with .png, .svg or .pdf.")
    if not path.expanduser().parent.is_dir():
        raise ConfigError(f"Cannot save {path}: the folder {path.parent} does not exist.")


def save(figure: Figure, path: Path) -> None:
    check_destination(path)
    figure.savefig(path.expanduser(), dpi=150)


def _intervals(axes: Axes, results: list[Result], measure: str) -> None:
    """Draw one measure's estimate and interval for each policy."""
    for row, result in enumerate(results):
        colour = f"C{row}"
        for measures, y, fill in (
            (result.long_term, row - 0.16, colour),
            (result.all_layers, row + 0.16, "white"),
        ):
            if estimate := getattr(measures, measure):
                axes.plot([100 * estimate.low, 100 * estimate.high], [y, y], color=colour)
                axes.plot(100 * estimate.value, y, "o", color=colour, markerfacecolor=fill)
    if not axes.lines:
        axes.text(0.5, 0.5, "Not known for this stream", ha="center", transform=axes.transAxes)
    labels = [label(result) for result in results]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=_MEASURES[measure], xlabel="%", xlim=(-2, 102), ylim=(len(labels) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
