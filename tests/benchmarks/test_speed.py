import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SPEED = Path(__file__).parents[2] / "benchmarks" / "speed"


@pytest.fixture
def load(monkeypatch):
    """The benchmark's modules have plain names, so they leave with the test."""
    monkeypatch.syspath_prepend(SPEED)
    yield importlib.import_module
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(SPEED)):
            del sys.modules[name]


async def test_arc_and_the_bare_sdk_both_do_all_the_work_that_is_timed(load, tmp_path):
    bench, report = load("bench"), load("report")
    sizes, samples = load("rows").Sizes(threads=3, requests=3, latency_ms=1), {}
    with bench.serving() as port:
        for name in ("arc-for-each", "sdk"):
            contestant = bench.CONTESTANTS[name]
            job = {"module": contestant.module, "port": port, "folder": tmp_path}
            job["settings"] = {"policy": "auto"}
            job["plan"] = vars(sizes.fan_out()) | {"handout": contestant.handout}
            samples[name] = [
                await load("worker").measure(job | {"warm_up": False, "profile": None})
            ]

    results = report.Results(sizes, {}, {"fan-out": samples}, {})
    check_the_work(json.loads(report.as_json(results)))
    assert "Bare SDK" in report.markdown(results)


@pytest.mark.skipif(not os.environ.get("ARC_TEST_SLOW"), reason="Set ARC_TEST_SLOW=1.")
def test_the_command_runs_each_in_a_process_and_draws_a_chart(tmp_path):
    flags = "--rows fan-out --contestants arc-for-each sdk --rounds 1 --threads 3 --requests 3"
    flags += " --latency-ms 1 --set index=text --set sandbox=none"
    command = [sys.executable, SPEED, *flags.split(), "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    check_the_work(json.loads((tmp_path / "speed.json").read_text()))
    assert (tmp_path / "speed.svg").exists()


def check_the_work(results):
    (arc,), (sdk,) = (results["samples"]["fan-out"][name] for name in ("arc-for-each", "sdk"))
    for run in (arc, sdk):
        assert (run["requests"], run["tool_calls"], run["problems"]) == (3 * 3 + 2, 3 * 2, [])
    assert arc["consolidations"] >= 1
    assert arc["files"][".arc/arc.db"] > 0
    verdicts = {target["against"]: target["must_holds"] for target in results["targets"]}
    assert verdicts["Bare SDK"] is not None
    assert verdicts["Deep Agents"] is None
