"""From a thread's report to an episode, a session memo and long-term memory, and back by recall."""

from arc.consolidation._compress import ByModel, Compressor, by_template
from arc.consolidation._consolidator import ConsolidationReport
from arc.consolidation._memory import Memory
from arc.consolidation._scope import ScopeMemory

__all__ = ["ByModel", "Compressor", "ConsolidationReport", "Memory", "ScopeMemory", "by_template"]
