"""The recall step: Arc's own, the baselines, and laying out what a replacement returns."""

import inspect
import re
import sqlite3
import textwrap
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from arc._core.errors import ConfigError
from arc._core.records import Episode, Hit, LongTermMemory
from arc._core.text import CHARS_PER_TOKEN
from arc._core.words import STOP_WORDS
from arc.consolidation._memory import Memory, ScopeMemory
from arc.lab._matching import words

PIECE_CHARS = 600
_ID = re.compile(r"[^\s,;:]+")


@dataclass(frozen=True)
class RecalledNote:
    """Text to show, and the episodes behind it. The heading takes up budget, and is not scored."""

    text: str
    episode_ids: Sequence[str] = ()
    heading: str = ""


@dataclass(frozen=True)
class RecallRequest:
    """What a recall step may use: the question's text, and what its scope held at that time."""

    text: str
    tokens: int
    episodes: Sequence[Episode]  # oldest first; none when long-term memory is measured alone
    memories: Sequence[LongTermMemory]  # the active ones
    memory: Memory = field(repr=False)  # for `search`


Recalled = Iterable[RecalledNote | Episode | LongTermMemory | Hit | str]
RecallStep = Callable[[RecallRequest], Recalled | Awaitable[Recalled]]


@dataclass(frozen=True)
class ShownNotes:
    """The whole text that a task would get, and the notes in it."""

    text: str
    notes: Sequence[RecalledNote]


async def by_arc(scope: ScopeMemory, prompt: str, tokens: int) -> ShownNotes:
    """The call that opens a task. A note's first line starts with a dash and its id."""
    shown = await scope.recall.notes(prompt, tokens)
    sources = {
        record.id: record.source_episode_ids
        for table in (scope.repository.memories, scope.repository.memos)
        for record in await table.get_many(shown.ids)
    }
    notes = []
    for entry in shown.text.split("\n- ")[1:]:
        heading, *lines = entry.split("\n")
        body = "\n".join(line.strip() for line in lines if line.startswith(" "))
        named = set(_ID.findall(entry))
        ids = [id for id in shown.ids if id in named or heading.startswith(f"{id},")]
        cited = [each for id in ids for each in sources.get(id, [id])]
        notes.append(RecalledNote(body, cited, heading))
    return ShownNotes(shown.text, notes)


async def by_step(step: RecallStep, request: RecallRequest) -> ShownNotes:
    """Of what the step returns, each note that still fits the budget, in its order."""
    recalled = step(request)
    if inspect.isawaitable(recalled):
        recalled = await recalled
    if not isinstance(recalled, Iterable) or isinstance(recalled, RecalledNote | Episode | Hit):
        raise ConfigError(f"A recall step returns a list of notes, not {recalled!r:.80}.")
    room = float("inf") if step is full_context else request.tokens * CHARS_PER_TOKEN
    notes, entries = [], []
    for note in map(_as_note, [recalled] if isinstance(recalled, str) else recalled):
        heading = f"{note.heading}\n  " if note.heading else ""
        if len(entry := f"- {heading}{note.text}\n") <= room:
            room -= len(entry)
            notes.append(note)
            entries.append(entry)
    return ShownNotes("".join(entries), notes)


def _as_note(item: object) -> RecalledNote:
    match item:
        case RecalledNote():
            return item
        case str():
            return RecalledNote(item)
        case Episode():
            text, ids, time = f"{item.action}\n{item.summary}".strip(), [item.id], item.created_at
        case LongTermMemory():
            text, ids, time = item.content, item.source_episode_ids, item.updated_at
        case Hit():
            ids = [item.id] if item.kind == "episode" else item.source_ids
            text, time = item.text, item.created_at
        case _:
            raise ConfigError(
                f"A recall step returns texts, episodes, memories, hits or RecalledNotes, "
                f"not {item!r:.80}."
            )
    return RecalledNote(text, ids, f"{time:%Y-%m-%d}")


def full_context(request: RecallRequest) -> Recalled:
    """Everything so far. It alone is not held to the budget."""
    return [*request.memories, *request.episodes]


class Bm25Recall:
    """SQLite's FTS5 with Porter stems, over pieces of each record, and no stop words."""

    def __init__(self) -> None:
        # By the `Memory` asked: the records, their pieces, and the index of those.
        self._indexes: dict[Memory, tuple[list[object], list[RecalledNote], bytes]] = {}

    def __call__(self, request: RecallRequest) -> Recalled:
        records: list[object] = [*request.memories, *request.episodes]
        if request.memory not in self._indexes or self._indexes[request.memory][0] != records:
            pieces = [piece for record in records for piece in _pieces(_as_note(record))]
            self._indexes[request.memory] = records, pieces, _index_of(pieces)
        _, pieces, index = self._indexes[request.memory]
        terms = [word for word in dict.fromkeys(words(request.text)) if word not in STOP_WORDS]
        if not terms:
            return []
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(index)
            query = " OR ".join(f'"{term}"' for term in terms)
            rows = database.execute("SELECT rowid FROM pieces(?) ORDER BY rank", [query])
            return [pieces[row] for (row,) in rows]


def _pieces(note: RecalledNote) -> Iterator[RecalledNote]:
    for text in textwrap.wrap(note.text, PIECE_CHARS, break_on_hyphens=False, expand_tabs=False):
        yield RecalledNote(" ".join(text.split()), note.episode_ids, note.heading)


def _index_of(pieces: Sequence[RecalledNote]) -> bytes:
    """As bytes, so that there is no connection to close."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(
            "CREATE VIRTUAL TABLE pieces USING fts5(text, content='', tokenize=porter)"
        )
        rows = enumerate(" ".join(words(piece.text)) for piece in pieces)
        database.executemany("INSERT INTO pieces(rowid, text) VALUES (?, ?)", rows)
        database.commit()
        return database.serialize()


BASELINES: dict[str, Callable[[], RecallStep]] = {
    "bm25": Bm25Recall,
    "full-context": lambda: full_context,
}
