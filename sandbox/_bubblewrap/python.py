"""Finds a Python environment, and the least of the host that it needs in order to run."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from arc.sandbox._protocol import SandboxError

_ASK = (
    "import json, site, sys\n"
    "user = site.ENABLE_USER_SITE and site.getusersitepackages()\n"
    "print(json.dumps([sys.executable, user, sys.prefix, sys.base_prefix, sys.base_exec_prefix]))"
)
_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_MAX_LINKS = 40


@dataclass(frozen=True)
class Python:
    executable: Path
    paths: tuple[Path, ...]  # shown read-only, each at its own path
    user_site: str | None


def find_python(choice: Path | None) -> Python:
    """`choice` is an environment's folder or an interpreter. None means Arc's own."""
    # Not resolved: an environment's interpreter is a link to one that knows nothing of it.
    given = (choice or Path(sys.executable)).expanduser().absolute()
    if given.is_dir():
        given /= "bin/python" if (given / "bin/python").exists() else "bin/python3"
    try:
        answer = subprocess.run(
            [given, "-E", "-c", _ASK], cwd="/", capture_output=True, timeout=30, check=True
        )
        executable, user_site, *prefixes = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it does not answer as Python"
        raise SandboxError(
            f"The sandbox's Python, {given}, cannot run: {reason}. "
            "Set sandbox_python to a virtual environment's folder or to an interpreter."
        ) from None
    paths = [path for prefix in map(Path, prefixes) for path in _needed(prefix)]
    link = Path(executable)
    for _ in range(_MAX_LINKS):
        # A step on the way to the real interpreter may lie in neither prefix.
        if not any(map(link.is_relative_to, paths)):
            alias = link.parent.parent
            same = any(alias.samefile(prefix) for prefix in prefixes)
            paths += _needed(alias) if same else [link]
        if not link.is_symlink():
            break
        link = Path(os.path.normpath(link.parent / link.readlink()))
    user_site = user_site if user_site and Path(user_site).is_dir() else None
    paths += [Path(user_site)] if user_site else []
    return Python(Path(executable), tuple(dict.fromkeys(paths)), user_site)


def _needed(prefix: Path) -> list[Path]:
    """Never the whole prefix, which may be a home folder or the workspace itself."""
    parts: tuple[str, ...] = _PARTS
    if (prefix / "conda-meta").is_dir():
        parts += ("share", "etc", "ssl", "fonts", "libexec")
    return [prefix / part for part in parts if (prefix / part).exists()]
