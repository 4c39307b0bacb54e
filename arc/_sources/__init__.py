"""Finding where a model's values came from, with no model."""
