"""Sandboxes on E2B, through its SDK."""
