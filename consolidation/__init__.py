"""From a thread's report to an episode, a session memo and long-term memory, and back by recall."""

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
    ToolStep,
)
from arc.consolidation._report import ConsolidationReport

__all__ = [
    "Add",
    "Batch",
    "Change",
    "ConsolidationReport",
    "Memory",
    "Policy",
    "Reinforce",
    "Retire",
    "Supersede",
    "ToolStep",
    "policy_named",
]
