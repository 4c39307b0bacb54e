"""Print a CSV file's findings, and save its full profile as Markdown."""

import argparse
import sys
from pathlib import Path

from .markdown import code
from .profile import profile
from .table import UnreadableError


def main() -> int:
    parser = argparse.ArgumentParser(prog="profiler", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--save", type=Path, help="where the full profile goes (default: stdout)")
    arguments = parser.parse_args()
    try:
        result = profile(arguments.table)
    except UnreadableError as error:
        print(f"{code(arguments.table.name, 255)} could not be read: {error}")
        return 1
    if arguments.save:
        arguments.save.parent.mkdir(parents=True, exist_ok=True)
        arguments.save.write_text(result.section(), encoding="utf-8")
    print(result.summary() if arguments.save else result.section())
    return 0


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.exit(main())
