"""Lines, sections and aligned tables, in which untrusted text stays text."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from arc._cli.output import visible

Line = Text | str


def print_lines(lines: Iterable[Line]) -> None:
    """Lines are never wrapped or cut, so ids and paths can be copied and searched for."""
    console = Console(soft_wrap=True)
    for line in lines:
        if isinstance(line, str):
            print(visible(line))
        else:
            with console.capture() as styled:
                console.print(line)
            sys.stdout.write(styled.get())
    sys.stdout.flush()


def section(title: str, lines: Iterable[Line]) -> Iterator[Line]:
    if body := list(lines):
        yield ""
        yield Text(title, "bold")
        yield from (f"  {x}" if isinstance(x, str) else Text.assemble("  ", x) for x in body)


def as_text(value: Line) -> Text:
    return Text(visible(value).replace("\n", "\\n")) if isinstance(value, str) else value


def table(
    headers: Sequence[str], rows: Sequence[Sequence[Line]], *, figures: bool = False
) -> Iterator[Line]:
    """Lay out rows in aligned columns. With `figures`, all but the first align right."""
    if not rows:
        return
    cells = [[Text(header, "dim") for header in headers], *([*map(as_text, row)] for row in rows)]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cell.align("right" if figures and position else "left", width)
        line = Text("  ").join(row)
        line.rstrip()
        yield line
