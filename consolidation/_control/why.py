"""Walking from a memory, through memos and episodes, to the tool output behind it."""

import asyncio
import textwrap
from collections.abc import Callable, Iterator

from pydantic import BaseModel
from pydantic_core import to_json

from arc._core.records import Episode, EpisodeTrace, HitKind, LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc._core.text import clip, one_line
from arc.consolidation._control.lookup import find_item
from arc.consolidation._excerpt import excerpt
from arc.consolidation._long_term import first_and_latest
from arc.consolidation._traces import tool_results
from arc.consolidation._wording import terms

SOURCES_SHOWN = 20
_OUTPUTS_SHOWN = 3
_OUTPUT_CHARS = 800


class ToolOutput(BaseModel):
    """The lines of one call's result that bear most on the item."""

    episode_id: str
    tool: str
    arguments: str
    output: str


class Provenance(BaseModel):
    """Where an item came from. `print` it to read the chain."""

    kind: HitKind
    id: str
    text: str
    memory: LongTermMemory | None = None
    memos: list[SessionMemo] = []
    episodes: list[Episode] = []
    more_sources: int = 0  # beyond those given
    tool_outputs: list[ToolOutput] = []
    without_trace: list[str] = []  # ids of the episodes whose trace expired or was never stored
    excerpt: str = ""  # kept with the memory, so it outlasts the traces
    supersedes: list[LongTermMemory] = []
    superseded_by: LongTermMemory | None = None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        if memory := self.memory:
            yield from _memory_lines(memory)
        if newer := self.superseded_by:
            yield f"Superseded by {newer.id}\n{_quoted(newer.content)}"
        for older in self.supersedes:
            yield f"Supersedes {older.id}\n{_quoted(older.content)}"
        for memo in self.memos:
            yield f"Memo {memo.id}: {memo.created_at:%Y-%m-%d}, task {memo.task_id or 'unknown'}"
            yield _quoted(self._relevant(memo.content))
        for episode in self.episodes:
            yield from self._episode_lines(episode)
        if self.more_sources:
            yield f"And {self.more_sources:,} more sources."
        if self.excerpt and (self.without_trace or not self.tool_outputs):
            yield f"Tool output, as kept with the memory\n{_quoted(self.excerpt)}"

    def _episode_lines(self, episode: Episode) -> Iterator[str]:
        action = f", {one_line(episode.action, 100)}" if episode.action else ""
        yield f"Episode {episode.id}: {episode.created_at:%Y-%m-%d}, {episode.status}{action}"
        yield _quoted(self._relevant(episode.summary))
        if episode.id in self.without_trace:
            yield "  Its trace has expired, or was never stored."
        for each in self.tool_outputs:
            if each.episode_id == episode.id:
                yield f"  {each.tool} {each.arguments}\n{_quoted(each.output, '    | ')}"

    def _relevant(self, text: str) -> str:
        return _cut(text, terms(self.text))


def _memory_lines(memory: LongTermMemory) -> Iterator[str]:
    until = f" to {memory.valid_to:%Y-%m-%d}" if memory.valid_to else ""
    dates = f"valid from {memory.valid_from:%Y-%m-%d}{until}"
    yield f"Memory {memory.id}: {memory.category}, support {memory.support}, {dates}"
    yield _quoted(memory.content)
    if memory.good_tasks or memory.bad_tasks:
        yield f"Shown to tasks marked right: {memory.good_tasks}; wrong: {memory.bad_tasks}"
    if not memory.active:
        yield f"No longer active: {one_line(memory.reason or 'no reason recorded', 300)}"
    if not (memory.source_memo_ids or memory.source_episode_ids):
        yield "Added directly."


async def why(repository: Repository, item_id: str, mask: Callable[[str], str]) -> Provenance:
    item, repository = await find_item(repository, item_id), repository.lenient
    if isinstance(item, Episode):
        found = Provenance(kind="episode", id=item.id, text=item.summary)
        episode_ids = [item.id, *filter(None, [item.reused_from])]
    elif isinstance(item, SessionMemo):
        found = Provenance(kind="memo", id=item.id, text=item.content, memos=[item])
        episode_ids = item.source_episode_ids
    else:
        found = await _of_memory(repository, item)
        through_memos = [i for memo in found.memos for i in memo.source_episode_ids]
        episode_ids = item.source_episode_ids or through_memos
    shown = first_and_latest(episode_ids, SOURCES_SHOWN)
    found.episodes = await repository.episodes_or_digests(shown)
    found.more_sources += max(len(episode_ids) - SOURCES_SHOWN, 0)
    batch_ids = {batch.id for batch in await repository.batches.get_many(shown)}
    for episode in (each for each in found.episodes if each.id not in batch_ids):
        if trace := await repository.trace(episode.id):
            found.tool_outputs += await asyncio.to_thread(_outputs, trace, terms(found.text), mask)
        else:
            found.without_trace.append(episode.id)
    return found


async def _of_memory(repository: Repository, memory: LongTermMemory) -> Provenance:
    history = await repository.memories.where("active", "False")
    memo_ids = first_and_latest(memory.source_memo_ids, SOURCES_SHOWN)
    return Provenance(
        kind="memory",
        id=memory.id,
        text=memory.content,
        memory=memory,
        memos=await repository.memos.get_many(memo_ids),
        more_sources=max(len(memory.source_memo_ids) - SOURCES_SHOWN, 0),
        excerpt=memory.excerpt,
        supersedes=[older for older in history if older.superseded_by == memory.id],
        superseded_by=await repository.memories.get(memory.superseded_by or ""),
    )


def _outputs(
    trace: EpisodeTrace, wanted: frozenset[str], mask: Callable[[str], str]
) -> list[ToolOutput]:
    outputs = [
        ToolOutput(
            episode_id=trace.episode_id,
            tool=call["name"],
            arguments=one_line(mask(to_json(call["input"]).decode()), 200),
            output=_cut(mask(text), wanted),
        )
        for call, text in reversed(tool_results(trace))
        if call
    ]
    outputs.sort(key=lambda each: -len(terms(f"{each.arguments} {each.output}") & wanted))
    return outputs[:_OUTPUTS_SHOWN]


def _cut(text: str, wanted: frozenset[str]) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    return clip("\n".join(excerpt(lines, wanted, _OUTPUT_CHARS)), _OUTPUT_CHARS)


def _quoted(text: str, margin: str = "  | ") -> str:
    """With a margin, so that no line of a stored text can pass for a source."""
    return textwrap.indent(text, margin, lambda _: True)
