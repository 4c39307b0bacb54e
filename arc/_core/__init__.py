"""Records, events, settings and protocols. Nothing here imports the rest of Arc."""
