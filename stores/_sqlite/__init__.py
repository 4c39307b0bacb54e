"""The SQLite backend, and the database plumbing that the search index shares."""
