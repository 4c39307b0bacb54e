"""From the `policy` setting to a policy."""

from collections.abc import Callable

from arc._core.errors import ConfigError
from arc._core.text import did_you_mean
from arc.consolidation._policies.baselines import KeepAll, KeepNone, RareWords, Recent
from arc.consolidation._policies.model import ByFastTier
from arc.consolidation._policies.protocol import Policy
from arc.consolidation._policies.rules import Rules

POLICIES: dict[str, Callable[[], Policy]] = {
    "model": ByFastTier,
    "rules": Rules,
    "keep-all": KeepAll,
    "recent": Recent,
    "rare-words": RareWords,
    "none": KeepNone,
}


def policy_named(name: str) -> Policy:
    """One of the policies that ship with Arc."""
    make = POLICIES.get(name.strip().lower().replace("_", "-"))
    if make is None:
        known, hint = ", ".join(POLICIES), did_you_mean(name, POLICIES)
        raise ConfigError(f"Unknown policy {name!r}: the policies are {known}.{hint}")
    return make()


def chosen_policy(setting: object, has_model: Callable[[], bool]) -> Policy:
    if isinstance(setting, str):
        if setting.strip().lower() == "auto":
            return policy_named("model" if has_model() else "rules")
        return policy_named(setting)
    if isinstance(setting, type) or not isinstance(setting, Policy):
        raise ConfigError(
            f"policy must be a name or an instance with a `propose` method, not {setting!r}."
        )
    return setting
