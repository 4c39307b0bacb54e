"""What the threads of one reply share, so that their first requests have one cached prefix."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from arc._tools.local.workspace import Workspace

# Fewer threads save less by waiting for one another than the wait costs.
_WORTH_WARMING = 9
_MAX_WAIT_SECONDS = 10.0
_LISTING_CHARS = 2_000


@dataclass
class Siblings:
    workspace: Workspace
    count: int
    _listing: asyncio.Task[str] | None = None
    _warmed: dict[object, asyncio.Event] = field(default_factory=dict)

    async def listing(self) -> str:
        if self._listing is None:
            listing = asyncio.to_thread(self.workspace.listing, _LISTING_CHARS)
            self._listing = asyncio.create_task(listing)
        return await asyncio.shield(self._listing)

    async def take_place(self, prefix: object, in_batch: bool, patience: float) -> asyncio.Event:
        """The first with a prefix goes ahead, and sets the event once its reply has begun.

        Only then can the cache be read, so the others wait for that, unless it is slow to come.
        """
        warmed = self._warmed.get(prefix)
        if warmed is None:
            return self._warmed.setdefault(prefix, asyncio.Event())
        if not warmed.is_set() and (in_batch or self.count >= _WORTH_WARMING):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(patience, _MAX_WAIT_SECONDS)):
                    await warmed.wait()
            warmed.set()
        return warmed
