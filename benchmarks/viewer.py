"""How long Chromium takes to show a task of many threads, and a map of many rows.

    uv run python benchmarks/viewer.py [--threads 1000] [--rows 10000] [--rounds 5]

Both are run for real, with a scripted model: each thread reads a file and reports, and each row
of a table gives four typed values. Each is opened served and as an --html file.
A step's time runs from the end of the last, or from opening the address, until its result has
been painted. A size of 0 leaves out that part.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

from arc import Arc
from arc.testing import ScriptedServer, call

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def run_task(folder: Path, threads: int) -> None:
    (folder / "page.txt").write_text("A line of a document.\n" * 90)
    items = [str(number) for number in range(threads)]
    script = {
        "Read them all": [call("Thread", action="Look at {item}", for_each=items), "Done."],
        "Look at": [call("Read", path="page.txt"), "It has 90 lines."],
    }
    with ScriptedServer(script, record=False) as server:
        limits = {"max_concurrency": 64, "max_threads": threads, "policy": "none", "index": "text"}
        arc = Arc(workspace=folder, api_key="none", base_url=server.url, **limits)
        result = arc.run_sync("Read them all")
    if sum(episode.success for episode in result.episodes) != threads:
        sys.exit(f"The task did not do its work: {result.error}")


def run_map(folder: Path, rows: int) -> None:
    def extract(request) -> str:
        found = re.search(r"Order (\w+) from (\w+ \d+) on ([\d-]+): EUR ([\d.]+)", request.text)
        return json.dumps(dict(zip(fields, [*found.groups()[:3], float(found[4])], strict=True)))

    fields = {"order": "string", "customer": "string", "day": "date", "total": "number"}
    notes = (
        f"Order A{n} from Shop {n % 97} on 2026-03-{n % 28 + 1:02}: EUR {n * 7919 % 100_003}.25"
        for n in range(rows)
    )
    (folder / "orders.csv").write_text("\n".join(["note", *notes]))
    with ScriptedServer(extract, record=False) as server:
        limits = {"max_concurrency": 64, "max_items": rows, "policy": "none", "index": "text"}

        async def run():
            async with Arc(workspace=folder, api_key="none", base_url=server.url, **limits) as arc:
                return await arc.map("Extract the order", rows="orders.csv", output_type=fields)

        result = asyncio.run(run())
    if sum(row.status == "completed" for row in result.rows) != rows:
        sys.exit(f"The map did not do its work: {result.error}")


def use_timeline(page, threads: int):
    page.get_by_text(f"{threads:,} completed").wait_for()
    page.locator(".lane.thread").first.wait_for()
    yield "timeline"


def use_grid(page, rows: int):
    page.get_by_role("gridcell", name="A0", exact=True).wait_for()
    yield "first rows"
    page.get_by_text("Not ended (0)").wait_for(state="attached")
    yield "the other rows"
    page.get_by_role("columnheader", name="customer").dispatch_event("click")
    yield "sort"
    page.get_by_role("grid").press("End")
    yield "jump to the end"
    page.get_by_label("Filter rows").fill(f"A{rows - 1} ")
    page.get_by_text(f"1 of {rows:,} rows").wait_for()
    yield "filter"
    page.get_by_role("gridcell").last.dispatch_event("click")
    page.locator("blockquote").wait_for()
    yield "open a cell"


def report_times(browser, name: str, address: str, use: Callable, size: int, rounds: int) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        with browser.new_page() as page:
            start = time.perf_counter()
            page.goto(address)
            for step in use(page, size):
                page.evaluate(PAINTED)
                times.setdefault(step, []).append(time.perf_counter() - start)
                start = time.perf_counter()
    for step, each in times.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"  {name}, {step}: median {statistics.median(each):.2f} s ({spread})")


def measure(folder: Path, use: Callable, size: int, rounds: int) -> None:
    view, file = [sys.executable, "-m", "arc", "view", "--workspace", folder], folder / "t.html"
    start = time.perf_counter()
    subprocess.run([*view, "--html", file], check=True, capture_output=True)
    print(f"  --html: {file.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")
    chromium = os.environ.get("ARC_TEST_CHROMIUM") or shutil.which("chromium")
    with (
        sync_playwright() as playwright,
        subprocess.Popen(view, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=chromium)
            served = server.stdout.readline().decode().strip()
            for name, address in (("served", served), ("file", file.as_uri())):
                report_times(browser, name, address, use, size, rounds)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1_000)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    parts = {"threads": (run_task, use_timeline), "rows": (run_map, use_grid)}
    for name, (run, use) in parts.items():
        if size := getattr(given, name):
            print(f"{size:,} {name}")
            with tempfile.TemporaryDirectory() as folder:
                run(Path(folder), size)
                measure(Path(folder), use, size, given.rounds)


if __name__ == "__main__":
    main()
