"""The Redis backend. Only making a `RedisStore` imports redis-py."""
