"""A table's row as one line of text."""

from collections.abc import Iterable


def row_line(cells: Iterable[str]) -> str:
    escaped = ("<br>".join(cell.strip().replace("|", "\\|").splitlines()) for cell in cells)
    return f"| {' | '.join(escaped)} |"
