"""The calls that Arc makes for a thread, before its first message.

They go through the tool executor, so rules, hooks and masking apply as if the model had asked.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from arc._agent.tool_executor import Arguments, Permissions, ToolExecutor
from arc._core.entries import CallEntry, ToolResultEntry
from arc._core.errors import ToolError
from arc._core.text import derived_id
from arc._tools.context import Concern, ToolContext
from arc._tools.local.workspace import Workspace
from arc._tools.tool import Tool

_TABLE_SUFFIX = re.compile(r"\.(?:csv|tsv|xlsx|xlsm|xlsb|xls|ods|parquet)\b", re.IGNORECASE)
_NAME_START = re.compile(r"""(?:^|(?<=[\s"'`(\[<:,;=*“„«]))\S""")
_NAME_CHARS = 200
_NAMES_TRIED = 20
_PREVIEWS = 3
_PREVIEW_LINES = 8  # a workbook's first few describe its sheets


def is_table(path: str) -> bool:
    return any(match.end() == len(path) for match in _TABLE_SUFFIX.finditer(path))


async def show_files(executor: ToolExecutor, paths: Sequence[str]) -> None:
    for path in paths:
        await call_for_thread(executor, "file", "Read", {"path": path})


async def run_code(executor: ToolExecutor, cells: Sequence[str]) -> None:
    """Run them in order, until one fails."""
    for code in cells:
        if (await call_for_thread(executor, "code", "Python", {"code": code})).is_error:
            return


async def preview_tables(
    executor: ToolExecutor, workspace: Workspace, action: str, shown: Sequence[str]
) -> None:
    """Read the first rows of the tables that the action names, unless that needs approval."""
    if not _TABLE_SUFFIX.search(action):
        return
    unasking = replace(executor, permissions=_WithoutAsking(executor.permissions))
    for path in await asyncio.to_thread(_tables_named, workspace, action, shown):
        await call_for_thread(unasking, "preview", "Read", {"path": path, "limit": _PREVIEW_LINES})


async def call_for_thread(
    executor: ToolExecutor,
    purpose: Literal["file", "preview", "check", "code"],
    name: str,
    arguments: Arguments,
) -> ToolResultEntry:
    """Make one call, unless an earlier attempt has."""
    conversation = executor.conversation
    transcript = conversation.transcript
    call_id = derived_id("call", transcript.turn.id, purpose, name, repr(arguments))
    if made := [result for _, result in transcript.turn.prepared if result.id == call_id]:
        return made[0]
    if all(call["id"] != call_id for call in transcript.open_calls):
        conversation.record(CallEntry(id=call_id, name=name, input=arguments, purpose=purpose))
    return await executor.execute(next(c for c in transcript.open_calls if c["id"] == call_id))


def _tables_named(workspace: Workspace, action: str, shown: Sequence[str]) -> list[str]:
    """For each mention, the longest text that names a file, since a name may hold spaces."""
    found: dict[str, None] = {}
    for suffix in list(_TABLE_SUFFIX.finditer(action))[:_NAMES_TRIED]:
        line = action[max(suffix.end() - _NAME_CHARS, 0) : suffix.end()].rpartition("\n")[2]
        for start in _NAME_START.finditer(line):
            with suppress(ToolError, OSError):
                if (real := workspace.resolve(line[start.start() :])).is_file():
                    found[workspace.shown(real)] = None
                    break
    return [path for path in found if path not in shown][:_PREVIEWS]


@dataclass
class _WithoutAsking:
    """Permits only what the rules allow outright. Nobody is troubled for a mere preview."""

    rules: Permissions

    async def permit(self, tool: Tool, arguments: Arguments, context: ToolContext) -> None:
        if await self.apply_rules(tool, arguments, context) != "allow":
            raise ToolError("No preview: it needs approval.")

    async def apply_rules(self, tool: Tool, arguments: Arguments, context: ToolContext) -> object:
        return await self.rules.apply_rules(tool, arguments, context)

    async def permit_concerns(
        self, tool: Tool, arguments: Arguments, context: ToolContext, concerns: Sequence[Concern]
    ) -> None:
        raise ToolError("No preview: it needs approval.")
