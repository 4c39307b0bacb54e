"""What a person does to memory: ingest, explain, correct and forget."""
