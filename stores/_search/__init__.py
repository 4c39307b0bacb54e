"""Search over episodes, memos and memories, derived from a store."""
