"""Makes the demo's own workspace, with copies of the tables and of the profiler."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from arc._core.errors import ConfigError
from arc._demo.profiler.markdown import code
from arc._demo.profiler.table import MAX_BYTES, TOO_LARGE

MAX_FILES = 100
_HERE = Path(__file__).parent
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class RunFolder:
    root: Path
    tables: list[str]  # names in data/
    skipped: list[str]  # a sentence for each file that could not be copied


def prepare(files: Sequence[Path], folder: Path) -> RunFolder:
    sources = _find_tables(files or [_HERE / "samples"])
    try:
        root = _new_run_folder(folder.expanduser().resolve())
        (root / "data").mkdir()
        (root / "outputs").mkdir()
        (root / "profiler").mkdir()
        for module in (_HERE / "profiler").glob("*.py"):
            shutil.copyfile(module, root / "profiler" / module.name)
    except OSError as error:
        raise ConfigError(
            f"Cannot write the demo to {folder}: {error.strerror}. Choose another folder."
        ) from None
    workspace = RunFolder(root, [], [])
    for source, name in zip(sources, _distinct_names(sources), strict=True):
        if problem := _copy(source, root / "data" / name):
            workspace.skipped.append(f"{code(name, 255)} could not be read: {problem}")
        else:
            workspace.tables.append(name)
    return workspace


def _find_tables(paths: Sequence[Path]) -> list[Path]:
    tables: dict[Path, Path] = {}
    for path in paths:
        try:
            for table in _tables_at(path.expanduser().absolute()):
                tables.setdefault(table.resolve(), table)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(tables) > MAX_FILES:
        raise ConfigError(f"The demo takes up to {MAX_FILES} files, not {len(tables):,}.")
    return list(tables.values())


def _tables_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(
            f"There is no file or folder {path}. Give CSV files, or none for samples."
        )
    inside = (file for file in path.iterdir() if not file.name.startswith(".") and file.is_file())
    if found := sorted(file for file in inside if file.suffix.lower() == ".csv"):
        return found
    raise ConfigError(f"{path} holds no .csv files. Name the files, or another folder.")


def _new_run_folder(folder: Path) -> Path:
    """A folder that did not exist before, so that nothing is overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        try:
            (root := folder / f"run-{number}").mkdir()
        except FileExistsError:
            number += 1
        else:
            return root


def _distinct_names(sources: list[Path]) -> list[str]:
    """Files that share a name get their folder's name in front, and then a number."""
    uses = Counter(source.name.casefold() for source in sources)
    names: dict[str, str] = {}
    for source in sources:
        shared = uses[source.name.casefold()] > 1
        name = " ".join((f"{source.parent.name}-{source.name}" if shared else source.name).split())
        name = "".join(char if char.isprintable() else "_" for char in name) or "table"
        name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
        options = (f"{number}-{name}" if number > 1 else name for number in count(1))
        free = next(option for option in options if option.casefold() not in names)
        names[free.casefold()] = free
    return list(names.values())


def _copy(source: Path, target: Path) -> str | None:
    """Copy a table, or say what prevents it."""
    try:
        if source.stat().st_size > MAX_BYTES:
            return TOO_LARGE
        shutil.copyfile(source, target)
    except OSError as error:
        return f"{error.strerror}."
    return None
