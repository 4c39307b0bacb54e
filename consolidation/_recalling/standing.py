"""What a person told Arc to keep, which every task, thread and item is shown."""

from collections import Counter
from collections.abc import Sequence

from arc._core.memory import Notes
from arc._core.text import clip
from arc.consolidation._recalling.notes import Note
from arc.consolidation._recalling.page import CLOSING, LEAST_CHARS, OPENING, NotesPage, inert

_HEADER_CHARS = 70


def add_standing(page: NotesPage, notes: Sequence[Note], wanted: frozenset[str], room: int) -> None:
    """`notes` are newest first. If they cannot all fit, those with the query's rarest words win."""
    if sum(len(note.text) + _HEADER_CHARS for note in notes) > room:
        holders = Counter(term for note in notes for term in note.terms & wanted)
        notes = sorted(notes, key=lambda note: -sum(1 / holders[t] for t in note.terms & wanted))
    rest, page.room = page.room - room, room
    for note in notes:
        if page.room > _HEADER_CHARS:
            page.add_kept(note, _most(room - _HEADER_CHARS))
    page.room += rest


def for_items(notes: Sequence[Note], room: int) -> Notes:
    """The newest that fit, without ids or dates, since the text is part of an item's reuse key."""
    most, entries = _most(room), dict[str, str]()
    for note in notes:
        entry = "- " + "\n  ".join(clip(inert(note.text), most).splitlines()) + "\n"
        if len(entry) <= room:
            entries[note.id] = entry
            room -= len(entry)
    if not entries:
        return Notes("", [])
    return Notes("".join([OPENING, *sorted(entries.values()), CLOSING]), sorted(entries))


def _most(room: int) -> int:
    """So that one long note leaves some room for others."""
    return max(room * 3 // 4, LEAST_CHARS)
