"""A thread's tools when its commands run in a sandbox and its files stay at home."""
