"""Which tool groups a session has been offered. They have a log of their own, which only grows."""

import asyncio
import logging
from collections.abc import Sequence

from pydantic_core import to_json

from arc._core.store import Append
from arc._core.text import one_line, well_formed
from arc._loop.journal import Conversation, Journal
from arc._tools.context import ThreadContext
from arc._tools.groups import ToolGroup, signal_for
from arc._tools.secrets import Masker

Signals = dict[str, str]  # by the name of the group


class SessionGroups:
    def __init__(self, groups: Sequence[ToolGroup], journal: Journal, masker: Masker) -> None:
        self._groups = groups
        self._journal = journal
        self._masker = masker
        self._offered: Signals | None = None
        self._by_batch: dict[str | None, Signals] = {}
        self._locks: dict[str | None, asyncio.Lock] = {}

    async def for_thread(
        self, conversation: Conversation, thread: ThreadContext, batch_id: str | None
    ) -> Signals:
        """A thread that has begun keeps its groups. A batch looks once, for all its threads."""
        if not self._groups or conversation.transcript.messages:
            return dict(conversation.transcript.turn.setting.get("tool_groups", {}))
        if batch_id is None:
            return await self.choose(self._groups, conversation, thread)
        async with self._locks.setdefault(batch_id, asyncio.Lock()):
            if batch_id not in self._by_batch:
                self._by_batch[batch_id] = await self.choose(self._groups, conversation, thread)
        return self._by_batch[batch_id]

    async def choose(
        self, groups: Sequence[ToolGroup], conversation: Conversation, thread: ThreadContext
    ) -> Signals:
        """Those of `groups` that the session has had, or that show their signal now."""
        log = f"groups:{thread.session_id}"
        async with self._locks.setdefault(None, asyncio.Lock()):
            if self._offered is None:
                entries = await self._journal.repository.entries(log)
                self._offered = {entry["name"]: entry["signal"] for entry in reversed(entries)}
        offered = self._offered
        for group in groups:
            signal = group.name not in offered and await self._signal(group, conversation, thread)
            if signal and group.name not in offered:  # a sibling may have seen it meanwhile
                offered[group.name] = signal
                entry = {"type": "group", "name": group.name, "signal": signal}
                self._journal.stage(Append(log, to_json(entry)))
        return {group.name: offered[group.name] for group in groups if group.name in offered}

    async def _signal(
        self, group: ToolGroup, conversation: Conversation, thread: ThreadContext
    ) -> str | None:
        try:
            return self._masker.mask(await signal_for(group, thread) or "")
        except Exception as error:
            cause = one_line(self._masker.mask(well_formed(f"{error!r}")), 300)
            warning = f"The tool group {group.name} was not offered, as its signal failed: {cause}"
            logging.getLogger("arc").warning("%s", warning)
            conversation.record("evidence", evidence={"warnings": [warning]})
            return None
