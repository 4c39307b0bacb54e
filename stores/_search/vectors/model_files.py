"""Where an ONNX model's files are: in a folder of the user's, or in the Hugging Face cache."""

import atexit
import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from arc._core.errors import ConfigError
from arc.stores._search.vectors.extra import require

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
_RETRY_SECONDS = 600.0
_OR_A_FOLDER = f"set `embedder` to a folder that holds {_MODEL} and {_TOKENIZER}"


class ModelFiles(NamedTuple):
    name: str
    model: Path
    tokenizer: Path


class NotDownloadedError(ConfigError):
    """The model may arrive at any moment, so it is worth looking again."""


def find_model(source: str, wait: bool) -> ModelFiles:
    """Blocks. A hub model that is missing starts to download, and `wait` waits for that."""
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's raises for an unknown user
    if os.path.isdir(folder) or not _HUB_NAME.fullmatch(source):  # noqa: PTH112 - never raises
        return _in_folder(folder.absolute())
    require("huggingface_hub")
    if files := _in_cache(source):
        return files
    download = _download(source, retry_now=wait)
    if not wait:
        raise NotDownloadedError(
            f"The embedding model {source} is missing. Arc tries to download it in the "
            f"background; to fetch it now, run `arc doctor`, or {_OR_A_FOLDER}."
        )
    cause = download.finish()
    if files := _in_cache(source):
        return files
    raise ConfigError(
        f"The embedding model {source} is missing and could not be downloaded ({cause}). "
        f"Check the name and the connection and run `arc doctor`, or {_OR_A_FOLDER}."
    )


def _in_folder(folder: Path) -> ModelFiles:
    for model in (folder / _MODEL, folder / "model.onnx"):
        with contextlib.suppress(OSError):
            (folder / _TOKENIZER).stat()
            return ModelFiles(f"{folder.name}:{model.stat().st_size}", model, folder / _TOKENIZER)
    raise ConfigError(
        f"There is no embedding model in {folder}. Give a hub name such as {DEFAULT_MODEL}, "
        f"or {_OR_A_FOLDER}."
    )


def _in_cache(repo: str) -> ModelFiles | None:
    from huggingface_hub import try_to_load_from_cache

    model, tokenizer = (
        try_to_load_from_cache(repo, file, revision=_REVISIONS.get(repo))
        for file in (_MODEL, _TOKENIZER)
    )
    if not isinstance(model, str) or not isinstance(tokenizer, str):
        return None
    return ModelFiles(f"{repo}@{Path(tokenizer).parent.name[:12]}", Path(model), Path(tokenizer))


class _Download:
    def __init__(self, repo: str) -> None:
        self.started = time.monotonic()
        self.done = threading.Event()
        self._cause = ""
        program = [sys.executable, "-P", str(Path(__file__).with_name("fetch.py"))]
        self.process = subprocess.Popen(
            [*program, repo, _REVISIONS.get(repo, "main"), _TOKENIZER, _MODEL],
            env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_VERBOSITY": "error"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if os.isatty(2) else subprocess.DEVNULL,  # the progress bars
            errors="replace",
        )
        threading.Thread(target=self._watch, name="arc-download", daemon=True).start()

    def finish(self) -> str:
        """Wait for the end, and give the cause if it failed."""
        self.done.wait()
        return self._cause

    def _watch(self) -> None:
        said = self.process.communicate()[0]
        self._cause = "".join(filter(str.isprintable, said))[:300] or "it was stopped"
        self.done.set()


_downloads: dict[str, _Download] = {}
_starting = threading.Lock()


def _download(repo: str, retry_now: bool) -> _Download:
    with _starting:
        last = _downloads.get(repo)
        due = last and (retry_now or time.monotonic() > last.started + _RETRY_SECONDS)
        if last is None or (due and last.done.is_set()):
            last = _downloads[repo] = _Download(repo)
        return last


@atexit.register
def _stop_downloads() -> None:
    _starting.acquire(timeout=1)  # kept, so that none starts after this
    for download in _downloads.values():
        download.process.terminate()
