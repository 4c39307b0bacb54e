"""From a thread's report to an episode, a session memo and long-term memory, and back by recall."""

from arc._core.memory import Compressor
from arc.consolidation._compress import ByModel, by_template
from arc.consolidation._consolidator import ConsolidationReport
from arc.consolidation._memory import Memory
from arc.consolidation._policies.names import policy_named
from arc.consolidation._policies.protocol import (
    Add,
    Batch,
    Change,
    Policy,
    Reinforce,
    Retire,
    Supersede,
)
from arc.consolidation._scope import ScopeMemory

__all__ = [
    "Add",
    "Batch",
    "ByModel",
    "Change",
    "Compressor",
    "ConsolidationReport",
    "Memory",
    "Policy",
    "Reinforce",
    "Retire",
    "ScopeMemory",
    "Supersede",
    "by_template",
    "policy_named",
]
