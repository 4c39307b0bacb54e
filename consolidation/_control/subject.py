"""Working out what a request to forget covers: which items go, and which wording is erased."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from arc._core.records import Episode, LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc.consolidation._control.lookup import Item, stored_rows
from arc.consolidation._long_term import is_a_persons
from arc.consolidation._statements import sentences, statements
from arc.consolidation._wording import terms

_ADDED = re.compile(r"^(?:- |Task: |Answer: )| \(about: .*\)$")  # by consolidation
_CITED = re.compile(r" \(([^\s(),]+)")  # an episode's id, in a line of a digest
_DISTINCT_TERMS = 3
_DISTINCT_CODE_CHARS = 60


@dataclass
class Subject:
    """`everywhere` is erased from the whole scope. `nearby` could mean something else elsewhere,
    so it is erased only from what has or cites one of `related_ids`, and from `task_ids`."""

    everywhere: list[str] = field(default_factory=list)
    nearby: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)  # of `nearby`: what was asked, not found
    is_literal: bool = False
    gone_ids: set[str] = field(default_factory=set)
    withdrawn_ids: set[str] = field(default_factory=set)  # no longer count as sources
    related_ids: set[str] = field(default_factory=set)
    task_ids: set[str] = field(default_factory=set)


async def subject_of(repository: Repository, item: Item) -> Subject:
    if isinstance(item, LongTermMemory):
        return await _memory(repository, item)
    if isinstance(item, SessionMemo):
        subject = Subject(nearby=_pieces(item.content), gone_ids={item.id}, task_ids={item.task_id})
        subject.withdrawn_ids = {item.id, *item.source_episode_ids}
        subject.related_ids |= subject.withdrawn_ids
    else:
        subject = await _episode(repository, item)
    for memory in await repository.memories.all():
        if rests_only_on(memory, subject.withdrawn_ids):
            subject.gone_ids.add(memory.id)
            subject.nearby += _pieces(memory.content)
            subject.related_ids.add(memory.id)
    return subject


async def _episode(repository: Repository, item: Episode) -> Subject:
    """A batch goes with its items, and a row with every other episode that has its result."""
    batches = await repository.batches.all()
    item_ids = [each for batch in batches if batch.id == item.id for each in batch.episode_ids]
    episodes = await _with_reuses(repository, [item, *await repository.episodes.get_many(item_ids)])
    ids, task_ids = {e.id for e in episodes}, {e.task_id for e in episodes}
    # Only a digest quotes a batch's rows, and looking for each of thousands would take hours.
    quoted = [e for e in episodes if not (item_ids and e.is_row)]
    shared_actions = {batch.action for batch in batches if item.is_row}
    subject = Subject(gone_ids=set(ids), withdrawn_ids=set(ids), task_ids=task_ids)
    subject.related_ids = {episode.id for episode in quoted}
    for episode in quoted:
        pieces = _pieces(f"{episode.summary}\n{episode.error or ''}")
        subject.nearby += _distinct(pieces) if item_ids and episode is item else pieces
        subject.actions += _distinct({episode.action} - shared_actions)
    subject.nearby += subject.actions
    for code in await repository.code.get_many([episode.id for episode in quoted]):
        # As later threads and `Inspect` showed it, where a cell's last line may differ.
        texts = [str(text).strip() for step in code.steps for text in step.input.values()]
        texts += [text.rpartition("\n")[0] for text in texts]
        subject.nearby += (text for text in texts if len(text) >= _DISTINCT_CODE_CHARS)
    for task_id in task_ids:
        for memo in await repository.memos.where("task_id", task_id):
            if not ids.isdisjoint(memo.source_episode_ids):
                subject.related_ids.add(memo.id)
                if ids.issuperset(memo.source_episode_ids):
                    subject.gone_ids.add(memo.id)
    for batch in batches:  # a later task's retry lists it too
        # A digest may cut a summary in the middle of a sentence, so its line goes whole.
        for line in batch.digest.summary.splitlines() if batch.digest else []:
            if not ids.isdisjoint(_CITED.findall(line)):
                subject.nearby.append(line)
                subject.related_ids.add(batch.id)
    return subject


async def _with_reuses(repository: Repository, episodes: list[Episode]) -> list[Episode]:
    originals = {e.reused_from or e.id for e in episodes if e.is_row}
    if not originals:
        return episodes
    found = {episode.id: episode for episode in episodes}
    async for rows in stored_rows(repository.episodes):
        for each in await repository.episodes.read_all(rows):
            if (each.reused_from or each.id) in originals:
                found[each.id] = each
    return list(found.values())


async def subject_of_damaged(repository: Repository, record_id: str) -> Subject | None:
    """None unless a damaged record has this id. Its wording is unknown, so none is erased."""
    for table in repository.tables.values():
        for row in await repository.store.get(repository.scope, table.kind, [record_id]):
            if table.read(row) is None:
                memories = await repository.memories.all()
                resting = {memory.id for memory in memories if rests_only_on(memory, {record_id})}
                return Subject(gone_ids={record_id, *resting}, withdrawn_ids={record_id})
    return None


def rests_only_on(memory: LongTermMemory, ids: set[str]) -> bool:
    """A note has a person behind it too, unless a task took it down in a memo."""
    if is_a_persons(memory):
        taken_down = memory.source_memo_ids and not memory.source_episode_ids
        return bool(taken_down) and ids.issuperset(memory.source_memo_ids)
    sources = memory.source_episode_ids or memory.source_memo_ids
    return bool(sources) and ids.issuperset(sources)


async def _memory(repository: Repository, memory: LongTermMemory) -> Subject:
    memos = await repository.memos.get_many(memory.source_memo_ids)
    episodes = await repository.episodes.get_many(memory.source_episode_ids)
    task_ids = {memo.task_id for memo in memos} | {episode.task_id for episode in episodes}
    tasks = await repository.tasks.get_many(sorted(task_ids))
    sources = [
        *(memo.content for memo in memos),
        *(episode.summary for episode in episodes),
        *(text for task in tasks for text in (task.prompt, task.text)),
    ]
    pieces = _pieces(memory.content)
    said = terms(_ADDED.sub("", memory.content))
    return Subject(
        everywhere=[_bare(memory.content), *_distinct(pieces)],
        nearby=[*pieces, *(piece for source in sources for piece in _saying(said, source))],
        gone_ids={memory.id},
        related_ids={memory.id, *memory.source_memo_ids, *memory.source_episode_ids},
        task_ids=task_ids,
    )


def _saying(said: frozenset[str], source: str) -> list[str]:
    """The sentence that a memory was drawn from, which a model may have put in other words."""
    parts = [_bare(s) for line in source.splitlines() for s in sentences(_ADDED.sub("", line))]
    shared = {part: len(terms(part) & said) for part in parts}
    most = max(shared.values(), default=0)
    return [part for part in parts if shared[part] == most] if 3 * most >= 2 * len(said) > 0 else []


def _pieces(text: str) -> list[str]:
    return [piece for piece in dict.fromkeys(map(_bare, _cuts(text))) if terms(piece)]


def _cuts(text: str) -> Iterator[str]:
    """Each way in which memos, memories and recalled notes quote a text."""
    for line in text.splitlines():
        yield line
        yield from sentences(_ADDED.sub("", line))
    yield from (statement.text for statement in statements(text))


def _distinct(texts: Iterable[str]) -> Sequence[str]:
    return [text for text in texts if len(terms(text)) >= _DISTINCT_TERMS]


def _bare(text: str) -> str:
    return text.strip().removeprefix("- ").rstrip(".!。") or text
