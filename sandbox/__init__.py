"""Sandboxes for model-written code, and the bridge that brings its artifacts home."""
