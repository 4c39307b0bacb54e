"""The folder that a task works in, and which of its files a tool may touch."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from arc._core.errors import ConfigError, ToolError
from arc._core.records import Artifact
from arc._core.settings import CONFIG_FILE, Settings, output_folder
from arc._core.trust import user_folder
from arc._tools.importing import is_loaded_code
from arc._tools.local.look_alikes import look_alike_path
from arc._tools.local.names import printable, unescaped
from arc._tools.private_folders import packages_folder

SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".bzr", ".jj", ".arc"}
    | {".venv", ".tox", ".nox", ".pixi", ".direnv", "node_modules"}
    | {"__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"}
)
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
OUTPUTS = "outputs"
SCOPES_FOLDER = "arc-scopes"  # in the output folder, with a folder for each named scope
PARTIAL_WRITE = re.compile(r"\.arc-[0-9a-f]{16}\.tmp")

Entries = list[os.DirEntry[str]]


class Folder(NamedTuple):
    """A subfolder's shown name and real path, since `outputs` may be outside the workspace."""

    name: str  # as a model knows it
    path: str


def partial_write_name() -> str:
    """A hidden name for a file that is still being written."""
    return f".arc-{secrets.token_hex(8)}.tmp"


def sha256_of(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Workspace:
    """The files as one scope sees them or, with no `scope`, all of them.

    A named scope has an output folder of its own, which its threads know as `outputs/`. Every
    method may touch the disk, so call it from a worker thread.
    """

    def __init__(
        self,
        root: Path,
        output_dir: Path,
        store_folder: Path | None,
        protected: Iterable[Path] = (),
        scope: str | None = None,
    ) -> None:
        self._protected = tuple(protected)
        self.root = _real(root)
        self.output_dir = shared = output_folder(self.root, output_dir)
        self._scope = scope
        # The folders whose names lead to a named scope's own, in place of the default scope's.
        self._aliases: list[Path] = []
        if scope not in (None, Settings.model_fields["scope"].default):
            self.output_dir = shared / SCOPES_FOLDER / _folder_name(str(scope))
            self._aliases = [self.root / OUTPUTS]
            if not self.root.is_relative_to(shared):
                self._aliases.append(shared)
        self.store_folder = _real(self.root / store_folder) if store_folder else None
        self._store_prefixes = tuple(map(_folded, _store_paths(self.store_folder, self.root)))
        for own in map(os.path.realpath, (user_folder(), packages_folder())):
            if not self.root.is_relative_to(own):
                self._store_prefixes += (_folded(own),)  # a workspace can be the user's home
        self._alias_prefixes = tuple(map(_folded, self._aliases))
        self._root_prefix = str(self.root).rstrip(os.sep) + os.sep

    def check_output_dir(self) -> None:
        """Raises ConfigError if a link, and not the user's setting, says where outputs go."""
        if (real := Path(os.path.realpath(self.output_dir))) != self.output_dir:
            raise ConfigError(
                f"The output folder {printable(str(self.output_dir))} leads through a link to "
                f"{printable(str(real))}. Remove the link or, if you do want files written there, "
                "set output_dir to that place."
            )

    def resolve(self, path: str | os.PathLike[str], *, write: bool = False) -> Path:
        """The real location of `path`, if a tool may use it. It need not exist."""
        shown = printable(os.fspath(path))
        try:
            named = self._named(os.fspath(path))
            real = _real(named)
        except (OSError, ValueError) as error:
            raise ToolError(f"{shown} is not a usable path: {error}.") from None
        if not (real.is_relative_to(self.root) or real.is_relative_to(self.output_dir)):
            raise ToolError(
                f"{shown} is outside the workspace (links are followed). "
                f"Use a path inside {printable(str(self.root))}."
            )
        if self.in_store(real):
            raise ToolError(f"{shown} is in Arc's own store, which file tools cannot use.")
        if self._is_another_scopes(str(real)):
            raise ToolError(f"{shown} is among another scope's outputs. Yours are in {OUTPUTS}/.")
        if write and (self._is_protected(named) or self._is_protected(real)):
            raise ToolError(
                f"{shown} is protected: tools cannot write {CONFIG_FILE} or into .git. "
                "Report the change you wanted, so that the user can make it."
            )
        if write and self._is_run_by_settings(real):
            raise ToolError(
                f"{shown} is protected: Arc's settings load it, so it decides what the next run "
                "starts. Report the change you wanted, so that the user can make it."
            )
        return real

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._named(path))

    def relative(self, path: str | os.PathLike[str]) -> str:
        """The name that records use. `resolve` turns it back into the path."""
        return printable(os.fspath(path).removeprefix(self._root_prefix).replace(os.sep, "/"))

    def shown(self, path: str | os.PathLike[str]) -> str:
        """The name that models use, for a path or for its name in a record."""
        return self.shorten(self.relative(path))

    def shorten(self, text: str) -> str:
        """Call a named scope's output folder `outputs` wherever Arc's own text names it."""
        return text.replace(self.relative(self.output_dir), OUTPUTS) if self._aliases else text

    def walk(
        self, start: Path | None = None, *, depth: int | None = None
    ) -> Iterator[os.DirEntry[str]]:
        """The regular files under `start`: each folder's own, by name, then its subfolders'."""
        pending = [(str(start or self.root), 0)]
        while pending:
            folder, level = pending.pop()
            files, folders = self.children(folder, chosen=level == 0)
            yield from files
            if level != depth:
                pending.extend((entry.path, level + 1) for entry in reversed(folders))

    def children(self, folder: str, *, chosen: bool = False) -> tuple[Entries, list[Folder]]:
        """The files and folders worth showing. An environment is empty unless it was `chosen`."""
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=attrgetter("name"))
        except OSError:
            return [], []
        if not chosen and any(entry.name in ENVIRONMENT_MARKS for entry in entries):
            return [], []
        files, folders = [], []
        for entry in entries:
            # Links to folders are not followed: what they may lead to is walked anyway.
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in SKIPPED_FOLDERS and not self.is_private(entry.path):
                    folders.append(Folder(entry.name, entry.path))
            elif self._is_usable_file(entry):
                files.append(entry)
        if self._aliases and folder == str(self.root) and self.output_dir.is_dir():
            folders = sorted([*folders, Folder(OUTPUTS, str(self.output_dir))])
        return files, folders

    def describe(self, path: str | os.PathLike[str]) -> Artifact | None:
        """The file's size and hash, or None unless it is a regular file that a tool may read."""
        try:
            real = self.resolve(path)
            if not real.is_file():
                return None
            size = real.stat().st_size
            return Artifact(path=self.relative(real), size=size, sha256=sha256_of(real))
        except (ToolError, OSError):
            return None

    def in_store(self, path: str | Path) -> bool:
        return _folded(path).startswith(self._store_prefixes)

    def is_private(self, path: str) -> bool:
        """Whether this real path is the store's or another scope's, so that no tool shows it."""
        return self.in_store(path) or self._is_another_scopes(path)

    def _is_another_scopes(self, path: str) -> bool:
        folded = _folded(path)
        if self._scope is None or (self._aliases and folded.startswith(_folded(self.output_dir))):
            return False
        below_root = os.sep + folded.removeprefix(_folded(self.root))
        return f"{os.sep}{SCOPES_FOLDER}{os.sep}" in below_root or folded.startswith(
            self._alias_prefixes
        )

    def _named(self, path: str) -> Path:
        """The path that a model means, with `~`, escapes and `outputs/` expanded, but not links."""
        literal = self.root / (os.path.expanduser(path) if path[:2] == "~/" else path)  # noqa: PTH111
        if "\\x" in path and not os.path.lexists(literal):
            literal = self.root / unescaped(path)
        plain = Path(os.path.normpath(literal))
        for alias in () if plain.is_relative_to(self.output_dir) else self._aliases:
            if plain.is_relative_to(alias):
                return look_alike_path(self.output_dir, self.output_dir / plain.relative_to(alias))
        return look_alike_path(self.root, literal)

    def _is_protected(self, path: Path) -> bool:
        """Whether the path is an `arc.toml` or is inside a `.git`."""
        base = next((b for b in (self.root, self.output_dir) if path.is_relative_to(b)), None)
        names = {part.casefold() for part in (path.relative_to(base) if base else path).parts}
        if names & {CONFIG_FILE, ".git"}:
            return True
        # Either may itself be a link to something with an innocent name.
        targets = (_folded(_real(self.root / name)) for name in (CONFIG_FILE, ".git"))
        return _folded(path).startswith(tuple(targets))

    def _is_run_by_settings(self, real: Path) -> bool:
        """Whether the settings load this file as code, or start a program from it."""
        files = (_folded(os.path.realpath(path)) for path in self._protected)
        return is_loaded_code(real) or _folded(real) in files

    def _is_usable_file(self, entry: os.DirEntry[str]) -> bool:
        try:
            if entry.is_symlink():
                self.resolve(entry.path)
            hidden = PARTIAL_WRITE.fullmatch(entry.name) or self.is_private(entry.path)
            return entry.is_file() and not hidden
        except (ToolError, OSError):
            return False


def _folder_name(scope: str) -> str:
    """A scope's folder: its name if that is safe on any file system, or else a slug and a hash."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", scope) and scope not in SKIPPED_FOLDERS:
        return scope
    digest = hashlib.sha256(scope.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub('[^a-z0-9]+', '-', scope.lower())[:40].strip('-')}+{digest}"


def _store_paths(folder: Path | None, root: Path) -> list[Path]:
    """The paths that belong to the store: its folder, or only its database files."""
    if folder is None:
        return []
    if not root.is_relative_to(folder):
        return [folder]
    # A store that shares the workspace's folder must not hide the user's files.
    endings = ("", "-wal", "-shm", "-journal")
    return [folder / f"{name}{ending}" for name in ("arc.db", "index.db") for ending in endings]


def _real(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # At a loop of links, realpath gives up and leaves the rest of the path unresolved.
    if Path(os.path.realpath(real)) != real:
        raise OSError("its links form a loop")
    return real


def _folded(path: str | Path) -> str:
    """The path in lower case with a final separator, for prefix tests on any file system."""
    return os.fspath(path).casefold().rstrip(os.sep) + os.sep
