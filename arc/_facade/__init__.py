"""The `Arc` class, and the only place where concrete parts are wired together."""
