import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_arc_and_the_bare_sdk_both_do_all_the_work_that_is_timed(tmp_path):
    flags = "--rows fan-out --contestants arc-for-each sdk --rounds 1 --threads 3 --requests 3"
    flags += " --latency-ms 1 --set index=text --set sandbox=none"
    command = [sys.executable, ROOT / "benchmarks" / "speed", *flags.split(), "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    results = json.loads((tmp_path / "speed.json").read_text())
    (arc,), (sdk,) = (results["samples"]["fan-out"][name] for name in ("arc-for-each", "sdk"))
    for run in (arc, sdk):
        assert (run["requests"], run["tool_calls"], run["problems"]) == (3 * 3 + 2, 3 * 2, [])
    assert arc["consolidations"] >= 1
    assert arc["files"][".arc/arc.db"] > 0
    verdicts = {target["against"]: target["must_holds"] for target in results["targets"]}
    assert verdicts["Bare SDK"] is not None
    assert verdicts["Deep Agents"] is None
    assert (tmp_path / "speed.svg").exists()
