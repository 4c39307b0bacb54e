"""The workspace's listing, as a first message shows it."""

import asyncio
from typing import Any

from arc._runtime.runtime import Runtime


async def workspace_listing(runtime: Runtime, max_chars: int, caller: Any) -> str:
    """An overview of the files, shallowest first, in at most `max_chars` characters."""
    return await asyncio.to_thread(runtime.workspace.listing, max_chars)
