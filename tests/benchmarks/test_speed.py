import importlib
import json
import os
import random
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


def test_arc_extracts_every_invoice_and_then_only_the_new_ones(load, tmp_path):
    bench, rows, report = load("bench"), load("rows"), load("report")
    sizes = rows.Sizes(invoices=5, added=2)
    with bench.serving() as port:
        running = bench.Bench(port, tmp_path, settings={"sandbox": "none"})
        sample = rows.ROWS["extraction"].measure(running, "arc-map-text", sizes)

    assert (sample["requests"], sample["rerun_requests"]) == (5, 2)
    assert sample["bytes"] == pytest.approx(sample["bytes_ratio"] * 5 * sizes.invoice_bytes)
    assert sample["bytes_ratio"] > 1
    results = report.Results(sizes, {}, {"extraction": {"arc-map-text": [sample]}}, {})
    targets = json.loads(report.as_json(results))["targets"]
    assert [t["must_holds"] for t in targets if t["unit"] == "requests"] == [True, True]
    assert {t["ratio"] for t in targets if t["against"] == "DocETL"} == {None}


@pytest.mark.parametrize("seed", range(3))
def test_the_server_answers_only_from_a_whole_invoice(load, tmp_path, seed):
    invoices, chance = load("invoices"), random.Random(seed)
    size, first = chance.randint(400, 9_000), chance.randrange(10_000)
    for path, values in invoices.write(tmp_path, range(first, first + 10), size).items():
        text = (tmp_path / path).read_text()
        assert len(text) == size
        assert invoices.read(json.dumps(text)) == values
        lost = chance.choice([line for line in text.splitlines() if "EUR" in line])
        with pytest.raises(ValueError):
            invoices.read(text.replace(lost, ""))


def test_a_wrong_missing_or_repeated_row_is_a_problem(load):
    problems = load("invoices").problems
    expected = {"a": {"total": 1}, "b": {"total": 2}}
    a, b = expected.items()
    assert problems([b, a], expected) == []
    assert problems([a], expected) == ["b has no row"]
    assert problems([a, a, b], expected) == ["a has a row too many"]
    assert problems([a, ("b", a[1])], expected) == ["b gave {'total': 1}, not {'total': 2}"]


@pytest.mark.skipif(not os.environ.get("ARC_TEST_SLOW"), reason="Set ARC_TEST_SLOW=1.")
def test_the_command_checks_workbooks_and_counts_the_requests_of_a_question(tmp_path):
    flags = "--rows many-items question --contestants arc --rounds 1 --items 2 --waves 2"
    flags += " --set index=text --set sandbox=none"
    command = [sys.executable, SPEED, *flags.split(), "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    samples = json.loads((tmp_path / "speed.json").read_text())["samples"]
    (many,) = samples["many-items"]["arc-map"]
    assert (many["few_requests"], many["requests"]) == (2, 4)
    assert [run["requests"] for (run,) in samples["question"].values()] == [3, 2]


def check_the_work(results):
    (arc,), (sdk,) = (results["samples"]["fan-out"][name] for name in ("arc-for-each", "sdk"))
    for run in (arc, sdk):
        assert (run["requests"], run["tool_calls"], run["problems"]) == (3 * 3 + 2, 3 * 2, [])
    assert arc["consolidations"] >= 1
    assert arc["files"][".arc/arc.db"] > 0
    verdicts = {target["against"]: target["must_holds"] for target in results["targets"]}
    assert verdicts["Bare SDK"] is not None
    assert verdicts["Deep Agents"] is None
