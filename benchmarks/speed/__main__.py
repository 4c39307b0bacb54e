"""Times Arc and a bare SDK loop against a scripted server."""

import argparse
import pstats
import tempfile
from pathlib import Path

from bench import Bench, serving
from workload import Plan

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", nargs="+", default=["loop", "fan-out"], choices=["loop", "fan-out"])
parser.add_argument("--contestants", nargs="+", default=["arc", "sdk"], choices=["arc", "sdk"])
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--threads", type=int, default=256)
parser.add_argument("--profile", action="store_true")
flags = parser.parse_args()
plans = {
    "loop": Plan(steps=flags.steps),
    "fan-out": Plan(flags.threads, 4, latency=0.2, at_once=flags.threads, handout="calls"),
}
with serving() as port, tempfile.TemporaryDirectory() as scratch:
    bench = Bench(port, Path(scratch))
    if flags.profile:
        bench.profile = Path(scratch, "arc.prof")
        bench.run("arc", plans[flags.rows[0]])
        pstats.Stats(str(bench.profile)).sort_stats("tottime").print_stats(40)
    else:
        for row in flags.rows * flags.rounds:
            for name in flags.contestants:
                print(row, name, bench.run(name, plans[row]), flush=True)
