"""Model access: tiers, prices, retries and providers."""
