"""A thread's steps after it has ended: keeping them, and offering them to later threads."""
