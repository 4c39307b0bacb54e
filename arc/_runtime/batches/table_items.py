"""A table's rows as a map's items, after the rules, hooks and masking that a `Read` would meet."""

import asyncio
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from arc._agent.clock import Clock
from arc._agent.journal import Conversation
from arc._core.entries import Entry, EvidenceEntry
from arc._core.errors import ToolError
from arc._core.transcript import Transcript
from arc._runtime.batches.dispatch import Items
from arc._runtime.running import RunningTask
from arc._tools.local.read_tool import ReadTool
from arc._tools.rules import decide
from arc._tools.tool import ToolResponse


class _UnstoredConversation(Conversation):
    """For the hooks, which are asked before the task has stored anything."""

    def record(self, entry: Entry, *, sync: bool = False) -> None:
        if isinstance(entry, EvidenceEntry):  # so that a broken hook is reported only once
            self.transcript.apply(entry)


async def rows_of_table(path: Path, running: RunningTask, out: str | None) -> Items:
    """The user has named the table, so a rule that would ask for approval asks nobody."""
    from arc._tables.reading import read_rows

    runtime = running.runtime
    settings, name = runtime.settings, runtime.workspace.relative(path)
    read = ReadTool(runtime.workspace, settings, runtime.masker, runtime.overflow, {}).read
    conversation, clock = _UnstoredConversation(running.journal, "", Transcript()), Clock(None)
    context = running.context(conversation, clock)
    hooks = running.tool_executor(conversation, context, clock, [read]).hooks
    call = {"id": "rows", "name": "Read", "input": {"path": name}}
    if await decide(settings, read, read.validate({"path": name}), running.caller) == "deny":
        raise ToolError(f"A permission rule forbids reading {name}.")
    if await hooks.before_tool(call, read) != (call, None):
        raise ToolError(f"A before_tool hook does not let {name} be read as it is.")
    rows = await asyncio.to_thread(read_rows, path, name, settings.encodings, settings.max_items)
    items = []
    for place, row in rows:
        cells = runtime.masker.mask_json(row)
        if "after_tool" in runtime.hooks.named:
            shown = await hooks.after_tool(call, ToolResponse(to_json(cells).decode()))
            cells = runtime.masker.mask_json(_as_object(shown.text, f"{place} of {name}"))
        items.append(to_json(cells).decode())
    return Items(items, None, True, name, [place for place, _ in rows], out)


def _as_object(text: str, where: str) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(cells := from_json(text), dict):
            return cells
    raise ToolError(f"An after_tool hook turned {where} into something that is no JSON object.")
