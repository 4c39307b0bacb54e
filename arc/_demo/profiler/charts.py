"""Chooses the one chart that says most about a table."""

from collections import Counter

from .columns import Column
from .findings import Gap
from .markdown import counted, figure
from .svg import Chart

_BARS = 8


def choose_chart(name: str, columns: list[Column], gap: Gap | None) -> Chart | None:
    source = f"{counted(len(columns[0].cells), 'row')} in {name}"
    if gap:
        return Chart(f"Average {gap.measure} by {gap.label}", source, gap.means)
    for column in columns:
        if column.is_measure:
            return Chart(f"Rows by {column.name}", source, _histogram(column.ordered))
    filled = [column for column in columns if column.counts]
    for column in sorted(filled, key=lambda column: column.kind != "category"):
        commonest = column.counts.most_common(_BARS)
        return Chart(f"Commonest values of {column.name}", source, [*commonest])
    return None


def _histogram(ordered: list[float]) -> list[tuple[str, float]]:
    if len(counts := Counter(ordered)) <= _BARS:
        return [(figure(value), count) for value, count in counts.items()]
    least, step = ordered[0], (ordered[-1] - ordered[0]) / _BARS
    bins = Counter(min(int((value - least) / step), _BARS - 1) for value in ordered)
    edges = [figure(least + step * index) for index in range(_BARS + 1)]
    return [(f"{edges[index]} to {edges[index + 1]}", bins[index]) for index in range(_BARS)]
