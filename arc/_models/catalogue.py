"""What is known of each model: its price, its window and how hard it should think."""

from dataclasses import replace

from arc._core.errors import ConfigError
from arc._core.models import ModelRequest
from arc._core.settings import ModelTraits, Settings
from arc._core.usage import Price
from arc._models.names import canonical
from arc._models.prices import built_in_prices, built_in_windows

_ASSUMED_WINDOW = 200_000
_NO_TRAITS = ModelTraits()


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self.overrides = {canonical(name): price for name, price in settings.prices.items()}
        self.prices = {**built_in_prices(), **self.overrides}
        self.traits = {canonical(name): traits for name, traits in settings.models.items()}
        self._max_tokens = settings.max_tokens

    def required_price(self, model: str) -> Price:
        if model not in self.prices:
            raise ConfigError(
                f"A budget cannot be kept with {model}, which has no known price. Use a model "
                "that has one, or give its USD per million tokens in the settings: "
                f'prices={{"{model}": {{"input": 3, "output": 15}}}}.'
            )
        return self.prices[model]

    def max_output(self, model: str, wanted: int) -> int:
        traits = self.traits.get(model, _NO_TRAITS)
        return min(wanted, traits.max_output or wanted, (traits.context or 2 * wanted) // 2)

    def fitted(self, request: ModelRequest, model: str) -> ModelRequest:
        """The request as this model is to get it."""
        if model not in self.traits:
            return request
        max_tokens = self.max_output(model, request.max_tokens)
        return replace(request, max_tokens=max_tokens, effort=self.traits[model].effort)

    def context_limit(self, model: str) -> int:
        window = self._window(model) or _ASSUMED_WINDOW
        limit = window - min(self.max_output(model, self._max_tokens), window // 2)
        price = self.prices.get(model)
        return min(limit, (price and price.step_tokens) or limit)

    def largest_prompt(self, model: str) -> int:
        """A bound, so an unknown model is given the largest window."""
        # A user may state a small context to compact early, while the model takes more.
        stated = self.traits.get(model, _NO_TRAITS).context or 0
        windows = built_in_windows()
        return max(stated, windows.get(model) or max(windows.values()))

    def _window(self, model: str) -> int | None:
        return self.traits.get(model, _NO_TRAITS).context or built_in_windows().get(model)
