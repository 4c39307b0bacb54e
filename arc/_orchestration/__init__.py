"""A task: its orchestrator, the threads it dispatches, and the episodes they leave."""
