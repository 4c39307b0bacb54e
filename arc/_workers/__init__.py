"""Running a task's threads in other processes, through Redis."""
