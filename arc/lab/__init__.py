"""Replay a stream of episodes through consolidation policies, and compare what they recall."""

from arc.lab._compare import compare, compare_sync
from arc.lab._recall import RecalledNote, RecallRequest
from arc.lab._report import Report
from arc.lab._stream import Question, Stream, from_export, from_file, from_locomo, from_trajectories
from arc.lab._synthetic import synthetic

__all__ = [
    "Question",
    "RecallRequest",
    "RecalledNote",
    "Report",
    "Stream",
    "compare",
    "compare_sync",
    "from_export",
    "from_file",
    "from_locomo",
    "from_trajectories",
    "synthetic",
]
