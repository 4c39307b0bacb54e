"""Putting the passages of a search's notes in the order in which they are worth showing."""

import heapq
import math
from collections.abc import Iterator, Sequence

from arc._core.records import Episode
from arc._core.words import PASSAGE_CHARS
from arc.consolidation._recalling.notes import Note
from arc.consolidation._recalling.page import ACTION_CHARS
from arc.consolidation._wording import terms_in_any_script

_LEAST_COST = 120  # characters: a passage needs a first line too, and a scrap is no bargain
_SECOND_HAND = 0.5  # what a memory's copy of a sentence is worth, beside the episode's own


def ranked_passages(
    notes: Sequence[Note], wanted: frozenset[str], by_score: bool
) -> Iterator[tuple[Note, list[int]]]:
    """Each with the places of its sentences: by the search's scores, or else by `wanted` words."""
    episode_ids = {(note.source or note).id for note in notes}
    worths = {note: _worth(note) for note in notes if note.scores}
    ranked = [
        (-(score if by_score else _overlap(note, number, wanted)) * worth, at, number, False, note)
        for at, (note, worth) in enumerate(worths.items())
        if not note.only_repeats_episodes
        for number, score in enumerate(note.scores)
    ]
    heapq.heapify(ranked)
    while ranked:
        key, order, number, is_lowered, note = heapq.heappop(ranked)
        # Asked only now, as it takes reading the episode, and most notes never get a turn.
        if not is_lowered and note.quoted_place is not None:
            heapq.heappush(ranked, (key * _SECOND_HAND, order, number, True, note))
            continue
        if note.is_replaced or number >= len(note.passages):
            continue
        places = note.passages[number]
        if note.kind == "memo" and not episode_ids.isdisjoint(note.source_ids):
            # Its episodes speak for themselves.
            is_wanted = note.matches_by_request(wanted)
            places = [at for at in places if is_wanted and at < note.findings_start]
        yield note, places


def _worth(note: Note) -> float:
    """Of two passages that match equally, the shorter leaves room for a third."""
    record = note.record
    size = len(record.summary if isinstance(record, Episode) else record.content)
    cost = min(max(size / len(note.scores), _LEAST_COST), PASSAGE_CHARS)
    episode = (note.source or note).record
    cost += min(len(episode.action), ACTION_CHARS) if isinstance(episode, Episode) else 0
    return 1 / math.sqrt(cost)


def _overlap(note: Note, number: int, wanted: frozenset[str]) -> int:
    places = note.passages[number] if number < len(note.passages) else []
    text = "".join([note.action, " ", *(note.sentences[at] for at in places)])
    return len(wanted & terms_in_any_script(text))
