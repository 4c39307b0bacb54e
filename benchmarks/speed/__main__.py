"""Arc beside a bare SDK loop, Pydantic AI, Deep Agents and DocETL, with a scripted model.

Prints a Markdown table, and writes it with JSON and a chart to --out. The peers are installed with
uv on first use, outside the checkout. Exits with 1 if a run failed, but not for a missed target.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import platform
import pstats
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import peers
from bench import CONTESTANTS, Bench, RunError, serving
from report import Results, as_json, markdown, number
from rows import ROWS, Sizes, framework_of, title_of

_ROUNDS = 3
_ENOUGH_SECONDS = 20
_PROFILED_ROWS = ("loop", "fan-out", "wide", "size", "start-up", "extraction", "many-items")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    with contextlib.suppress(ValueError):
        return name, json.loads(value)
    return name, value


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="wide is judged by fan-out")
    add("--contestants", nargs="+", choices=[*CONTESTANTS], default=[*CONTESTANTS])
    add(
        "--rounds",
        type=positive,
        help=f"by default {_ROUNDS}, or fewer for an entrant that has used {_ENOUGH_SECONDS} s "
        "in a slow row",
    )
    for size in dataclasses.fields(Sizes):
        meaning = f"{size.metadata['help']} (default {size.default})"
        flag = f"--{size.name.replace('_', '-')}"
        add(flag, type=positive, default=size.default, metavar="N", help=meaning)
    add("--set", type=setting, action="append", default=[], help="an Arc setting, as NAME=VALUE")
    add("--out", type=Path, default=Path(tempfile.gettempdir(), "arc-speed"), help="%(default)s")
    add(
        "--profile",
        nargs="?",
        const="cprofile",
        choices=["cprofile", "py-spy"],
        help="profile Arc in one row: cprofile sees the event loop's thread in the timed part, and "
        "py-spy (on your PATH) the whole process",
    )
    flags = parser.parse_args()
    if flags.profile and (len(flags.rows) > 1 or flags.rows[0] not in _PROFILED_ROWS):
        parser.error(f"--profile needs --rows with one of: {', '.join(_PROFILED_ROWS)}")
    if flags.profile and not any(framework_of(e) == "arc" for e in chosen(flags, flags.rows[0])):
        parser.error("--profile needs Arc among the --contestants")
    if not any(chosen(flags, row) for row in flags.rows):
        parser.error("none of these contestants takes part in these rows")
    return flags


def chosen(flags: argparse.Namespace, row: str) -> list[str]:
    return [e for e in ROWS[row].entrants if {e, framework_of(e)} & set(flags.contestants)]


def describe(bench: Bench) -> dict[str, str]:
    pins = dict.fromkeys(pin for name in bench.pythons for pin in peers.requirements(name))
    return {
        "Machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start",
        "Python": platform.python_version(),
        "Packages": ", ".join(pins or peers.requirements("peers")[:1]),
        "Arc's sandbox": bench.probe("sandbox", folder=str(bench.scratch))["status"],
        "Arc's other settings": json.dumps(bench.settings) if bench.settings else "the defaults",
    }


def measure(bench: Bench, results: Results, name: str, entrants: list[str], rounds: int | None):
    """Interleaves the entrants, and changes who goes first in each round."""
    row, spent = ROWS[name], Counter()
    samples = {entrant: [] for entrant in entrants}
    for turn in range((rounds or _ROUNDS) if row.timed else 1):
        first = turn % len(entrants)
        for entrant in entrants[first:] + entrants[:first]:
            run = f"{name}, {title_of(entrant)}"
            has_had_enough = not rounds and row.slow and spent[entrant] > _ENOUGH_SECONDS
            if has_had_enough or run in results.failures:
                continue
            start = time.perf_counter()
            try:
                samples[entrant].append(row.measure(bench, entrant, results.sizes))
            except RunError as error:
                results.failures[run] = str(error)
                print(f"{run} failed:\n{error}", file=sys.stderr)
                continue
            spent[entrant] += time.perf_counter() - start
            key, heading = next(iter(row.figures.items()))
            print(f"{run}: {heading}: {number(samples[entrant][-1][key])}", file=sys.stderr)
    results.samples[name] = {entrant: taken for entrant, taken in samples.items() if taken}


def compare(bench: Bench, flags: argparse.Namespace, sizes: Sizes) -> int:
    entrants = {row: chosen(flags, row) for row in ROWS if row in flags.rows}
    needed = {CONTESTANTS[framework_of(e)].environment for each in entrants.values() for e in each}
    bench.pythons = {name: peers.peer_python(name) for name in sorted(needed - {None})}
    results = Results(sizes, describe(bench), {}, {})
    for row in filter(entrants.get, entrants):
        measure(bench, results, row, entrants[row], flags.rounds)
    print(markdown(results))
    (flags.out / "speed.md").write_text(markdown(results), "utf-8")
    (flags.out / "speed.json").write_text(as_json(results), "utf-8")
    # A child inherits its parent's peak RSS, so matplotlib is loaded last.
    from chart import draw

    charts = [flags.out / "speed.svg", flags.out / "speed.png"]
    for stale in charts:
        stale.unlink(missing_ok=True)
    draw(results, charts)
    print(f"Written to {flags.out}", file=sys.stderr)
    return 1 if results.failures else 0


def profile(bench: Bench, flags: argparse.Namespace, sizes: Sizes) -> int:
    row, by_cprofile = flags.rows[0], flags.profile == "cprofile"
    bench.profile = flags.out.resolve() / f"{row}-profile.{'prof' if by_cprofile else 'svg'}"
    ROWS[row].measure(bench, chosen(flags, row)[0], sizes)
    if by_cprofile:
        pstats.Stats(str(bench.profile)).sort_stats("tottime").print_stats(40)
    print(f"Written to {bench.profile}", file=sys.stderr)
    return 0


def main() -> int | str:
    flags = parse()
    sizes = Sizes(**{size.name: getattr(flags, size.name) for size in dataclasses.fields(Sizes)})
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
        with serving() as port, tempfile.TemporaryDirectory() as scratch:
            bench = Bench(port, Path(scratch), settings=dict(flags.set))
            return (profile if flags.profile else compare)(bench, flags, sizes)
    except (RunError, OSError) as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main())
