"""The policy that needs no model."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from arc.consolidation._claims import Claim
from arc.consolidation._findings import Finding, draw_findings
from arc.consolidation._long_term import is_a_persons, memory_id_of
from arc.consolidation._policies.protocol import Add, Batch, Change, Reinforce, Supersede


@dataclass
class _Known:
    id: str
    content: str
    claim: Claim
    at: datetime
    is_a_persons: bool = False
    episode_id: str = ""


class Rules:
    """Keeps informative statements, merges rewordings, and replaces a value that has changed."""

    def propose(self, batch: Batch) -> list[Change]:
        topics: dict[tuple[str, ...], list[_Known]] = {}
        for m in batch.related:
            known = _Known(m.id, m.content, Claim.of(m.content), m.updated_at, is_a_persons(m))
            topics.setdefault(known.claim.words, []).append(known)
        changes: list[Change] = []
        for finding in findings_in(batch):
            text, episode = finding.text, finding.episode
            new = _Known(memory_id_of(text), text, Claim.of(text), episode.created_at)
            new.episode_id = episode.id
            changes += _place(new, topics.setdefault(new.claim.words, []))
        return changes


def findings_in(batch: Batch) -> Iterator[Finding]:
    for episode in batch.episodes:
        yield from draw_findings(episode, batch.prompt, batch.recalled)


def _place(new: _Known, topic: list[_Known]) -> list[Change]:
    """The changes for one finding. `topic` is updated to what will then be active."""
    sources = [new.episode_id]
    same = next((known for known in topic if known.claim.agrees_with(new.claim)), None)
    rivals = [known for known in topic if _is_rival(known, new)]
    kept = same or new
    kept.at = max(kept.at, new.at)
    if same is None:
        topic.append(new)
    if not rivals:
        return [Reinforce(same.id, sources) if same else Add(new.content, sources)]
    changes: list[Change] = []
    for rival in sorted(rivals, key=lambda known: known.at):
        reason = "A later episode gave another value."
        changes.append(Supersede(rival.id, kept.content, sources, reason))
        if rival.at > kept.at:
            topic.remove(kept)
            break
        topic.remove(rival)
    return changes


def _is_rival(known: _Known, new: _Known) -> bool:
    # Two values in one report are a list, unless the second announces a change.
    listed = known.episode_id == new.episode_id and not new.claim.tells_of_change
    return not known.is_a_persons and not listed and known.claim.conflicts_with(new.claim)
