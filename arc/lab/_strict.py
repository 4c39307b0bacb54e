"""A live run makes do when a part is slow or out of credit. A measurement must not."""

from collections.abc import Sequence
from dataclasses import dataclass

from arc._core.errors import ModelError, Suspended
from arc._core.memory import SearchIndex
from arc._core.models import Meter, ModelReply, ModelRequest, TextListener
from arc._core.records import Hit, HitKind
from arc._models.gateway import Gateway


@dataclass(frozen=True)
class IndexView:
    """Always waits for vectors, and finds `only` these kinds if any are given."""

    index: SearchIndex
    only: Sequence[HitKind] = ()

    async def search(
        self,
        scope: str,
        query: str,
        limit: int,
        kinds: Sequence[HitKind],
        wait: bool = True,
        by_words: bool = False,
    ) -> list[Hit]:
        return await self.index.search(scope, query, limit, self.only or kinds, by_words=by_words)

    async def purge(self, scope: str) -> None:
        await self.index.purge(scope)

    async def close(self) -> None:
        await self.index.close()


class StrictGateway(Gateway):
    """Fails when credit runs out, so that the rules' work is not scored as a model's."""

    async def ask(
        self, request: ModelRequest, meter: Meter, on_text: TextListener | None = None
    ) -> ModelReply:
        try:
            return await super().ask(request, meter, on_text)
        except Suspended as suspension:
            raise ModelError(str(suspension)) from None
