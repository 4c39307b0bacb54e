"""One action for many items: dispatching them, running or reusing a typed one, and their rows."""
