"""What a task is reminded of: finding it, leaving out what no longer holds, and wording it."""
