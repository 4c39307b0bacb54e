"""Recording a task's model traffic, and running the task again from it."""
