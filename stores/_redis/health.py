"""Whether a Redis server is set up to keep what it is given."""

from redis.asyncio import Redis
from redis.exceptions import ResponseError

_NO_PERSISTENCE = "Redis has no persistence, so a restart loses everything. Set appendonly yes."
_NO_AOF = "Redis has no append-only file, so a crash loses recent work. Set appendonly yes."
_UNKNOWN = (
    "Redis does not let Arc read its settings. Check that it has appendonly yes and "
    "maxmemory-policy noeviction."
)


async def risks(redis: Redis) -> list[str]:
    # Hosted servers often forbid CONFIG, and INFO tells all but the snapshot schedule.
    try:
        info = await redis.info()
    except ResponseError:
        info = {}
    try:
        config = await redis.config_get("save", "appendonly", "maxmemory", "maxmemory-policy")
    except ResponseError:
        config = {}
    has_aof = info.get("aof_enabled", {"yes": 1, "no": 0}.get(config.get("appendonly") or ""))
    policy = info.get("maxmemory_policy", config.get("maxmemory-policy"))
    has_limit = str(info.get("maxmemory", config.get("maxmemory"))) != "0"
    found = [_UNKNOWN] if has_aof is None or policy is None else []
    if has_aof == 0:
        found.append(_NO_PERSISTENCE if config.get("save") == "" else _NO_AOF)
    if policy not in (None, "noeviction") and has_limit:
        found.append(
            f"Redis may evict Arc's data when it is full (maxmemory-policy is {policy}). "
            "Set maxmemory-policy noeviction."
        )
    return found
