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

from workload import Plan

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
    handout: str
    is_peer: bool = False


CONTESTANTS = {
    "arc": Contestant("Arc", "with_arc", "Thread"),
    "arc-for-each": Contestant("Arc, for_each", "with_arc", "for_each"),
    "sdk": Contestant("Bare SDK", "with_sdk", "delegate"),
    "pydantic-ai": Contestant("Pydantic AI", "with_pydantic_ai", "delegate", is_peer=True),
    "deep-agents": Contestant("Deep Agents", "with_deep_agents", "task", is_peer=True),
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
    peer_python: Path | None = None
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
        command = [self.peer_python if contestant.is_peer else sys.executable, HERE / "worker.py"]
        by_cprofile = self.profile and self.profile.suffix == ".prof"
        if self.profile and not by_cprofile:
            command = ["py-spy", "record", "--threads", "-o", self.profile, "--", *command]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            if seed:
                shutil.copytree(seed, folder, dirs_exist_ok=True)
            job = {
                "module": contestant.module,
                "plan": vars(plan),
                "port": self.port,
                "folder": folder,
                "warm_up": warm_up,
                "settings": self.settings,
                "profile": str(self.profile) if by_cprofile else None,
            }
            started = time.time()
            lines = execute([*command, json.dumps(job)]).splitlines()
        figures = [line for line in lines if line.startswith("{")]
        if not figures:
            raise RunError("The run gave no figures.")
        sample = json.loads(figures[-1])
        sample["to_first_request"] = sample.pop("first_request_at") - started
        return sample
