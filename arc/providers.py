"""What it takes to write a provider. Pass an instance as `providers={"name": instance}`."""

from arc._core.errors import ContextOverflowError, ModelError
from arc._core.models import Message, ModelRequest
from arc._models.failures import ApiError, TransientError, classify
from arc._models.fold import Fold
from arc._models.provider import Provider

__all__ = [
    "ApiError",
    "ContextOverflowError",
    "Fold",
    "Message",
    "ModelError",
    "ModelRequest",
    "Provider",
    "TransientError",
    "classify",
]
