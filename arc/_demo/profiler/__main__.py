"""Print a CSV file's findings, and save its full profile as Markdown with a chart."""

import argparse
import sys
from pathlib import Path

from .markdown import code
from .profile import Profile, profile
from .svg import draw
from .table import UnreadableError


def main() -> int:
    parser = argparse.ArgumentParser(prog="profiler", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--save", type=Path, help="a folder for the full profile and the chart")
    arguments = parser.parse_args()
    try:
        result = profile(arguments.table)
    except UnreadableError as error:
        print(f"{code(arguments.table.name, 255)} could not be read: {error}")
        return 1
    if arguments.save:
        _save(result, arguments.save)
    print(result.summary() if arguments.save else result.section())
    return 0


def _save(result: Profile, folder: Path) -> None:
    """The profile links to its chart as a report in `folder` will need to."""
    chart = f"charts/{result.name}.svg" if result.chart else ""
    if result.chart:
        _write(folder / chart, draw(result.chart))
    _write(folder / "sections" / f"{result.name}.md", result.section(chart))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.exit(main())
