"""A process's place among workers: handing threads to them, or being one."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._core.store import Store
from arc._models.gateway import Gateway
from arc._orchestration.services import Services
from arc.stores import RedisStore

if TYPE_CHECKING:
    from arc._workers.crew import RedisCrew
    from arc._workers.link import Link
    from arc._workers.worker import Worker


class Workers:
    def __init__(self, settings: Settings, store: Store, models: Gateway) -> None:
        self._settings = settings
        self._url = store.url if isinstance(store, RedisStore) else None
        self._models = models
        self._link: Link | None = None
        self._crew: RedisCrew | None = None
        if settings.workers:
            self.join()

    @property
    def are_possible(self) -> bool:
        return self._url is not None

    def join(self) -> "Link":
        """From here on, request limits are shared with the other processes."""
        if self._url is None:
            raise ConfigError(
                "Workers need a Redis store. Give each process the same one, as in "
                "--store redis://localhost:6379/0."
            )
        if self._link is None:
            from arc._workers.link import Link
            from arc._workers.traffic import RedisPeers

            self._link = Link(self._url)
            self._models.share_traffic(RedisPeers(self._link, self._settings.worker_lease))
        return self._link

    async def crew(self) -> "RedisCrew":
        if self._crew is None:
            module = await asyncio.to_thread(import_module, "arc._workers.crew")
            self._crew = self._crew or module.RedisCrew(self.join(), self._settings)
        return self._crew

    async def worker(
        self,
        services: Callable[[str, Settings], Awaitable[Services]],
        consolidate: Callable[[str], None],
    ) -> "Worker":
        module = await asyncio.to_thread(import_module, "arc._workers.worker")
        worker: Worker = module.Worker(self.join(), self._settings, services, consolidate)
        return worker

    async def finish_errands(self) -> None:
        if self._crew:
            await self._crew.finish_errands()

    async def close(self) -> None:
        if self._link:
            await self._link.close()
