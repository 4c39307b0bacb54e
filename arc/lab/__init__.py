"""Replay a stream of episodes through consolidation policies, and compare what they recall."""

from arc.lab._stream import Question, Stream
from arc.lab._synthetic import synthetic

__all__ = ["Question", "Stream", "synthetic"]
