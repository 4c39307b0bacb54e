"""Draws a bar chart as SVG, with the standard library alone."""

import unicodedata
from dataclasses import dataclass
from html import escape

from .markdown import figure, one_line

_WIDTH, _MARGIN, _TOP, _ROW, _BAR = 720, 28, 88, 34, 22
_LETTER = 8.5  # a generous width for a letter of a label, in pixels
_INK, _FAINT, _BLUE, _PALE = "#1f2933", "#616e7c", "#2f6690", "#9dbfd9"


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    bars: list[tuple[str, float]]


def draw(chart: Chart) -> str:
    labels = [_fitted(label, 24) for label, _ in chart.bars]
    values = [value for _, value in chart.bars]
    labels_end = _MARGIN + _LETTER * max(map(_columns, labels))
    room = _WIDTH - _MARGIN - _LETTER * max(len(figure(value)) for value in values)
    least, most = min(0, *values), max(0, *values)
    scale = (room - labels_end - 20) / (most - least or 1)
    zero = labels_end + 12 - least * scale
    bottom = _TOP + _ROW * len(values)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + _MARGIN}" '
        f'viewBox="0 0 {_WIDTH} {bottom + _MARGIN}" role="img" font-size="14" fill="{_INK}" '
        'font-family="Helvetica, Arial, sans-serif">',
        f"<title>{escape(one_line(chart.title, 200))}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_MARGIN, 42, _fitted(chart.title, 54), 'font-size="19" font-weight="bold"'),
        _text(_MARGIN, 65, _fitted(chart.subtitle, 80), f'fill="{_FAINT}"'),
    ]
    for row, (label, value) in enumerate(zip(labels, values, strict=True)):
        middle = _TOP + _ROW * (row + 0.5)
        start, end = sorted([zero, zero + value * scale])
        colour = _BLUE if value == max(values) else _PALE
        parts += [
            _text(labels_end, middle + 5, label, 'text-anchor="end"'),
            f'<rect x="{start:.1f}" y="{middle - _BAR / 2:.1f}" width="{end - start:.1f}" '
            f'height="{_BAR}" fill="{colour}"/>',
            _text(end + 8, middle + 5, figure(value), f'fill="{_FAINT}"'),
        ]
    parts += [f'<path d="M{zero:.1f} {_TOP}V{bottom}" stroke="{_FAINT}"/>', "</svg>"]
    return "\n".join(parts) + "\n"


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


def _fitted(text: str, columns: int) -> str:
    lines = (one_line(text, limit) for limit in range(columns, 0, -1))
    return next(line for line in lines if _columns(line) <= columns)


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
