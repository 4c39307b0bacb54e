"""Streaming a sandbox's file to the host."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from arc._core.errors import ToolError
from arc._tools.cancellation import uninterrupted
from arc._tools.local.names import readable_size
from arc._tools.local.writing import Draft
from arc.sandbox._protocol import Sandbox

_BATCH = 1 << 20


async def download(
    sandbox: Sandbox, path: str, write: Callable[[bytes], object], limit: int
) -> None:
    """`write` runs in a worker thread, and never after this has returned."""
    batch: list[bytes] = []
    received = written = 0
    async with aclosing(sandbox.read(path)) as chunks:
        async for chunk in chunks:
            batch.append(chunk)
            received += len(chunk)
            if received > limit:
                raise ToolError(f"The file is larger than {readable_size(limit)}.")
            if received - written >= _BATCH:
                await uninterrupted(asyncio.to_thread(write, b"".join(batch)))
                batch, written = [], received
    await uninterrupted(asyncio.to_thread(write, b"".join(batch)))


@asynccontextmanager
async def drafted(sandbox: Sandbox, path: str, beside: Path, limit: int) -> AsyncIterator[Draft]:
    """The file, whole and ready to save. It is removed if the block does not save it."""
    draft = Draft(beside)
    try:
        await download(sandbox, path, draft.write, limit)
        yield draft
    finally:
        await uninterrupted(asyncio.to_thread(draft.discard))
