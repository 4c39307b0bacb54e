"""The one turn loop, which serves the orchestrator and every thread. Start at `turn.py`."""
