import asyncio
import os
import random
import select
import subprocess
import sys

import pytest

from arc._tools.local.process import run_process


def run(command, cwd, timeout=20, **options):
    return run_process(["bash", "-c", command], cwd=cwd, env=os.environ, timeout=timeout, **options)


@pytest.fixture
def heard(tmp_path):
    """Reads a named pipe that commands hold open. It ends when the last of them has died."""
    os.mkfifo(tmp_path / "alive")
    pipe = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([pipe], [], [], 20)[0], "a process is still running"
        return os.read(pipe, 100)

    yield lambda: asyncio.to_thread(read)
    os.close(pipe)


HOLD = "exec 3>alive; echo >&3; "


async def test_both_streams_arrive_in_order_whatever_their_bytes(tmp_path):
    outcome = await run(r"echo a; echo b >&2; printf 'c\377'; kill -TERM $$", tmp_path)
    assert (outcome.output, outcome.exit_code) == ("a\nb\nc\ufffd", 143)


async def test_a_command_has_no_terminal(tmp_path):
    check = f"exec {sys.executable} -c 'import os; print(os.getsid(0) == os.getpid())'"
    assert (await run(check, tmp_path)).output == "True\n"


async def test_output_past_the_limit_keeps_both_ends_and_its_true_size(tmp_path):
    whole = random.Random(1).randbytes(3_500_000).hex()
    (tmp_path / "whole").write_text(whole)
    for limit in (10, 1_000, 3_000_000, len(whole), 8_000_000):
        outcome = await run("cat whole", tmp_path, max_output=limit)
        notice = f"\n[{len(whole) - limit:,} of {len(whole):,} bytes not kept]\n"
        cut = whole[: limit // 2] + notice + whole[-limit // 2 :]
        assert outcome.output == (whole if limit >= len(whole) else cut)


async def test_endless_output_cannot_outrun_the_timeout(tmp_path):
    outcome = await run("yes", tmp_path, timeout=0.5, max_output=100)
    assert outcome.exit_code is None
    assert "not kept" in outcome.output and len(outcome.output) < 200


@pytest.mark.parametrize(
    "command",
    [
        "sleep 60 & sleep 60",
        "sleep 60 &",
        pytest.param(
            "timeout 60 sleep 60; true",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"),
        ),
    ],
)
async def test_nothing_outlives_a_command(tmp_path, heard, command):
    ends = command.endswith("&")
    outcome = await run(HOLD + command, tmp_path, timeout=20 if ends else 1)
    assert outcome.exit_code == (0 if ends else None)
    assert (await heard(), await heard()) == (b"\n", b"")


async def test_cancelling_kills_the_group(tmp_path, heard):
    running = asyncio.create_task(run(HOLD + "sleep 60 & sleep 60", tmp_path))
    assert await heard() == b"\n"
    running.cancel()
    assert await heard() == b""
    assert running.cancelled()


async def test_a_command_dies_when_its_caller_is_killed(tmp_path, heard):
    argv = ["bash", "-c", f"sleep 0.3; {HOLD}sleep 60 & sleep 60"]
    program = (
        "import asyncio, os; from arc._tools.local.process import run_process\n"
        f"asyncio.run(run_process({argv}, cwd={str(tmp_path)!r}, env=os.environ, timeout=60))"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as caller:
        assert await heard() == b"\n"
        caller.kill()
    assert await heard() == b""
