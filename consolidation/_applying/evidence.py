"""Keeping with a memory the tool output and the file versions that it rests on."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Sequence

from arc._core.records import Episode, EpisodeTrace, LongTermMemory
from arc._core.repository import Repository
from arc._core.text import one_line
from arc.consolidation._applying.ledger import MemoryTransaction
from arc.consolidation._control.forgotten import without_forgotten
from arc.consolidation._traces import tool_results
from arc.consolidation._wording import base_name, base_names_in, figures, file_names, terms

_LINES = 3
_LINE_CHARS = 200
_RESULTS_SEARCHED = 20
_LINES_SEARCHED = 200  # at each end of a result
_UNNAMED_FILES = 3
_LINE_NUMBER = re.compile(r"^\s*\d+\t")


async def attach_evidence(
    repository: Repository,
    transaction: MemoryTransaction,
    episodes: Sequence[Episode],
    mask: Callable[[str], str],
) -> None:
    cited: dict[str, list[str]] = {}
    for memory in transaction.changed():
        for episode_id in memory.source_episode_ids:
            cited.setdefault(episode_id, []).append(memory.id)
    for episode in episodes:
        memories = [transaction.memories[memory_id] for memory_id in cited.get(episode.id, [])]
        bare = [memory for memory in memories if not memory.excerpt]
        if bare and (trace := await repository.trace(episode.id)):
            excerpts = await asyncio.to_thread(_excerpts, trace, bare, mask)
            allowed = await without_forgotten(repository, excerpts)
            for memory, excerpt in zip(bare, excerpts, strict=True):
                transaction.update(memory, excerpt=excerpt if excerpt in allowed else "")
        for memory in memories:
            if episode.created_at >= memory.updated_at and (hashes := _hashes(memory, episode)):
                transaction.update(transaction.memories[memory.id], file_hashes=hashes)


def _hashes(memory: LongTermMemory, episode: Episode) -> dict[str, str]:
    """The files that it names or, for a fact that names none, the few that were read."""
    names = base_names_in(memory.content)
    paths = [path for path in episode.file_hashes if base_name(path) in names]
    if not names and memory.category == "fact" and len(episode.files_read) <= _UNNAMED_FILES:
        paths = episode.files_read
    return {path: digest for path in paths if (digest := episode.file_hashes.get(path))}


def _excerpts(
    trace: EpisodeTrace, memories: Sequence[LongTermMemory], mask: Callable[[str], str]
) -> list[str]:
    latest = tool_results(trace)[-_RESULTS_SEARCHED:]
    results = [(str(call.get("input", "")), _lines(mask(text))) for call, text in latest]
    lines = {line: terms(line) for _, result in results for line in result}
    spread = Counter(term for words in lines.values() for term in words)

    def excerpt(content: str) -> str:
        statement, files = content.partition(" (about: ")[0], file_names(content)
        wanted, amounts = terms(statement) - terms(" ".join(files)), figures(statement)
        scores = {
            line: sum((3 if term in amounts else 1) / spread[term] for term in shared)
            for line, words in lines.items()
            if len(shared := words & wanted) >= min(2, len(wanted) or 1) or shared & amounts
        }
        best = sorted(scores, key=lambda line: -scores[line])[:_LINES]
        if best:
            return "\n".join(line for line in scores if line in best)
        # A remark on a file's form, such as its separator, shares no word with what shows it.
        on_the_file = [result for call, result in results if any(f in call for f in files)]
        return "\n".join(on_the_file[-1][:_LINES]) if on_the_file else ""

    return [excerpt(memory.content) for memory in memories]


def _lines(text: str) -> list[str]:
    lines = text.splitlines()
    if len(lines) > 2 * _LINES_SEARCHED:
        lines = lines[:_LINES_SEARCHED] + lines[-_LINES_SEARCHED:]
    return [cut for line in lines if (cut := one_line(_LINE_NUMBER.sub("", line), _LINE_CHARS))]
