"""The guards in a process's settings, by name, so that no worker runs a task without its own."""

import fnmatch
from collections.abc import Sequence

from arc._core.permissions import Rule
from arc._core.settings import Settings
from arc._core.text import derived_id


def guards_of(settings: Settings, tools: Sequence[str] | None = None) -> list[str]:
    """With `tools`, rules for other tools are left out."""
    names = {"a secrets setting"} if settings.secrets else set()  # a digest would confirm a guess
    for rule in () if isinstance(settings.permissions, str) else settings.permissions:
        if not isinstance(rule, Rule):
            names.add(f"the permission function {getattr(rule, '__name__', type(rule).__name__)}")
        elif rule.decision != "allow" and (tools is None or _is_for_any(rule, tools)):
            caller = sorted(rule.caller.items()) if isinstance(rule.caller, dict) else rule.caller
            digest = derived_id("rule", repr((sorted(rule.arguments.items()), caller)))
            names.add(f"the {rule.decision} rule for {rule.tool.lower()} ({digest})")
    return sorted(names)


def _is_for_any(rule: Rule, tools: Sequence[str]) -> bool:
    return bool(fnmatch.filter(map(str.lower, tools), rule.tool.lower()))
