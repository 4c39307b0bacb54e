import asyncio

import pytest

from arc.stores import MemoryStore, StoreError


class DyingStore:
    """One process's view of a store. From the fatal commit on, nothing it writes arrives."""

    def __init__(self, store, is_fatal, applied=False):
        self._store, self._is_fatal, self._applied = store, is_fatal, applied
        self.died, self.commits = asyncio.Event(), 0

    async def commit(self, scope, writes, fence=None):
        self._check()
        self.commits += 1
        is_fatal = self._is_fatal(self.commits, writes)
        await asyncio.sleep(0)
        self._check()
        if self._applied or not is_fatal:
            await self._store.commit(scope, writes, fence)
        if is_fatal:
            self.died.set()
        self._check()

    async def run(self, arc, prompt, **options):
        """Run a task and close the Arc, abandoning both at the store's death."""
        work = asyncio.create_task(arc.run(prompt, **options))
        death = asyncio.create_task(self.died.wait())
        await asyncio.wait([work, death], return_when=asyncio.FIRST_COMPLETED)
        death.cancel()
        work.cancel()
        [outcome] = await asyncio.gather(work, return_exceptions=True)
        await arc.close()
        assert self.died.is_set() or not isinstance(outcome, BaseException), outcome

    async def close(self):
        pass

    def _check(self):
        if self.died.is_set():
            raise StoreError("This process is dead.")


def _forwarded(name):
    async def method(self, *arguments, **keywords):
        self._check()
        return await getattr(self._store, name)(*arguments, **keywords)

    return method


for _name in vars(MemoryStore):
    if not _name.startswith("_") and _name not in vars(DyingStore):
        setattr(DyingStore, _name, _forwarded(_name))


@pytest.fixture
def dying():
    return DyingStore
