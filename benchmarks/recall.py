"""Measure the evidence that a task is shown, beside BM25, on each stream in a data folder.

Memory is consolidated by the rules. No language model is called.
"""

import argparse
import os
from pathlib import Path

from arc import ArcError, lab

DATA = Path(os.environ.get("ARC_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
COLUMNS = ("Questions", "Arc", "BM25", "Arc - BM25", "Stale", "BM25 stale", "Budget")


def row(report: lab.Report) -> list[str]:
    bm25, arc = (result.all_layers for result in report.results)
    shares = (arc.recall, bm25.recall, arc.gain, arc.stale, bm25.stale, arc.budget_used)
    cells = [f"{100 * share.value:.1f}" if share else "-" for share in shares]
    if arc.gain:
        cells[2] += f" ({100 * arc.gain.low:z.0f} to {100 * arc.gain.high:z.0f})"
    return [report.stream, str(report.questions), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the files whose names contain one of these")
    parser.add_argument("--folder", type=Path, default=DATA / "memory")
    parser.add_argument("--policy", default="rules")
    parser.add_argument("--index", default="text", help="as the index setting")
    parser.add_argument("--embedder", help="as the embedder setting")
    parser.add_argument("--missed", action="store_true", help="print the notes that fell short")
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.json"))
    paths = [path for path in paths if any(name in path.name for name in options.names or [""])]
    if not paths:
        parser.error(f"There is no such stream in {options.folder}. Set ARC_TEST_DATA.")
    print("| Shown to a task, % |", " | ".join(COLUMNS), "|")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for path in paths:
        report = lab.compare_sync(
            lab.from_file(path),
            ["bm25", options.policy],
            long_term=False,
            index=options.index,
            embedder=options.embedder,
        )
        print("|", " | ".join(row(report)), "|", flush=True)
        for asked in report.results[1].asked if options.missed else ():
            if asked.recall < 1 or asked.stale:
                print(f"\n{asked}\n")


if __name__ == "__main__":
    try:
        main()
    except ArcError as error:
        raise SystemExit(str(error)) from None
