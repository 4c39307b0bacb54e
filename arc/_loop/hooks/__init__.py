"""A host's functions, called at fixed moments of a turn. Start at `runner.py`."""
