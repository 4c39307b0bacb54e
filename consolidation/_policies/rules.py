"""The policy that needs no model."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from arc._core.records import Episode
from arc.consolidation._claims import Claim, changes_the_answer, question_key
from arc.consolidation._dates import last_said
from arc.consolidation._findings import Finding, draw_findings, gives_one_answer
from arc.consolidation._long_term import LESSON, is_a_persons, memory_id_of
from arc.consolidation._policies.protocol import Add, Batch, Change, Reinforce, Supersede, ToolStep

# Only options that say how a file is laid out. A fix such as `verify=False` must not be taught.
_READ_OPTION = re.compile(
    r"""\b(sep|delimiter|encoding|decimal|thousands|skiprows|skipfooter|header|sheet_name|engine"""
    r"""|dayfirst|quotechar|lines|compression)(?:\s*=|":)\s*"""
    r"""(?:(["'])([\w.-]{1,24}|[\w.-]{1,12} [\w.-]{1,12}|\\t|[;,|: ])\2"""
    r"""|(\d{1,4}|True|False|None)\b)"""
)
_QUOTED_FILE = re.compile(r"""["']([\w./-]{1,80}\.[A-Za-z]\w{1,6})["']""")
_ERROR_NAME = re.compile(r"\b[A-Z][A-Za-z]{2,20}Error\b")
_WRITES = re.compile(r"""\.to_\w+\(|write|["'][wax]b?["']""")


@dataclass(eq=False)
class _Candidate:
    """A stored memory or a new finding, with the episode that said it last."""

    id: str
    content: str
    at: datetime
    episode: Episode | None
    is_a_persons: bool = False

    def __post_init__(self) -> None:
        action = self.episode.action if self.episode else ""
        self.claim, self.question = Claim.of(self.content, action), question_key(action)
        self.keys = [key for key in (self.id, self.claim.words, self.question) if key]

    @cached_property
    def is_whole_answer(self) -> bool:
        return self.episode is not None and gives_one_answer(self.episode)


class _ActiveSet:
    """What will be active after the changes so far, found by wording, topic or question."""

    def __init__(self) -> None:
        self._by_key: defaultdict[object, list[_Candidate]] = defaultdict(list)

    def add(self, candidate: _Candidate) -> None:
        for key in candidate.keys:
            self._by_key[key].append(candidate)

    def remove(self, candidate: _Candidate) -> None:
        for key in candidate.keys:
            self._by_key[key].remove(candidate)

    def related_to(self, new: _Candidate) -> list[_Candidate]:
        return list(dict.fromkeys(old for key in new.keys for old in self._by_key[key]))


class Rules:
    """Keeps informative statements, merges rewordings, and replaces a value that has changed."""

    def propose(self, batch: Batch) -> list[Change]:
        active = _ActiveSet()
        for m in batch.related:
            source = batch.sources.get(m.id)
            active.add(_Candidate(m.id, m.content, last_said(m), source, is_a_persons(m)))
        changes: list[Change] = []
        for finding in findings_in(batch):
            text, episode = finding.text, finding.episode
            new = _Candidate(memory_id_of(text), text, episode.created_at, episode)
            changes += _changes_for(new, [episode.id], active)
        for episode in batch.episodes:
            lessons = dict.fromkeys(map(_lesson, batch.steps.get(episode.id, ())))
            changes += (Add(lesson, [episode.id], LESSON) for lesson in lessons if lesson)
        return changes


def findings_in(batch: Batch) -> Iterator[Finding]:
    for episode in () if batch.was_wrong else batch.episodes:
        yield from draw_findings(episode, batch.prompt, batch.recalled, batch.time_zone)


def _changes_for(new: _Candidate, sources: list[str], active: _ActiveSet) -> list[Change]:
    """The changes for one finding. `active` is updated to what will then be active."""
    related = active.related_to(new)
    same = next(
        (old for old in related if old.id == new.id or old.claim.agrees_with(new.claim)), None
    )
    rivals = [old for old in related if old is not same and _is_contradicted(old, new)]
    kept = same or new
    kept.at = max(kept.at, new.at)
    if same is None:
        active.add(new)
    if not rivals:
        return [Reinforce(same.id, sources) if same else Add(new.content, sources)]
    changes: list[Change] = []
    for rival in sorted(rivals, key=lambda old: old.at):
        reason = "A later episode gave another value."
        changes.append(Supersede(rival.id, kept.content, sources, reason))
        if rival.at > kept.at:
            active.remove(kept)
            break
        active.remove(rival)
    return changes


def _is_contradicted(old: _Candidate, new: _Candidate) -> bool:
    # Two values in one report are a list, unless the second announces a change.
    if old.is_a_persons or (old.episode is new.episode and not new.claim.tells_of_change):
        return False
    same_question = bool(new.question) and old.question == new.question
    if old.claim.conflicts_with(new.claim, same_question=same_question):
        return True
    if not (same_question and new.episode):
        return False
    return (
        changes_the_answer(old.content, new.content, new.episode.action)
        and new.is_whole_answer
        and old.is_whole_answer
    )


def _lesson(step: ToolStep) -> str:
    """How to read a file, if a call failed on it and then worked with other options.

    Of the tool's output, it takes only the name of the exception.
    """
    if step.fix is None:
        return ""
    before, after = _reads(step.input), _reads(step.fix.input)
    changed = [path for path in after if path in before and after[path] - before[path]]
    if len(changed) != 1:
        return ""
    [path] = changed
    error = "".join(f" with {name}" for name in _ERROR_NAME.findall(step.error)[-1:])
    return f"Reading {path} failed{error}. It worked with {', '.join(sorted(after[path]))}."


def _reads(code: str) -> dict[str, set[str]]:
    """By file, the options of the statements that read it and name no other."""
    reads: dict[str, set[str]] = {}
    for line in re.split(r"(?<![,(])\n(?!\s*\))", code):
        paths = set(_QUOTED_FILE.findall(line))
        if len(paths) == 1 and not _WRITES.search(line):
            reads.setdefault(paths.pop(), set()).update(
                f'{name}="{text}"' if quote else f"{name}={bare}"
                for name, quote, text, bare in _READ_OPTION.findall(line)
            )
    return reads
