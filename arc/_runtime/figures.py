"""When figures are traced: as a thread ends, and as a task does. `figure_sources.py` does it.

This module only decides whether there is any to trace, so that other runs load nothing for it.
"""

import re

from arc._core.records import Artifact, Assignment, Episode, Figure
from arc._core.transcript import Turn
from arc._runtime.batches.reuse import READING_TOOLS
from arc._runtime.running import RunningTask

_DIGIT = re.compile(r"\d")
_REPORTS = (".md", ".markdown", ".txt", ".html", ".htm", ".docx", ".odt", ".pptx", ".pdf")


async def thread_figures(
    running: RunningTask, assignment: Assignment, turn: Turn, episode: Episode
) -> tuple[list[Figure], dict[str, list[Figure]]]:
    """The figures of its report and its delivered reports, and by call those that it typed."""
    if assignment.is_row:
        return [], {}
    reports: list[Artifact] = [a for a in episode.artifacts if a.path.lower().endswith(_REPORTS)]
    inputs = (str(call["input"]) for call, _ in turn.calls if call["name"] not in READING_TOOLS)
    if not (reports or _DIGIT.search(episode.summary) or any(map(_DIGIT.search, inputs))):
        return [], {}
    from arc._runtime.figure_sources import ThreadFigures

    return await ThreadFigures(running, assignment, turn, episode, reports).trace()


async def answer_figures(running: RunningTask, answer: str) -> list[Figure]:
    if running.task.mode == "map" or not _DIGIT.search(answer):
        return []
    from arc._runtime.figure_sources import trace_answer

    return await trace_answer(running, answer)
