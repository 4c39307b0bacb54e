"""The orchestrator's tools for what is stored: `Inspect`, `Recall` and `Remember`."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from arc._core.errors import ToolError
from arc._core.models import as_plain_text
from arc._core.records import Episode, EpisodeTrace
from arc._runtime.messages import describe_episode
from arc._runtime.orchestrator_tools import ThreadTools
from arc._runtime.running import RunningTask
from arc._tools.context import ToolContext
from arc._tools.tool import Tool, tool

_NO_TRACE = "[No trace is kept for this episode.]"
_CODE = "[code, which a thread gets as a file if you pass it this episode]"
_FOOTER_ROOM = 250
_LEFT_OUT = ("<skill>\n", "<earlier_code>\n")  # of the first message


@dataclass
class MemoryTools:
    """Reads and adds to what is stored."""

    running: RunningTask
    threads: ThreadTools

    @property
    def tools(self) -> list[Tool]:
        return [self.inspect, self.recall, self.remember]

    @tool(name="Inspect", read_only=True)
    async def inspect(self, episode_id: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
        """Read an episode's full report and code, then its calls and results, newest first.

        Use it when a summary was cut or you doubt it. `offset` counts characters.
        """
        runtime = self.running.runtime
        [episode] = await self.threads.episodes([episode_id])
        trace = await runtime.repository.trace(episode_id)
        scripts = self.running.inputs.code.scripts
        code = scripts.body((await scripts.steps([episode_id])).get(episode_id, []))
        described = describe_episode(episode, runtime.workspace).partition("\n")[2]
        text = await asyncio.to_thread(
            lambda: runtime.masker.mask(_inspected(episode, described, code, trace))
        )
        if offset >= len(text):
            raise ToolError(f"The trace has {len(text)} characters; pass a smaller offset.")
        end = offset + runtime.settings.max_tool_output - _FOOTER_ROOM
        more = f"\n[{len(text) - end} earlier characters: pass offset={end}]" * (end < len(text))
        return f"Episode {episode.id}: {episode.status}\n{text[offset:end]}{more}"

    @tool(name="Recall", read_only=True)
    async def recall(self, context: ToolContext, query: str) -> str:
        """Search what earlier sessions found and were told. Use specific words: files, names."""
        notes = await self.running.inputs.recall(context.call_id, query)
        context.evidence.recalled += notes.ids
        return notes.text or "Nothing in memory matches."

    @tool(name="Remember", idempotent=True)
    async def remember(self, content: Annotated[str, Field(pattern=r"\S")]) -> str:
        """Keep one lasting definition, preference or fact of the user's. Every task gets it.

        Write a sentence that will make sense on its own months from now. What threads find is
        remembered without this.
        """
        task = self.running.task
        memory = await self.running.runtime.memory.keep(
            content, task_id=task.id, session_id=task.session_id
        )
        return f"Remembered as {memory.id}."


def _inspected(episode: Episode, described: str, code: str, trace: EpisodeTrace | None) -> str:
    """The report, the code, and then the trace, newest first."""
    parts = list(_backwards(trace)) if trace else [_NO_TRACE]
    report = episode.report or episode.summary
    if parts and report in parts[0]:
        opening = parts.pop(0)
    else:
        opening = f"[report] {report}" if trace or episode.report else described
    return "\n\n".join([opening, *([f"{_CODE}\n{code}"] if code else []), *parts])


def _backwards(trace: EpisodeTrace) -> Iterator[str]:
    for message in reversed(trace.messages):
        content = message["content"]
        if isinstance(content, str):
            yield f"[{message['role']}] {content}"
        else:
            kept = [block for block in content if not block.get("text", "").startswith(_LEFT_OUT)]
            yield from as_plain_text(message["role"], kept)
