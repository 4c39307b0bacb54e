"""The one way to a model: resolve its name, ask until it answers, and charge every attempt."""

import asyncio
from dataclasses import dataclass, field

from arc._core.errors import ConfigError, ModelError
from arc._core.models import Meter, ModelChoice, ModelReply, ModelRequest, TextListener
from arc._core.settings import Settings
from arc._core.usage import Charge, Tokens
from arc._models.anthropic_provider import AnthropicProvider
from arc._models.failures import RetentionError, TransientError
from arc._models.fold import Fold
from arc._models.prices import built_in_prices, priced
from arc._models.provider import Provider
from arc._models.relay import TextRelay
from arc._models.repair import repaired
from arc._models.retries import RetryPolicy
from arc._models.tiers import Tiers, without_provider

_WINDOW_TOKENS = 1_000_000
_WITHOUT_RETENTION = {"claude-opus-5-6": "claude-opus-5-5"}


@dataclass
class _Question:
    """What the attempts at one request share."""

    request: ModelRequest
    meter: Meter
    relay: TextRelay | None
    usage: Tokens = field(default_factory=Tokens)


class Gateway:
    def __init__(
        self, settings: Settings, provider: Provider | None = None, retry: RetryPolicy | None = None
    ) -> None:
        overrides = {without_provider(name): price for name, price in settings.prices.items()}
        self._prices = {**built_in_prices(), **overrides}
        self._tiers = Tiers(settings, self._prices)
        self._provider = provider or AnthropicProvider(settings)
        self._retry = retry or RetryPolicy(settings.max_retries)
        self._stand_ins: dict[str, str] = {}
        self.tiers: dict[str, str] = self._tiers.models
        if tier := next((name for name in overrides if name.lower() in self.tiers), None):
            model = self.resolve(tier).model
            raise ConfigError(f"Prices go by model id, so write {model!r} in place of {tier!r}.")

    def resolve(self, name: str) -> ModelChoice:
        return self._tiers.resolve(name)

    def context_limit(self, name: str) -> int:
        price = self._prices.get(self.resolve(name).model)
        return (price and price.step_tokens) or _WINDOW_TOKENS

    def check_credentials(self) -> None:
        """Raises ConfigError if there is nothing to sign in with. Makes no request."""
        self._provider.check_credentials()

    async def look_up(self, name: str) -> str | None:
        """Ask the provider about a model, free of charge. Returns a warning, if there is one."""
        model = self.resolve(name).model
        warning = await self._provider.look_up(model)
        return warning or (None if model in self._prices else "has no known price")

    async def close(self) -> None:
        """Release this event loop's connections. The gateway can be used again, from any loop."""
        await self._provider.close()

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        chosen = self.resolve(request.model)
        question = _Question(request, meter, TextRelay(on_text) if on_text else None)
        failures = 0
        while True:
            choice = self._available(chosen)
            try:
                return await self._attempt(question, choice)
            except RetentionError:
                if choice.model not in _WITHOUT_RETENTION:
                    raise
                self._stand_ins[choice.model] = _WITHOUT_RETENTION[choice.model]
            except TransientError as error:
                failures += 1
                if failures > self._retry.max_retries:
                    tries = f", after {failures} attempts" if failures > 1 else ""
                    raise ModelError(f"{error.problem}{tries}.") from None
                await asyncio.sleep(self._retry.wait(failures, error.retry_after))

    def _available(self, choice: ModelChoice) -> ModelChoice:
        model = self._stand_ins.get(choice.model, choice.model)
        return ModelChoice(model if choice.tier == choice.model else choice.tier, model)

    async def _attempt(self, question: _Question, choice: ModelChoice) -> ModelReply:
        fold = await self._stream(question, choice)
        if fold.stop_reason is None:
            raise TransientError(f"The reply from {choice.model} ended before it was complete")
        if fold.stop_reason == "schema_enforcement_failed":
            raise TransientError(f"The reply from {choice.model} did not fit the output schema")
        if question.relay:
            question.relay.finish()
        content, stop_reason = repaired(fold.content(), fold.stop_reason, question.request.messages)
        refusal = (fold.refusal_category or "unspecified") if stop_reason == "refusal" else None
        counted = priced(fold.usage, None)
        size = counted.prompt_tokens + counted.output_tokens
        return ModelReply(content, stop_reason, choice.model, question.usage, size, refusal)

    async def _stream(self, question: _Question, choice: ModelChoice) -> Fold:
        relay = question.relay
        if relay:
            relay.begin_attempt()
        fold = Fold(relay.send if relay else None)
        try:
            await self._provider.stream(question.request, choice.model, fold)
        except TransientError:
            # A reply that has its stop reason is whole: asking again would pay for it twice.
            if fold.stop_reason is None:
                raise
        finally:
            self._charge(question, choice, fold)
        return fold

    def _charge(self, question: _Question, choice: ModelChoice, fold: Fold) -> None:
        if not fold.usage:
            return
        tokens, meter = priced(fold.usage, self._prices.get(choice.model)), question.meter
        question.usage.add(tokens)
        meter.charge(Charge(payer=meter.payer, model=choice.model, tier=choice.tier, tokens=tokens))
