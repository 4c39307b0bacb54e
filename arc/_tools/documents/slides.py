"""A PowerPoint deck's text, slide by slide."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from pptx import Presentation
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from arc._tools.documents.tables import row_line


def deck_lines(file: BinaryIO) -> Iterator[str]:
    slides = Presentation(file).slides
    total = len(slides)
    for number, slide in enumerate(slides, 1):
        hidden = " (hidden)" if slide.element.get("show") in ("0", "false") else ""
        yield f"--- Slide {number} of {total}{hidden} ---"
        yield from _shapes(slide.shapes)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text.strip():
            yield "Notes: " + notes.text.replace("\v", "\n")


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif isinstance(shape, Picture):
            yield "[Picture]"
        elif getattr(shape, "has_table", False):
            yield from (row_line(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        elif shape.has_text_frame and shape.text_frame.text.strip():
            yield shape.text_frame.text.replace("\v", "\n")


def _chart(chart: Any) -> Iterator[str]:
    title = chart.chart_title.text_frame.text if chart.has_title else ""
    yield f"[Chart] {title}".strip()
    try:
        for plot in chart.plots:
            yield row_line(["", *plot.categories])
            for series in plot.series:
                values = ("" if value is None else f"{value:.15g}" for value in series.values)
                yield row_line([series.name, *values])
    except (ValueError, NotImplementedError):
        yield "[The data of this type of chart cannot be shown.]"
