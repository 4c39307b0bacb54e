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

    def take_place(self, prefix: object, in_batch: bool, patience: float) -> "Place":
        """The first with a prefix goes ahead, as the cache can be read once its reply has begun."""
        follows = prefix in self._warmed and (in_batch or self.count >= _WORTH_WARMING)
        warmed = self._warmed.setdefault(prefix, asyncio.Event())
        return Place(warmed, min(patience, _MAX_WAIT_SECONDS) if follows else 0)


@dataclass(frozen=True)
class Place:
    warmed: asyncio.Event  # set when the first reply to this prefix begins
    patience: float = 0  # seconds

    async def wait(self) -> None:
        if self.patience and not self.warmed.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.patience):
                    await self.warmed.wait()
            self.warmed.set()
