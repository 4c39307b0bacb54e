"""From the name that a user or a model gives to a model id."""

import re
from collections.abc import Iterable

from arc._core.errors import ConfigError
from arc._core.models import ModelChoice
from arc._core.settings import Settings
from arc._core.text import did_you_mean, one_line

DEFAULT_TIERS = {
    "fast": "claude-haiku-5-5",
    "medium": "claude-sonnet-5-6",
    "strong": "claude-opus-5-6",
}
_PROVIDER = "anthropic:"
_ID = re.compile(r"[!-~]{1,2048}")
_MARK_OF_AN_ID = re.compile(r"[-\d/:]")


def without_provider(name: str) -> str:
    name = name.strip()
    return name[len(_PROVIDER) :].strip() if name.lower().startswith(_PROVIDER) else name


class Tiers:
    """Refuses, when made, any model setting that would not resolve."""

    def __init__(self, settings: Settings, priced_ids: Iterable[str]) -> None:
        overrides = {tier.strip().lower(): name for tier, name in settings.model_map.items()}
        if "" in overrides or len(overrides) < len(settings.model_map):
            raise ConfigError("In model_map, each tier needs a name of its own, in any case.")
        named = [settings.model, settings.thread_model, *overrides.values()]
        explicit = {without_provider(name) for name in named if ":" in name}
        self._ids = {*priced_ids, *explicit}
        self.models = dict(DEFAULT_TIERS)
        # Ids go first, so that a tier which names another tier follows that tier's override.
        tiers = {*DEFAULT_TIERS, *overrides}
        aliases = {tier: name for tier, name in overrides.items() if name.strip().lower() in tiers}
        ids = {tier: name for tier, name in overrides.items() if tier not in aliases}
        for group in (ids, aliases):
            self.models |= {t: self._setting(f"model_map.{t}", n) for t, n in group.items()}
        self._setting("model", settings.model)
        self._setting("thread_model", settings.thread_model)

    def resolve(self, name: str) -> ModelChoice:
        tier = name.strip().lower()
        if tier in self.models:
            return ModelChoice(tier, self.models[tier])
        model = without_provider(name)
        if _ID.fullmatch(model) and (model in self._ids or _MARK_OF_AN_ID.search(name)):
            return ModelChoice(model, model)
        shown = one_line(name, 80)
        raise ConfigError(
            f"Unknown model {shown!r}: use a tier ({', '.join(self.models)}) or a model id "
            f"such as {DEFAULT_TIERS['medium']}.{did_you_mean(shown, self.models)}"
        )

    def _setting(self, key: str, name: str) -> str:
        try:
            return self.resolve(name).model
        except ConfigError as error:
            raise ConfigError(f"Wrong setting {key}. {error}") from None
