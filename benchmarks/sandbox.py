"""What the bubblewrap sandbox costs, through the bridge, beside the host's own Bash tool.

Run: python benchmarks/sandbox.py [--binds]
"""

import argparse
import asyncio
import hashlib
import os
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from arc._core.settings import load_settings
from arc._tools.context import ThreadContext, ToolContext
from arc._tools.local.provider import LocalTools
from arc._tools.local.workspace import Workspace, sha256_of
from arc._tools.overflow import Overflow
from arc._tools.secrets import Masker
from arc.sandbox import Bubblewrap, SandboxBackend
from arc.sandbox._bridge.provider import Bridge
from arc.sandbox._choice import SandboxChoice

FILES = 1_000
ARTIFACT_MB = 500

Bash = Callable[[str], Awaitable[float]]


@asynccontextmanager
async def bash_tool(root: Path, sandbox: SandboxBackend | str) -> AsyncIterator[Bash]:
    """One thread's Bash tool, as a function that returns the milliseconds a command took."""
    settings = load_settings({"workspace": root, "sandbox": sandbox})
    workspace, masker = Workspace(root, settings.output_dir, None), Masker([])
    local = LocalTools(workspace, settings, masker, Overflow())
    bridge = Bridge(SandboxChoice(settings), local, workspace, settings, masker)
    thread = ThreadContext("task", "session", "scope", root, episode_id="episode")
    [tool] = [tool for tool in await bridge.tools(thread) if tool.name == "Bash"]

    async def run(command: str) -> float:
        started = time.perf_counter()
        result = await tool.invoke({"command": command}, ToolContext(thread, "call"))
        if result.is_error:
            raise SystemExit(f"{command} failed: {result.text}")
        return (time.perf_counter() - started) * 1000

    try:
        await run("true")
        yield run
    finally:
        for cleanup in thread.cleanups:
            await cleanup()


async def compare(title: str, host: Bash, sandboxed: Bash, rounds: int) -> None:
    """Interleaved, so that both meet the same load."""
    pairs = [(await host("true"), await sandboxed("true")) for _ in range(rounds)]
    bare, inside = map(statistics.median, zip(*pairs, strict=True))
    print(f"{title}: host {bare:.0f} ms, sandbox {inside:.0f} ms, added {inside - bare:.0f} ms")


async def bring_home(root: Path, sandboxed: Bash) -> None:
    resident = int(await asyncio.to_thread(lambda: Path("/proc/self/statm").read_text().split()[1]))
    took = await sandboxed(f"head -c {ARTIFACT_MB}M /dev/zero > /outputs/large.bin")
    # The peak of the whole run, so this can only overstate.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    extra = (peak - resident * resource.getpagesize()) / 2**20
    expected = hashlib.sha256()
    for _ in range(ARTIFACT_MB):
        expected.update(bytes(1 << 20))
    if sha256_of(root / "outputs/large.bin") != expected.hexdigest():
        raise SystemExit("The artifact came home damaged.")
    print(f"A {ARTIFACT_MB} MB artifact: {took / 1000:.1f} s, {extra:.0f} MB of extra memory")


async def measure(root: Path, backend: Bubblewrap, rounds: int) -> None:
    async with bash_tool(root, "none") as host, bash_tool(root, backend) as sandboxed:
        await compare("A command", host, sandboxed, rounds)
        await sandboxed(f"for n in $(seq {FILES}); do echo $n > /outputs/$n.txt; done")
        if (found := len(os.listdir(root / "outputs"))) != FILES:  # noqa: PTH208
            raise SystemExit(f"Only {found} of {FILES} files came home.")
        await compare(f"A command and a sync of {FILES:,} unchanged files", host, sandboxed, rounds)
        await bring_home(root, sandboxed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binds", action="store_true", help="do without overlays")
    parser.add_argument("--rounds", type=int, default=30, help="commands behind each median")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, medians of {options.rounds}")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        backend = Bubblewrap(_overlay=not options.binds)
        asyncio.run(measure(Path(folder).resolve(), backend, options.rounds))


if __name__ == "__main__":
    main()
