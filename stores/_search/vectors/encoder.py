"""A loaded embedder whose answers are checked, and which can be told from any other."""

import json
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from arc._core.errors import ConfigError

_PROBE = "On 3 May the team moved the billing database, because nightly tests kept failing."


class Encoder:
    """Making one and calling it both block."""

    def __init__(self, name: str, embed: Callable[[Sequence[str]], object]) -> None:
        self.name = name
        self._embed = embed
        self.dimensions = 0
        (probe,) = self([_PROBE])
        self.dimensions = len(probe)
        self._sample = [round(float(part.sum()), 4) for part in np.array_split(probe, 16)]
        # A name alone would miss an edited function, or new weights in the same folder.
        self.signature = json.dumps([name, self.dimensions, self._sample])

    def made(self, signature: str) -> bool:
        name, dimensions, sample = json.loads(signature)
        same_kind = (name, dimensions) == (self.name, self.dimensions)
        return same_kind and bool(np.allclose(sample, self._sample, atol=0.02))

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        try:
            vectors = np.asarray(self._embed(list(texts)), dtype=np.float32)
        except Exception as error:
            raise ConfigError(
                f"The embedder {self.name} failed ({type(error).__name__}: {error}). "
                "Fix it, or choose another `embedder`."
            ) from error
        width = self.dimensions or (vectors.shape[-1] if vectors.ndim else 0)
        if not width or vectors.shape != (len(texts), width) or not np.isfinite(vectors).all():
            raise ConfigError(
                f"The embedder {self.name} gave an array of shape {vectors.shape} for "
                f"{len(texts)} text(s). It must give one vector of finite numbers for each text, "
                "always of the same length."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.maximum(lengths, 1e-12), dtype=np.float32)
