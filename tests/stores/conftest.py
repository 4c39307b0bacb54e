import pytest

from arc.stores import MemoryStore, RedisStore, SQLiteStore


def fake_redis(request):
    from fakeredis import FakeAsyncRedisConnection, FakeServer

    options = {"connection_class": FakeAsyncRedisConnection, "server": FakeServer()}
    return RedisStore("redis://fake", _options=options)


# A new backend adds one line here: a function from pytest's request to a store.
BACKENDS = {
    "memory": lambda request: MemoryStore(),
    "sqlite": lambda request: SQLiteStore(request.getfixturevalue("tmp_path") / "store"),
    "fakeredis": fake_redis,
    "redis": lambda request: RedisStore(request.getfixturevalue("redis_url")),
}


# Search sits above the store, so only the tests of catching up need more backends than one.
SEARCH_ON_EVERY_STORE = ("test_edits_deletions", "test_another_scope", "test_concurrent_searches")
# fakeredis takes seconds over these, and a real Redis runs the same script.
TOO_LARGE_TO_FAKE = ("test_get_answers_thousands", "test_a_wide_commit")


def pytest_generate_tests(metafunc):
    if "_backend" not in metafunc.fixturenames:
        return
    names = list(BACKENDS)
    file, test = metafunc.definition.path.name, metafunc.function.__name__
    if file != "test_conformance.py" or test.startswith(TOO_LARGE_TO_FAKE):
        names.remove("fakeredis")
    if file == "test_search.py" and not test.startswith(SEARCH_ON_EVERY_STORE):
        names = ["sqlite"]
    metafunc.parametrize("_backend", names, indirect=True)


@pytest.fixture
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
