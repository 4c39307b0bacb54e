"""Picks the few things about a table that are worth saying first."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

from .columns import Column
from .markdown import code, counted, figure, listed

# Pairs are chosen from a sample, so that the search is bounded. Figures then use every row.
_SEARCH_ROWS = 2_000
_SEARCH_COLUMNS = 20
_MIN_ROWS = 10
_MAX_GROUPS = 12
_MIN_GROUP = 3


@dataclass(frozen=True)
class Gap:
    label: str
    measure: str
    means: list[tuple[str, float]]  # by group, highest first

    def __str__(self) -> str:
        (highest, high), (lowest, low) = self.means[0], self.means[-1]
        return (
            f"{code(self.measure)} averages {figure(high)} where {code(self.label)} is "
            f"{code(highest)}, against {figure(low)} for {code(lowest)}."
        )


def find(columns: list[Column], gap: Gap | None) -> list[str]:
    rows, measures = range(len(columns[0].cells)), _measures(columns)
    return [
        *([str(gap)] if gap else []),
        *_furthest_outlier(columns, measures),
        *_closest_pair(measures[:_SEARCH_COLUMNS], _sample(rows), rows),
        *_gaps_and_repeats(columns),
    ]


def widest_gap(columns: list[Column]) -> Gap | None:
    """The category that explains the largest share of a measure's variance."""
    rows = range(len(columns[0].cells))
    labels = [c for c in columns if c.kind == "category" and 1 < c.distinct <= _MAX_GROUPS]
    pairs = list(product(labels[:_SEARCH_COLUMNS], _measures(columns)[:_SEARCH_COLUMNS]))
    scores = [_explained(_groups(*pair, _sample(rows))) for pair in pairs]
    if max(scores, default=0) < 0.1:
        return None
    label, measure = pairs[scores.index(max(scores))]
    groups = _groups(label, measure, rows)
    means = sorted((statistics.fmean(values), name) for name, values in groups.items())
    return Gap(label.name, measure.name, [(name, mean) for mean, name in reversed(means)])


def _measures(columns: list[Column]) -> list[Column]:
    return [c for c in columns if c.is_measure and len(c.ordered) >= _MIN_ROWS]


def _sample(rows: range) -> range:
    return rows[:: len(rows) // _SEARCH_ROWS + 1]


def _groups(label: Column, measure: Column, rows: range) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for row in rows:
        if label.cells[row] in label.counts and measure.cells[row] in measure.values:
            groups[label.cells[row]].append(measure.values[measure.cells[row]])
    return {name: values for name, values in groups.items() if len(values) >= _MIN_GROUP}


def _explained(groups: dict[str, list[float]]) -> float:
    def spread(values: list[float]) -> float:
        mean = statistics.fmean(values)
        return math.fsum((value - mean) ** 2 for value in values)

    if len(groups) < 2:
        return 0
    total = spread([value for values in groups.values() for value in values])
    return round(1 - sum(map(spread, groups.values())) / total, 9) if total else 0


def _closest_pair(measures: list[Column], sample: range, rows: range) -> Iterator[str]:
    """The strongest correlation, short of one column restating another."""
    pairs = [(abs(_correlation(a, b, sample)), a, b) for a, b in combinations(measures, 2)]
    strong = [pair for pair in pairs if 0.4 <= pair[0] < 0.95]
    if strong:
        _, a, b = max(strong, key=lambda pair: round(pair[0], 9))
        r = _correlation(a, b, rows)
        names = " and ".join(map(code, sorted([a.name, b.name], key=str.casefold)))
        how = "rise and fall together" if r > 0 else "move in opposite directions"
        yield f"{names} {how} (r = {r:.2f})."


def _correlation(a: Column, b: Column, rows: range) -> float:
    both = [row for row in rows if a.cells[row] in a.values and b.cells[row] in b.values]
    xs, ys = ([column.values[column.cells[row]] for row in both] for column in (a, b))
    try:
        return statistics.correlation(xs, ys) if len(both) >= _MIN_ROWS else 0
    except statistics.StatisticsError:  # one side is constant
        return 0


def _furthest_outlier(columns: list[Column], measures: list[Column]) -> Iterator[str]:
    """The value furthest outside its column's middle half, if by over three times its width."""
    candidates = []
    for column in measures:
        low, _, high = statistics.quantiles(column.ordered, method="inclusive")
        if high > low:
            least, most = column.ordered[0], column.ordered[-1]
            candidates.append(((most - high) / (high - low), "peaks at", most, column))
            candidates.append(((low - least) / (high - low), "drops to", least, column))
    if not (far := [candidate for candidate in candidates if candidate[0] > 3]):
        return
    _, verb, value, column = max(far, key=lambda candidate: candidate[0])
    row = next(row for row, cell in enumerate(column.cells) if column.values.get(cell) == value)
    yield (
        f"{code(column.name)} {verb} {figure(value)} ({_name_row(columns, row)}), "
        f"far from its median of {figure(column.median)}."
    )


def _name_row(columns: list[Column], row: int) -> str:
    words = [c for c in columns if not c.values and c.distinct > 1 and c.cells[row] in c.counts]
    days = [c for c in columns if (c.kind == "date" or c.is_year) and c.cells[row] in c.values]
    names = [code(c.cells[row]) for c in words[:1] if c.distinct > 2]
    names += [c.show(c.values[c.cells[row]]) for c in days[:1]]
    return ", ".join([f"row {row + 1:,}", *names])


def _gaps_and_repeats(columns: list[Column]) -> Iterator[str]:
    rows = len(columns[0].cells)
    if gappy := [column for column in columns if column.missing]:
        worst = max(gappy, key=lambda column: column.missing)
        others = f", the most of {len(gappy):,} columns with gaps" if len(gappy) > 1 else ""
        yield (
            f"{code(worst.name)} is missing in {worst.missing:,} of {counted(rows, 'row')} "
            f"({worst.missing / rows:.1%}){others}."
        )
    if repeats := rows - len(set(zip(*(column.cells for column in columns), strict=True))):
        yield f"The table has {counted(repeats, 'duplicate row')}."
    constant = [c.name for c in columns if rows > 1 and c.distinct == 1 and not c.missing]
    if constant:
        yield f"Every row has the same {listed(constant)}."
