"""Tokens and what they cost."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt


class Price(BaseModel):
    """USD per million tokens. Cache prices default to 1.25 and 0.1 times the input price."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    # A prompt of more than `step_tokens` is charged at `above_step`, all of it.
    step_tokens: PositiveInt | None = None
    above_step: "Price | None" = None


class Tokens(BaseModel):
    """Tokens by kind. `cost_usd` is None, never zero, when a model has no known price."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    web_searches: int = 0
    requests: int = 0
    cost_usd: float | None = 0.0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def add(self, other: "Tokens") -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cache_read_tokens += other.cache_read_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.web_searches += other.web_searches
        self.requests += other.requests
        if self.cost_usd is None or other.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd += other.cost_usd


class Charge(BaseModel):
    """One request on a task's bill."""

    payer: str  # "orchestrator", an episode id, or "consolidation"
    model: str
    tier: str  # the model id again, when it was named by id
    tokens: Tokens


class Usage(Tokens):
    """A total, and the same total broken down three ways."""

    by_model: dict[str, Tokens] = {}
    by_tier: dict[str, Tokens] = {}
    by_thread: dict[str, Tokens] = {}

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> "Usage":
        usage = cls()
        for charge in charges:
            usage.charge(charge)
        return usage

    def charge(self, charge: Charge) -> None:
        self.add(charge.tokens)
        for shares, key in (
            (self.by_model, charge.model),
            (self.by_tier, charge.tier),
            (self.by_thread, charge.payer),
        ):
            if key not in shares:
                shares[key] = Tokens()
            shares[key].add(charge.tokens)
