"""What `arc map` was given, and which files its relative paths mean."""

import os
from dataclasses import dataclass
from pathlib import Path

from arc._core.errors import ConfigError
from arc._facade.arguments import MapOptions


@dataclass(frozen=True)
class MapArguments:
    """A relative path starts in the workspace, unless it can only have been typed from here."""

    each: str | None
    rows: Path | None
    out: Path | None
    limit: int | None
    fresh: bool

    def options(self, workspace: Path) -> MapOptions:
        start = workspace = workspace.resolve()
        each, rows, out = self.each, self.rows, self.out
        if each and (inside := _within(workspace, each)):
            each, start = inside + "/" * each.endswith("/"), Path.cwd()
        if rows and not rows.is_absolute() and rows.exists():
            if (workspace / rows).exists() and not rows.samefile(workspace / rows):
                raise ConfigError(f"{rows} is both here and in the workspace. Give its full path.")
            rows, start = rows.absolute(), Path.cwd()
        if out:  # from where the input was found
            out = Path(_within(workspace, out) or start / out.expanduser())
        return MapOptions(each, rows, out, self.limit, self.fresh)


def _within(workspace: Path, typed: str | Path) -> str | None:
    """The workspace's name for a path that leads into it from the current folder."""
    path = Path(os.path.abspath(Path(typed).expanduser()))  # noqa: PTH100 (a link keeps its name)
    return str(path.relative_to(workspace)) if path.is_relative_to(workspace) else None
