import pytest

from arc.stores import MemoryStore, RedisStore, SQLiteStore


def fake_redis(request):
    from fakeredis import FakeAsyncRedisConnection, FakeServer

    return RedisStore(
        "redis://fake", connection_class=FakeAsyncRedisConnection, server=FakeServer()
    )


# A new backend adds one line here: a function from pytest's request to a store.
BACKENDS = {
    "memory": lambda request: MemoryStore(),
    "sqlite": lambda request: SQLiteStore(request.getfixturevalue("tmp_path") / "store"),
    "fakeredis": fake_redis,
    "redis": lambda request: RedisStore(request.getfixturevalue("redis_url")),
}


@pytest.fixture(params=BACKENDS)
def _backend(request):
    return BACKENDS[request.param](request)


@pytest.fixture
async def store(_backend):
    yield _backend
    await _backend.close()


@pytest.fixture
async def sqlite(tmp_path):
    store = SQLiteStore(tmp_path / "store")
    yield store
    await store.close()
