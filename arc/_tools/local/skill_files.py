"""The files of a thread's skills, which Read may open although they are outside the workspace."""

import os
from collections.abc import Sequence
from pathlib import Path

from arc._core.errors import ToolError
from arc._tools.context import Skill
from arc._tools.local.names import printable


def skill_file(skills: Sequence[Skill], path: str) -> Path | None:
    """The real location of `path`, if it is named as a file of one of these skills."""
    named = Path(path)
    for skill in skills:
        folder = skill.folder.resolve()
        for base in (Path(skill.mount), skill.folder.absolute(), folder):
            if named.is_relative_to(base):
                real = Path(os.path.realpath(folder / named.relative_to(base)))
                # Resolved again, as a loop of links leaves the rest of a path unresolved.
                if not real.is_relative_to(folder) or Path(os.path.realpath(real)) != real:
                    raise ToolError(f"{printable(path)} is outside the skill {skill.name}.")
                if not real.is_file():
                    names = sorted(os.listdir(real if real.is_dir() else folder))  # noqa: PTH208
                    where = "It" if real.is_dir() else skill.mount
                    held = printable(", ".join(names[:50]))
                    raise ToolError(f"{printable(path)} is not a file. {where} holds: {held}.")
                return real
    return None
