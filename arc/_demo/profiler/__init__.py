"""A CSV profiler. Threads run a copy of this folder, so it imports nothing else of Arc's."""
