"""The peers' environments: pinned in NAME.txt, kept between runs, and outside the checkout."""

import hashlib
import os
import sys
from importlib.metadata import version
from pathlib import Path

from bench import HERE, execute

# Every contestant gets the versions of these that Arc has.
_SHARED = ("anthropic[aiohttp]", "aiohttp", "pydantic")


def requirements(environment: str) -> list[str]:
    shared = [f"{name}=={version(name.partition('[')[0])}" for name in _SHARED]
    return [*shared, *(HERE / f"{environment}.txt").read_text("utf-8").split()]


def peer_python(environment: str) -> Path:
    """Its interpreter, after installing with uv if this is the first use of these pins."""
    pins = requirements(environment)
    key = hashlib.sha256(repr([sys.version, pins]).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "arc-benchmarks" / f"{environment}-{key}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing the peers in {folder}", file=sys.stderr)
        execute(["uv", "venv", "--no-project", "--clear", "--python", sys.executable, folder])
        execute(["uv", "pip", "install", "--python", python, "--compile-bytecode", *pins])
        ready.touch()
    return python
