"""Looking through a workspace for files that still hold a forgotten text."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from arc.consolidation._control.eraser import Eraser

MAX_FILES = 5_000
MAX_BYTES = 50_000_000


def files_holding(root: Path, eraser: Eraser, likely: Iterable[str]) -> tuple[list[str], bool]:
    """Their paths, and whether every file was read. The `likely` ones are read first."""
    found, seen, room, is_complete = list[str](), set[Path](), MAX_BYTES, True
    root = root.resolve()
    for path in chain((root / name for name in sorted(likely)), _walk(root)):
        if len(seen) == MAX_FILES:
            return found, False
        with contextlib.suppress(OSError, ValueError):
            if path in seen or not (path.is_file() and path.resolve().is_relative_to(root)):
                continue
            seen.add(path)
            if (size := path.stat().st_size) > room:
                is_complete = False
                continue
            room -= size
            name = str(path.relative_to(root))
            if eraser.finds(name) or eraser.finds(path.read_bytes().decode(errors="replace")):
                found.append(name)
    return found, is_complete


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        # Closing a database's file would drop this process's locks on it.
        if "arc.db" in files:
            folders.clear()
            files = [name for name in files if ".db" not in name]
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "node_modules")
        yield from (Path(folder, name) for name in sorted(files))
