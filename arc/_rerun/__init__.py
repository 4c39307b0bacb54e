"""Running a task's code again, with no model."""
