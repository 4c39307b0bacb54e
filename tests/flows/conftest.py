import tomllib

import pytest

from arc import Flow
from arc.stores import MemoryStore


@pytest.fixture
def flow():
    return lambda text: Flow(**tomllib.loads(text))


class CuttableStore(MemoryStore):
    """Keeps a task's commits, each with what `observe` saw of the world outside the store.

    Concurrent writes share commits as timing has it, so the nth commit of one run is not that
    of the next. Only the cuts of a single run are sure to leave none out.
    """

    def __init__(self, observe):
        super().__init__()
        self._observe, self._commits = observe, []

    async def commit(self, scope, writes, fence=None):
        await super().commit(scope, writes, fence)
        if fence and fence.name.startswith("task:"):
            self._commits.append((scope, list(writes), self._observe()))

    async def cuts(self):
        """The store and the world as a crash just after each commit would have left them."""
        for count, (*_, world) in enumerate(self._commits, 1):
            store = MemoryStore()
            for scope, writes, _ in self._commits[:count]:
                await store.commit(scope, writes)
            yield store, world


@pytest.fixture
def cuttable():
    return CuttableStore
