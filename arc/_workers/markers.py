"""Telling whether two processes see one folder, wherever each has mounted it."""

import contextlib
import os
from pathlib import Path

from arc._core.errors import ConfigError
from arc._core.text import new_id


def workspace_id(workspace: Path) -> str:
    """Made by whoever asks first. A copy of the folder has it too, which `mark` catches."""
    path = _folder(workspace) / "id"
    if not path.exists():
        draft = mark(workspace, new_id("folder"))
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_text()


def mark(workspace: Path, name: str) -> Path:
    folder = _folder(workspace)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        (folder / name).write_text(name)
    except OSError as error:
        raise ConfigError(
            f"Workers recognise their workspace by a file in {folder}, which cannot be written: "
            f"{error.strerror}. Make that folder writable."
        ) from None
    return folder / name


def is_marked(workspace: Path, name: str) -> bool:
    return (_folder(workspace) / name).exists()


def _folder(workspace: Path) -> Path:
    return workspace / ".arc" / "workers"
