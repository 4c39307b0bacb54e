"""Replay a stream of episodes through consolidation policies, and compare what they recall."""

from arc.consolidation import Add, Batch, Policy, Reinforce, Retire, Supersede
from arc.lab._compare import compare, compare_sync
from arc.lab._files import from_export, from_locomo
from arc.lab._report import Report
from arc.lab._stream import Question, Stream
from arc.lab._synthetic import synthetic

__all__ = [
    "Add",
    "Batch",
    "Policy",
    "Question",
    "Reinforce",
    "Report",
    "Retire",
    "Stream",
    "Supersede",
    "compare",
    "compare_sync",
    "from_export",
    "from_locomo",
    "synthetic",
]
