"""Search by meaning: an embedder, and vectors in Chroma."""
