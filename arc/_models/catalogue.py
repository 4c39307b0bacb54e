"""What is known of each model: its price and its window."""

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._core.usage import Price
from arc._models.prices import built_in_prices, built_in_windows
from arc._models.tiers import without_provider

_ASSUMED_WINDOW = 200_000


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self.overrides = {without_provider(name): price for name, price in settings.prices.items()}
        self.prices = {**built_in_prices(), **self.overrides}
        self._max_tokens = settings.max_tokens

    def required_price(self, model: str) -> Price:
        if model not in self.prices:
            raise ConfigError(
                f"A budget cannot be kept with {model}, which has no known price. Use a model "
                "that has one, or give its USD per million tokens in the settings: "
                f'prices={{"{model}": {{"input": 3, "output": 15}}}}.'
            )
        return self.prices[model]

    def context_limit(self, model: str) -> int:
        window = built_in_windows().get(model, _ASSUMED_WINDOW)
        limit = window - min(self._max_tokens, window // 2)
        price = self.prices.get(model)
        return min(limit, (price and price.step_tokens) or limit)

    def largest_prompt(self, model: str) -> int:
        """A bound, so an unknown model is given the largest window."""
        windows = built_in_windows()
        return windows.get(model) or max(windows.values())
