"""Model access: tiers, prices, retries and the Anthropic provider."""
