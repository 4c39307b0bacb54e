"""From the `embedder` setting to vectors of unit length."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from arc._core.errors import ConfigError
from arc.stores._search.vectors.extra import require
from arc.stores._search.vectors.model_files import DEFAULT_MODEL, ModelFiles, find_model

if TYPE_CHECKING:
    from arc.stores._search.vectors.encoder import Encoder


class EmbedderSource(Protocol):
    """Both methods block. `wait` says whether to wait for a download."""

    def find(self, wait: bool) -> object:
        """Raise ConfigError unless all that `load` needs is there."""

    def load(self, wait: bool) -> "Encoder": ...


def embedder_for(setting: object) -> EmbedderSource:
    if setting is None or isinstance(setting, str):
        return _Onnx((setting or "").strip() or DEFAULT_MODEL)
    if isinstance(setting, Path):
        return _Onnx(str(setting.expanduser().absolute()))
    embed = getattr(setting, "embed", setting)
    if isinstance(setting, type) or not callable(embed) or inspect.iscoroutinefunction(embed):
        raise ConfigError(
            f"The embedder setting cannot be this {type(setting).__name__}. Give a model's folder "
            "or hub name, a plain (not async) function from texts to vectors, or an object with "
            "`name` and `embed`."
        )
    name = getattr(setting, "name", None)
    if not isinstance(name, str):
        name = getattr(setting, "__qualname__", type(setting).__qualname__)
    return _Custom(str(name), embed)


class _Onnx:
    def __init__(self, source: str) -> None:
        self._source = source

    def find(self, wait: bool) -> ModelFiles:
        require("onnxruntime", "tokenizers")
        return find_model(self._source, wait)

    def load(self, wait: bool) -> "Encoder":
        files = self.find(wait)
        with _loading:
            return _load_onnx(files)


_loading = threading.Lock()


@functools.lru_cache(maxsize=2)  # every Arc in a process shares the weights
def _load_onnx(files: ModelFiles) -> "Encoder":
    from arc.stores._search.vectors.encoder import Encoder
    from arc.stores._search.vectors.onnx_model import OnnxModel

    try:
        model = OnnxModel(files.model, files.tokenizer)
    except Exception as error:
        raise ConfigError(
            f"The embedding model in {files.tokenizer.parent} cannot be loaded ({error}). "
            "Download it again, or choose another `embedder`."
        ) from error
    return Encoder(files.name, model)


class _Custom:
    def __init__(self, name: str, embed: Callable[[Sequence[str]], object]) -> None:
        self._name = name
        self._embed = embed
        self._lock = threading.Lock()

    def find(self, wait: bool) -> None:
        """There is nothing to look for."""

    def load(self, wait: bool) -> "Encoder":
        from arc.stores._search.vectors.encoder import Encoder

        return Encoder(self._name, self._one_at_a_time)

    def _one_at_a_time(self, texts: Sequence[str]) -> object:
        with self._lock:
            return self._embed(texts)
