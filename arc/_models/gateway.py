"""The one way to a model: resolve its name, ask until it answers, and charge every attempt."""

import contextlib

from arc._core.errors import ConfigError, ModelError
from arc._core.models import Meter, ModelChoice, ModelReply, ModelRequest, TextListener
from arc._core.settings import Settings
from arc._models.catalogue import Catalogue
from arc._models.failures import TransientError
from arc._models.fallbacks import Route
from arc._models.fold import PartialReply
from arc._models.provider import Provider
from arc._models.registry import Registry, can_search
from arc._models.relay import TextRelay
from arc._models.repair import repaired
from arc._models.retries import RetryPolicy
from arc._models.tab import Tab
from arc._models.tiers import Tiers
from arc._models.traffic import Peers, Traffic


class Gateway:
    def __init__(
        self, settings: Settings, provider: Provider | None = None, retry: RetryPolicy | None = None
    ) -> None:
        self._settings = settings
        self._catalogue = Catalogue(settings)
        self._tiers = Tiers(settings, self._catalogue.prices)
        self._provider = provider or Registry(settings)
        self._retry = retry or RetryPolicy(settings.max_retries)
        self._traffic = Traffic(settings.max_requests, self._tiers, self._retry)
        self._stand_ins: dict[str, str] = {}
        self.tiers = {tier: models[0] for tier, models in self._tiers.models.items()}
        if tier := next((name for name in self._catalogue.overrides if self._is_tier(name)), None):
            model = self.resolve(tier).model
            raise ConfigError(f"Prices go by model id, so write {model!r} in place of {tier!r}.")
        for name in self._catalogue.traits:
            if (model := self.resolve(name).model) != name:
                raise ConfigError(f"models goes by id, so write {model!r} in place of {name!r}.")

    def share_traffic(self, peers: Peers) -> None:
        self._traffic.peers = peers

    def with_settings(self, settings: Settings) -> "Gateway":
        """Other tiers, prices and limits, over this one's connections."""
        gateway = Gateway(settings, self._provider)
        gateway._traffic.peers, gateway._stand_ins = self._traffic.peers, self._stand_ins
        return gateway

    def resolve(self, name: str) -> ModelChoice:
        return self._tiers.resolve(name)

    def context_limit(self, name: str) -> int:
        return min(self._catalogue.context_limit(c.model) for c in self._tiers.choices(name))

    def max_output(self, name: str) -> int:
        wanted = self._settings.max_tokens
        return max(self._catalogue.max_output(c.model, wanted) for c in self._tiers.choices(name))

    def can_search(self, name: str) -> bool:
        return can_search(self._settings, self.resolve(name).model)

    def check_prices(self, *names: str) -> None:
        for name in (*names, *self.tiers):
            for choice in self._tiers.choices(name):
                self._catalogue.required_price(choice.model)

    def check_credentials(self) -> None:
        """Raises ConfigError if there is nothing to sign in with. Makes no request."""
        self._provider.check_credentials()

    async def look_up(self, name: str) -> str | None:
        """Ask the provider about a model, free of charge. Returns a warning, if there is one."""
        model = self.resolve(name).model
        warning = await self._provider.look_up(model)
        return warning or (None if model in self._catalogue.prices else "has no known price")

    async def close(self) -> None:
        """Release this event loop's connections. The gateway can be used again, from any loop."""
        await self._provider.close()

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        route = Route(self._tiers.choices(request.model), self._retry, self._stand_ins)
        tab = Tab(request, meter, self._catalogue)
        relay = TextRelay(on_text) if on_text else None
        while True:
            choice = route.choice
            try:
                fold = await self._attempt(choice, tab, relay)
                reply = _reply(fold, choice.model, tab)
            except ModelError as error:
                await route.recover(choice.model, error)
            else:
                if relay:
                    relay.finish()
                return reply

    async def _attempt(
        self, choice: ModelChoice, tab: Tab, relay: TextRelay | None
    ) -> PartialReply:
        if relay:
            relay.begin_attempt()
        fold = PartialReply(relay.send if relay else None, tab.request.on_begin)
        async with contextlib.AsyncExitStack() as held:
            # The budget comes first, so that a task short of money ties up no other's slots.
            with tab.waiting():
                request = await held.enter_async_context(tab.paying(choice, fold))
                await held.enter_async_context(self._traffic.turn(choice.model))
            try:
                await self._provider.stream(request, choice.model, fold)
            except TransientError:
                # A reply that has its stop reason is whole: asking again would pay for it twice.
                if fold.stop_reason is None:
                    raise
        return fold

    def _is_tier(self, name: str) -> bool:
        return name.lower() in self.tiers


def _reply(fold: PartialReply, model: str, tab: Tab) -> ModelReply:
    if fold.stop_reason is None:
        raise TransientError(f"The reply from {model} ended before it was complete")
    if fold.stop_reason == "schema_enforcement_failed":
        raise TransientError(f"The reply from {model} did not fit the output schema")
    content, stop_reason = repaired(fold.content(), fold.stop_reason, tab.request.messages)
    refusal = (fold.refusal_category or "unspecified") if stop_reason == "refusal" else None
    size = tab.latest.prompt_tokens + tab.latest.output_tokens
    return ModelReply(content, stop_reason, model, tab.usage, size, refusal)
