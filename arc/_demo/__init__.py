"""A tour of Arc that needs no key: the model is scripted, and everything else is real."""

from arc._demo.run import DemoResult, run_demo

__all__ = ["DemoResult", "run_demo"]
