"""Parsing in a child process, where a bad file can be stopped, with a cache for paging."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from arc._core.errors import ToolError
from arc._core.models import Block
from arc._tools.documents import limits

_PARALLEL_PARSERS = 4


@dataclass(frozen=True)
class Parsed:
    kind: str
    text: str
    media_type: str = ""
    image: str = ""  # base64

    @property
    def block(self) -> Block:
        source = {"type": "base64", "media_type": self.media_type, "data": self.image}
        return {"type": "image", "source": source}


class DocumentReader:
    """Shared by all threads. It blocks, so call it from a worker thread."""

    def __init__(self, seconds: float = limits.MAX_SECONDS) -> None:
        self._seconds = seconds
        self._cache: OrderedDict[tuple[int, str], Parsed] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._lanes = [threading.Lock() for _ in range(_PARALLEL_PARSERS)]

    def parse(self, file: BinaryIO, name: str, container: str, version: str) -> Parsed:
        status = os.fstat(file.fileno())
        if status.st_size > limits.MAX_FILE_BYTES:
            raise ToolError(
                f"{name} is over {limits.MAX_FILE_BYTES // 10**6} MB, the most that Read opens. "
                "Take what you need from it with a program, in Bash."
            )
        key = (status.st_ino, version)
        if parsed := self._recall(key):
            return parsed
        # One file always takes one lane, so threads that want it at once share a parse.
        with self._lanes[hash(key) % _PARALLEL_PARSERS]:
            return self._recall(key) or self._keep(key, self._run(file, name, container))

    def parse_bytes(self, data: bytes, name: str, container: str) -> Parsed:
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.seek(0)
            return self.parse(file, name, container, hashlib.sha256(data).hexdigest())

    def _recall(self, key: tuple[int, str]) -> Parsed | None:
        with self._cache_lock:
            if key in self._cache:
                self._cache.move_to_end(key)
            return self._cache.get(key)

    def _keep(self, key: tuple[int, str], parsed: Parsed) -> Parsed:
        with self._cache_lock:
            self._cache[key] = parsed
            while (
                len(self._cache) > limits.CACHED_DOCUMENTS
                or sum(len(p.text) + len(p.image) for p in self._cache.values())
                > limits.CACHED_CHARS
            ):
                self._cache.popitem(last=False)
        return parsed

    def _run(self, file: BinaryIO, name: str, container: str) -> Parsed:
        # -P and absolute entries only: a pypdf.py in the current folder must not be imported.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        import_path = os.pathsep.join(entry for entry in sys.path if Path(entry).is_absolute())
        try:
            child = subprocess.run(
                [*command, container, str(self._seconds)],
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": import_path},
                timeout=self._seconds,
                check=True,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(
                f"{name} took over {self._seconds:g} s to parse: it is too complex, or corrupt. "
                "Take what you need from it with a program, in Bash."
            ) from None
        except subprocess.CalledProcessError as error:
            raise ToolError(
                f"The parser crashed on {name} (status {error.returncode}). "
                "The file may be corrupt, or need too much memory."
            ) from None
        answer = json.loads(child.stdout)
        if "error" in answer:
            raise ToolError(f"{name} {answer['error']}")
        return Parsed(**answer)


DOCUMENTS = DocumentReader()
