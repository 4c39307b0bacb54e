import pytest

from arc.stores import MemoryStore, SQLiteStore

# A new backend adds one line here: a function from a scratch folder to a store.
BACKENDS = {
    "memory": lambda folder: MemoryStore(),
    "sqlite": SQLiteStore,
}


@pytest.fixture(params=BACKENDS)
async def store(request, tmp_path):
    store = BACKENDS[request.param](tmp_path / "store")
    yield store
    await store.close()


@pytest.fixture
async def sqlite(tmp_path):
    store = SQLiteStore(tmp_path / "store")
    yield store
    await store.close()
