"""From the `hooks` setting to functions by name. A mistake fails here, before any request."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._core.text import did_you_mean
from arc._loop.hooks.reshaping import HistoryCheck
from arc._tools.importing import imported

NAMES = (
    "before_turn",
    "before_request",
    "transform_context",
    "after_response",
    "before_tool",
    "after_tool",
    "before_turn_end",
)
_NEAR_MISS = 0.8  # an object may have methods of its own, so only these count as typos


@dataclass(frozen=True)
class Hook:
    label: str  # such as hooks[0].before_tool
    function: Callable[[Any], Any]


class HookRegistry:
    def __init__(self, settings: Settings, check_history: HistoryCheck) -> None:
        self.check_history = check_history
        self.named: dict[str, list[Hook]] = {}
        self.has_logged_cache_warning = False
        setting = () if settings.hooks is None else settings.hooks
        holders = setting if isinstance(setting, list | tuple) else [setting]
        for position, given in enumerate(holders):
            place = f"hooks[{position}]"
            holder = imported(given, place, settings.workspace)
            for name, function in _functions_of(holder, place).items():
                self.named.setdefault(name, []).append(_checked(place, name, function))


def _functions_of(holder: Any, place: str) -> Mapping[str, Any]:
    if isinstance(holder, Mapping):
        return holder
    if inspect.isroutine(holder):
        return {holder.__name__: holder}
    if inspect.isclass(holder):
        raise ConfigError(f"{place} is a class. Give an instance: {holder.__name__}().")
    names = [name for name in dir(holder) if name in NAMES or _is_typo(holder, name)]
    found = {name: getattr(holder, name) for name in names if getattr(holder, name) is not None}
    if not found:
        raise ConfigError(
            f"{place}, a {type(holder).__name__}, has no hook. Give it one of: {', '.join(NAMES)}."
        )
    return found


def _is_typo(holder: Any, name: str) -> bool:
    is_near = difflib.get_close_matches(name.lower(), NAMES, n=1, cutoff=_NEAR_MISS)
    return bool(is_near) and name[0] != "_" and inspect.isroutine(getattr(holder, name, None))


def _checked(place: str, name: str, function: Any) -> Hook:
    if name not in NAMES:
        raise ConfigError(
            f"{place} has {name!r}, which is no hook.{did_you_mean(str(name), NAMES)} "
            f"The hooks are: {', '.join(NAMES)}."
        )
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"{place}.{name} must be a function of one argument.") from None
    except ValueError:
        pass  # a built-in that does not tell
    return Hook(f"{place}.{name}", function)
