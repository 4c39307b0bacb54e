"""Measure how well figures are traced. The model is scripted, so this measures Arc alone."""

import argparse
import asyncio
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from dabench import Question, load_questions, read_lines

from arc import Arc, RunResult
from arc.testing import Reply, Request, ScriptedServer, call

NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
YEAR = re.compile(r"20[012]\d")  # two of the answers, which are dates and so no figures
CALL_CHARS = 25_000  # under `max_tool_output`
SIZES = (200, 2_000, 20_000, 200_000, 10_000_000)
GUESSES = 100


async def play(folder: Path, steps: list[Reply], report: str) -> tuple[RunResult, float]:
    """One thread takes the steps. Returns also the seconds from its report to the task's end."""
    reported = 0.0

    def reply(request: Request) -> Reply:
        nonlocal reported
        if request.is_orchestrator:
            return Reply(report if request.step else call("Thread", action="Work it out"))
        reported = time.perf_counter()
        return steps[request.step] if request.step < len(steps) else Reply(report)

    with ScriptedServer(reply, context_window=10**8) as server:
        async with Arc(
            workspace=folder,
            store=str(folder / ".arc"),
            base_url=server.url,
            api_key="scripted",
            permissions="allow",
            sandbox="none",
            index="text",
            policy="rules",
            instructions=False,
            compact_at=10**9,
        ) as arc:
            result = await arc.run("Answer the question.")
            if result.status != "completed" or not result.episodes[0].success:
                sys.exit(f"A run failed: {result.error or result.episodes[0].error}")
            return result, time.perf_counter() - reported


def spellings(number: str) -> Iterator[str]:
    """As printed, with separators of each convention, and with one decimal fewer."""
    places = len(number.partition(".")[2])
    grouped = f"{float(number):,.{places}f}"
    yield from (number, grouped, grouped.translate({44: 46, 46: 44}))
    if places > 1:
        yield f"{float(number):,.{places - 1}f}"


def changed(number: str, rng: random.Random) -> Iterator[str]:
    """With each significant digit changed in turn, if there are four or more."""
    first = next((at for at, digit in enumerate(number) if digit in "123456789"), len(number))
    places = [at for at in range(first, len(number)) if number[at].isdigit()]
    for at in places if len(places) >= 4 else ():
        digit = rng.choice([d for d in "0123456789"[at == first :] if d != number[at]])
        yield number[:at] + digit + number[at + 1 :]


def statuses(result: RunResult, groups: list[list[str]]) -> Iterator[list[str]]:
    """For the report that `listed` makes. A number that was not taken for a figure has none."""
    by_line = {result.text.count("\n", 0, f.start): f.status for f in result.figures}
    lines = iter(range(sum(map(len, groups))))
    for group in groups:
        yield [by_line.get(next(lines), "") for _ in group]


def listed(groups: list[list[str]]) -> str:
    return "\n".join(f"The result is {figure}" for group in groups for figure in group)


async def question(item: Question, script: str, explores: bool, totals: Counter[str]) -> None:
    rng = random.Random(item.id)
    parts = [each for text in item.answers.values() for each in re.split(r",\s*", text)]
    numbers = [each for each in parts if NUMBER.fullmatch(each) and not YEAR.fullmatch(each)]
    right = list(dict.fromkeys(each for number in numbers for each in spellings(number)))
    wrong = [each for number in numbers for each in changed(number, rng)]
    look = f"import pandas as pd; d = pd.read_csv({item.table.name!r})\n"
    look += "print(d.head(20).to_string()); print(d.describe().to_string())"
    steps = [Reply(call("Read", path=item.table.name), call("Python", code=look))] * explores
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(item.table, Path(scratch, item.table.name))
        steps.append(Reply(call("Python", code=script)))
        result, _ = await play(Path(scratch), steps, listed([right, wrong]) or "None.")
    of_right, of_wrong = statuses(result, [right, wrong])
    totals.update(right=len(right), traced=of_right.count("observed"))
    totals.update(wrong=len(wrong), flagged=of_wrong.count("unverified"))
    for figure, status in zip(right + wrong, of_right + of_wrong, strict=True):
        if status != ("observed" if figure in right else "unverified"):
            print(f"  question {item.id}: {figure} is {status or 'left out'}")


def amount(rng: random.Random, digits: int) -> str:
    """A whole number of up to four digits, and from there on one with two decimals."""
    number = rng.randrange(10 ** (digits - 1), 10**digits)
    return str(number) if digits <= 4 else f"{number / 100:.2f}"


async def chance(size: int, show: Callable[[str], None]) -> None:
    """Invented figures against a table of random numbers with one to eight digits."""
    rng, lengths = random.Random(size), (2, 3, 4, 6, 8)
    rows = ["\t".join(amount(rng, rng.randint(1, 8)) for _ in range(5)) for _ in range(size // 30)]
    groups = [[amount(rng, digits) for _ in range(GUESSES)] for digits in lengths]
    cells = {cell for row in rows for cell in row.split()}
    with tempfile.TemporaryDirectory() as scratch:
        calls = []
        for at in range(0, len(rows), CALL_CHARS // 30):
            text = "\n".join(rows[at : at + CALL_CHARS // 30])
            await asyncio.to_thread(Path(scratch, f"t{at}.txt").write_text, text)
            calls.append(call("Bash", command=f"cat t{at}.txt"))
        result, _ = await play(Path(scratch), [Reply(*calls)], listed(groups))
        shares = [
            f"{sum(each in cells for each in group):>3} /{found.count('observed'):>3}"
            for group, found in zip(groups, statuses(result, groups), strict=True)
        ]
        show(f"{size:>12,}  " + "  ".join(shares))
        if size == SIZES[-1]:
            report = listed([group[:10] for group in groups])
            _, without = await play(Path(scratch), [Reply(*calls)], "Nothing.")
            _, seconds = await play(Path(scratch), [Reply(*calls)], report)
            show(f"From the report to the task's end, with 10 MB: {seconds:.2f} s for 50 figures,")
            show(f"and {without:.2f} s for none.")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folder = os.environ.get("ARC_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=Path(folder, "dabench"), metavar="FOLDER")
    parser.add_argument("--only", choices=["questions", "chance"])
    options = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if options.only != "chance":
        if not (options.data / "tasks.jsonl").is_file():
            parser.error(f"{options.data} has no tasks.jsonl. Give the data's folder with --data.")
        scripts = {
            line["id"]: line["script"] for line in read_lines(options.data / "solutions.jsonl")
        }
        for explores, name in enumerate(["The solution alone", "After a look at the table"]):
            totals = Counter[str]()
            for item in load_questions(options.data):
                await question(item, scripts[item.id], bool(explores), totals)
            print(
                f"{name}: {totals['traced']} of {totals['right']} correct figures traced, "
                f"{totals['flagged']} of {totals['wrong']} changed ones flagged"
            )
    if options.only != "questions":
        print(f"Of {GUESSES} invented figures, those in the output / those called observed")
        print("       bytes  2 digits  3 digits  4 digits  6 digits  8 digits")
        for size in SIZES:
            await chance(size, print)


if __name__ == "__main__":
    asyncio.run(main())
