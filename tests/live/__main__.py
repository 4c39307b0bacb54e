"""Checks Arc against the hosted Anthropic, OpenAI and E2B services. This is billed.

uv run python -m tests.live [CHECK...] [--budget USD]
"""

import argparse
import asyncio
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

from arc import ArcError

from .checks import ANTHROPIC, CHECKS, E2B, OPENAI, Failed, Trial

ADDRESSES = {ANTHROPIC: "ANTHROPIC_BASE_URL", OPENAI: "OPENAI_BASE_URL", E2B: "E2B_API_URL"}


def main(arguments=None):
    options = parse(arguments)
    for name in [name for name in os.environ if name.startswith("ARC_")]:
        del os.environ[name]  # or the checks could write to the user's own store
    chosen = [name for name in CHECKS if name in options.checks or not options.checks]
    possible = [name for name in chosen if has_key(name)]
    for key, address in ADDRESSES.items():
        needing = [name for name in chosen if CHECKS[name][0] == key]
        if needing and needing[0] not in possible:
            print(f"{key} is not set, so these do not run: {', '.join(needing)}.")
        elif needing and os.environ.get(address):
            print(f"{address} is set, so that server is checked in place of the hosted one.")
    if not possible:
        print("Nothing was checked.")
        return 2
    folder = Path(tempfile.mkdtemp(prefix="arc-live-"))
    failures, usd = asyncio.run(run_all(possible, folder, options.budget))
    counts = f"{len(possible) - failures} passed, {failures} failed, {len(chosen) - len(possible)}"
    print(f"{counts} not run. Models cost ${usd:.2f} of ${options.budget:.2f}.")
    if failures:
        print(f"To see what happened: arc view --workspace {folder}/CHECK")
        return 1
    shutil.rmtree(folder)
    return 0


def parse(arguments):
    parser = argparse.ArgumentParser("python -m tests.live", description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}")
    parser.add_argument("--budget", type=float, default=2.0, metavar="USD", help="in all (2)")
    options = parser.parse_args(arguments)
    if unknown := set(options.checks) - CHECKS.keys():
        parser.error(f"There is no check {unknown.pop()!r}. They are: {', '.join(CHECKS)}.")
    if not 0 < options.budget < math.inf:
        parser.error("--budget must be a number of dollars above 0.")
    return options


def has_key(name):
    return bool(os.environ.get(CHECKS[name][0], "").strip())


async def run_all(names, folder, budget_usd):
    failures, spent_usd = 0, 0.0
    for name in names:
        trial = Trial(folder / name, budget_usd - spent_usd)
        trial.folder.mkdir()
        try:
            verdict, detail = "ok", await CHECKS[name][1](trial)
        except (Failed, ArcError) as error:
            verdict, detail = "FAILED", str(error)
            failures += 1
        spent_usd += trial.spent_usd
        shown = "".join(letter if letter.isprintable() else " " for letter in detail)
        print(f"{verdict:<7}{name:<8} ${trial.spent_usd:.3f}  {shown}", flush=True)
    return failures, spent_usd


if __name__ == "__main__":
    sys.exit(main())
