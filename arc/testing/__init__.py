"""A scripted Anthropic Messages server on loopback, for testing agents without a model."""

from arc.testing._request import Request
from arc.testing._server import ScriptedServer
from arc.testing._steps import Fault, Reply, call

__all__ = ["Fault", "Reply", "Request", "ScriptedServer", "call"]
