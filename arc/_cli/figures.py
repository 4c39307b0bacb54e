"""Figures and their sources, laid out for reading."""

from collections.abc import Iterator, Sequence

from arc._cli.layout import Line, table
from arc._cli.output import label
from arc._core.records import Figure

_SHOWN = 100
_MEANING = "Observed means that a figure came from a tool, not that the analysis was right."


def figure_lines(figures: Sequence[Figure]) -> Iterator[Line]:
    """The answer's come first and, in files, the unverified ones."""
    by_need = sorted(
        figures, key=lambda f: (bool(f.file), bool(f.file) and f.status != "unverified")
    )
    rows = [
        [f.text + f" in {f.file}" * bool(f.file), f.status, _source(f), label(f.excerpt, 200)]
        for f in by_need[:_SHOWN]
    ]
    yield from table(["FIGURE", "STATUS", "SOURCE", "EXCERPT"], rows)
    if len(figures) > _SHOWN:
        yield f"… and {len(figures) - _SHOWN:,} more, which --json lists"
    if figures:
        yield _MEANING


def _source(figure: Figure) -> str:
    place = figure.place or (figure.line and f"line {figure.line}") or ""
    parts = (figure.episode_id, f"{figure.tool} {figure.call_id}".strip(), figure.path, place)
    return ", ".join(filter(None, parts))
