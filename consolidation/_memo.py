"""Folding a task's episodes into one bounded session memo."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import zip_longest

from arc._core.records import Episode, SessionMemo, Task
from arc._core.report import confirmed
from arc._core.text import clip, derived_id, one_line
from arc.consolidation._dates import resolve_dates
from arc.consolidation._findings import Finding, established_statements
from arc.consolidation._statements import sentences
from arc.consolidation._wording import base_names_in, figures, terms

MEMO_CHARS = 8_000
_PROMPT_CHARS = 600
_ANSWER_CHARS = 2_000
_CUT_NOTICE_CHARS = 80


def write_memo(
    task: Task | None, episodes: Sequence[Episode], findings: Sequence[Finding], zone: tzinfo
) -> SessionMemo:
    head, ended = [], max(episode.created_at for episode in episodes)
    if task is not None:
        prompt = resolve_dates(
            one_line(task.prompt, _PROMPT_CHARS), min(task.created_at, ended), zone
        )
        head.append(f"Task: {prompt}")
        if answer := _without_unproven_claims(confirmed(task.text), episodes):
            head.append(f"Answer: {clip(resolve_dates(answer, ended, zone), _ANSWER_CHARS)}")
    room = MEMO_CHARS - _CUT_NOTICE_CHARS - sum(len(line) + 1 for line in head)
    body = _fitted(_lines_by_episode(episodes, findings, zone), room)
    first, ids = episodes[0], [episode.id for episode in episodes]
    return SessionMemo(
        id=derived_id("memo", first.task_id, *ids),
        scope=first.scope,
        task_id=first.task_id,
        session_id=first.session_id,
        content="\n".join(head + body) or "No findings.",
        source_episode_ids=ids,
        created_at=ended,
    )


def failure_of(episode: Episode) -> str:
    """That an episode did not complete, and why, with nothing that it claimed."""
    why = f" {one_line(episode.error, 300)}" if episode.error else ""
    return f'Not done ({episode.status}): "{one_line(episode.action, 160)}".{why}'


def _lines_by_episode(
    episodes: Sequence[Episode], findings: Sequence[Finding], zone: tzinfo
) -> list[list[str]]:
    lines: dict[str, list[str]] = {episode.id: [] for episode in episodes}
    seen = set()
    for finding in findings:
        if finding.key not in seen:
            seen.add(finding.key)
            lines[finding.episode.id].append(f"- {finding.text}")
    for episode in episodes:
        if not episode.success:
            failure = resolve_dates(failure_of(episode), episode.created_at, zone)
            lines[episode.id].insert(0, f"- {failure}")
        elif episode.files_modified:
            changed = one_line(", ".join(episode.files_modified), 300)
            lines[episode.id].insert(1, f"- Files changed: {changed}")
    return list(lines.values())


def _fitted(groups: Sequence[Sequence[str]], room: int) -> list[str]:
    """Take lines in rounds, so that one wordy episode cannot crowd out the others."""
    kept: list[list[str]] = [[] for _ in groups]
    left_out = 0
    for lines in zip_longest(*groups):
        for group, line in zip(kept, lines, strict=True):
            if line is None:
                continue
            if len(line) < room:
                group.append(line)
                room -= len(line) + 1
            else:
                left_out += 1
    notice = [f"[cut: {left_out:,} more lines; the episodes have them]"] if left_out else []
    return [line for group in kept for line in group] + notice


def _without_unproven_claims(answer: str, episodes: Sequence[Episode]) -> str:
    """Leave out sentences that pass on a failed thread's claims."""
    failed = [episode for episode in episodes if not episode.success]
    if not failed:
        return answer.strip()
    texts = [text for e in episodes if e.success for text in (e.summary, *e.files_modified)]
    proven = " ".join([*texts, *(text for e in failed for text in established_statements(e))])
    doubted = " ".join(f"{episode.summary} {episode.error or ''}" for episode in failed)
    unproven, proven_terms = _specifics(doubted) - _specifics(proven), terms(proven)
    unproven_terms = terms(doubted) - proven_terms

    def is_unproven(sentence: str) -> bool:
        words = terms(sentence)
        return bool(_specifics(sentence) & unproven) or 2 * len(words & unproven_terms) > len(words)

    lines = (
        " ".join(sentence for sentence in sentences(line) if not is_unproven(sentence))
        for line in answer.splitlines()
    )
    return "\n".join(filter(None, lines))


def _specifics(text: str) -> set[str]:
    return figures(text) | base_names_in(text)
