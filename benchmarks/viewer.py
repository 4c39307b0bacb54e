"""How long Chromium takes to show a task of many threads, served and as an --html file.

    uv run python benchmarks/viewer.py [--threads 1000] [--rounds 5]

The task is run for real, with a scripted model: each thread reads a file and reports. The time is
from opening the address until the timeline's first lanes have been painted.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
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


def seconds_to_open(browser, address: str, threads: int) -> float:
    with browser.new_page() as page:
        start = time.perf_counter()
        page.goto(address)
        page.get_by_text(f"{threads:,} completed").wait_for()
        page.locator(".lane.thread").first.wait_for()
        page.evaluate(PAINTED)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    chromium = os.environ.get("ARC_TEST_CHROMIUM") or shutil.which("chromium")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run_task(Path(folder), given.threads)
        view, file = (
            [sys.executable, "-m", "arc", "view", "--workspace", folder],
            Path(folder, "t.html"),
        )
        start = time.perf_counter()
        subprocess.run([*view, "--html", file], check=True, capture_output=True)
        print(f"--html: {file.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")
        browser = playwright.chromium.launch(executable_path=chromium)
        with subprocess.Popen(view, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                served = server.stdout.readline().decode().strip()
                for name, address in (("served", served), ("file", file.as_uri())):
                    times = [
                        seconds_to_open(browser, address, given.threads)
                        for _ in range(given.rounds)
                    ]
                    spread = f"{min(times):.2f} to {max(times):.2f}"
                    print(f"{name}: median {statistics.median(times):.2f} s ({spread})")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
