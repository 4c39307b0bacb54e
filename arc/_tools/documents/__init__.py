"""Documents as text, and images as blocks that a model accepts."""
