"""One extraction, in a process of its own. Reads a job as JSON, and prints its rows and figures."""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from worker import peak_mb, profiled


def measure(job: dict[str, Any]) -> dict[str, Any]:
    module = importlib.import_module(f"contestants.{job['module']}")
    url, start = f"http://127.0.0.1:{job['port']}", time.perf_counter()
    with profiled(job["profile"]):
        rows, answered = module.extract(url, Path(job["folder"]), job["out"], job["settings"])
    times = {"wall": answered - start, "close": time.perf_counter() - answered}
    return {"rows": rows, "peak_mb": peak_mb(), **times}


if __name__ == "__main__":
    print(f"\n{json.dumps(measure(json.loads(sys.argv[1])))}")
