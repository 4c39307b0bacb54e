"""Tools that a setting names as "module:name"."""

import importlib
import operator
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from arc._core.errors import ConfigError


def imported(value: Any, setting: str, workspace: Path) -> Any:
    """What a string names, in the workspace or among the installed packages. Others pass."""
    if not isinstance(value, str):
        return value
    module_name, _, name = (part.strip() for part in value.partition(":"))
    if not all(part.isidentifier() for part in (*module_name.split("."), *name.split("."))):
        raise ConfigError(f'{setting} has {value!r}. Write "module:name", as in "my_tools:lookup".')
    if str(workspace) not in sys.path:
        sys.path.append(str(workspace))  # last, so that no file there shadows a package
    importlib.invalidate_caches()
    package = module_name.partition(".")[0]
    try:
        found = operator.attrgetter(name)(importlib.import_module(module_name))
    except Exception as error:
        _refuse_shadowed(package, setting, workspace)
        raise ConfigError(
            f"{setting} has {value!r}, which cannot be loaded from {workspace} or the installed "
            f"packages: {type(error).__name__}: {error}"
        ) from None
    _refuse_shadowed(package, setting, workspace)
    return found


def _refuse_shadowed(package: str, setting: str, workspace: Path) -> None:
    own = PathFinder.find_spec(package, [str(workspace)])
    if not (own and own.origin and package in sys.modules):
        return
    loaded = getattr(sys.modules[package], "__file__", None) or "Python itself"
    if Path(loaded).resolve() != Path(own.origin).resolve():
        raise ConfigError(
            f"{setting} names the module {package}, but this process has one of that name from "
            f"{loaded}. Rename {own.origin}."
        )
