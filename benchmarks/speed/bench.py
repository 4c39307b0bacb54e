"""Runs contestants in processes of their own, against one server in another."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import invoices
from worker import cpu_seconds
from workload import Plan, control

HERE = Path(__file__).parent
Sample = dict[str, Any]

_TIMEOUT_SECONDS = 900
_SETTING_PREFIXES = ("ARC_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_")


class RunError(Exception):
    """A process failed, or did not do the work."""


@dataclass(frozen=True)
class Contestant:
    title: str
    module: str
    handout: str | None = None
    environment: str | None = None  # a peer's, named for its file of pins
    settings: dict[str, Any] = field(default_factory=dict)


CONTESTANTS = {
    "arc": Contestant("Arc", "with_arc", "Thread"),
    "arc-for-each": Contestant("Arc, for_each", "with_arc", "for_each"),
    "sdk": Contestant("Bare SDK", "with_sdk", "delegate"),
    "pydantic-ai": Contestant("Pydantic AI", "with_pydantic_ai", "delegate", "peers"),
    "deep-agents": Contestant("Deep Agents", "with_deep_agents", "task", "peers"),
    "arc-map": Contestant("Arc, map", "with_arc_map"),
    "arc-map-text": Contestant("Arc, map, text index", "with_arc_map", settings={"index": "text"}),
    "docetl": Contestant("DocETL", "with_docetl", environment="docetl"),
}


@contextlib.contextmanager
def serving() -> Iterator[int]:
    """The server's port. Leaving closes its input, which ends it."""
    command = [sys.executable, HERE / "server.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield int(server.stdout.readline())


def execute(command: Sequence[str | Path]) -> str:
    """A command's output, with none of the caller's keys, settings or tracing."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(_SETTING_PREFIXES)}
    env["no_proxy"] = env["NO_PROXY"] = f"127.0.0.1,{env.get('no_proxy', env.get('NO_PROXY', ''))}"
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"It did not end in {_TIMEOUT_SECONDS} s.") from None
    except OSError as error:
        raise RunError(f"Cannot start {command[0]}: {error.strerror}.") from None
    if done.returncode:
        raise RunError(done.stderr.strip()[-3_000:] or f"Exit status {done.returncode}.")
    return done.stdout


@dataclass
class Bench:
    port: int
    scratch: Path
    pythons: dict[str, Path] = field(default_factory=dict)  # by environment
    settings: dict[str, Any] = field(default_factory=dict)
    profile: Path | None = None  # A .prof is written by cProfile, and an .svg by py-spy.

    def probe(self, name: str, **arguments: object) -> Sample:
        """What a function in probes.py returns."""
        given = json.dumps({"settings": self.settings, **arguments})
        return json.loads(execute([sys.executable, HERE / "probes.py", name, given]))

    def run(
        self, name: str, plan: Plan, *, warm_up: bool = True, seed: Path | None = None
    ) -> Sample:
        """One verified run. `seed` is a folder that the contestant's own starts as a copy of."""
        contestant = CONTESTANTS[name]
        # Arc's tools are always in a thread, so it pays for a parent's two requests in every row.
        if plan.handout or contestant.module == "with_arc":
            plan = replace(plan, handout=contestant.handout)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            if seed:
                shutil.copytree(seed, folder, dirs_exist_ok=True)
            started = time.time()
            sample = self._work(name, "worker.py", plan=vars(plan), folder=folder, warm_up=warm_up)
        sample["to_first_request"] = sample.pop("first_request_at") - started
        return sample

    def extract(
        self, name: str, folder: Path, expected: dict[str, invoices.Values], out: str
    ) -> Sample:
        """One verified extraction of the folder's invoices. Its CPU is the whole process's."""
        control(self.port, Plan(extraction=True))
        (folder / out).unlink(missing_ok=True)
        cpu = cpu_seconds()
        sample = self._work(name, "map_worker.py", folder=str(folder), out=out)
        cpu, served = cpu_seconds() - cpu, control(self.port)
        problems = served["problems"] + invoices.problems(sample.pop("rows"), expected)
        saved = invoices.saved_rows(folder / out)
        problems += [f"in {out}, {p}" for p in invoices.problems(saved, expected)]
        if problems:
            raise RunError(f"The work was not done: {'; '.join(problems[:3])}.")
        requests = served["requests"] + served["consolidations"]
        return sample | served | {"cpu": cpu, "all_requests": requests}

    def _work(self, name: str, script: str, **job: object) -> Sample:
        contestant = CONTESTANTS[name]
        python = self.pythons[contestant.environment] if contestant.environment else sys.executable
        command = [python, HERE / script]
        by_cprofile = self.profile and self.profile.suffix == ".prof"
        if self.profile and not by_cprofile:
            command = ["py-spy", "record", "--threads", "-o", self.profile, "--", *command]
        job |= {
            "module": contestant.module,
            "port": self.port,
            "settings": self.settings | contestant.settings,
            "profile": str(self.profile) if by_cprofile else None,
        }
        lines = execute([*command, json.dumps(job)]).splitlines()
        figures = [line for line in lines if line.startswith("{")]
        if not figures:
            raise RunError("The run gave no figures.")
        return json.loads(figures[-1])
