"""What the viewer needs to know of forgetting, beyond `Memory.forget`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import lru_cache

from arc._core.errors import ArcError
from arc._core.records import Forgotten
from arc._facade.arc import Inspection
from arc._tools.secrets import Masker
from arc.consolidation._control.concealing import concealed
from arc.consolidation._control.eraser import Eraser
from arc.consolidation._control.lookup import stored_rows

_MAX_HASHES = 20_000_000


class TooLongToSearchError(ArcError):
    """A concealing masker raises it."""


async def concealing(source: Inspection) -> Inspection:
    """Its masker also hides what was forgotten. That is slow, so it is only for files."""
    marks = await source.repository.forgotten.all()
    return replace(source, masker=_Concealing(source.masker, marks)) if marks else source


async def holders(source: Inspection, texts: Sequence[str]) -> AsyncIterator[tuple[str, str, str]]:
    """Each text, with the kind and id of each record that holds it, or with "log" and its name."""
    repository = source.repository
    erasers = {text: Eraser([text], whole_words=False) for text in texts}

    def held(stored: Sequence[tuple[str, bytes]]) -> list[tuple[str, str]]:
        decoded = ((name, data.decode(errors="replace")) for name, data in stored)
        return [(t, name) for name, data in decoded for t in erasers if erasers[t].finds(data)]

    for table in repository.tables.values() if texts else ():
        async for rows in stored_rows(table):
            for text, name in await asyncio.to_thread(held, [(r.id, r.data or b"") for r in rows]):
                yield text, table.kind, name
    for log in await repository.store.logs(repository.scope) if texts else ():
        entries = b"\n".join(await repository.store.read(repository.scope, log))
        for text, _ in await asyncio.to_thread(held, [(log, entries)]):
            yield text, "log", log


class _Concealing(Masker):
    def __init__(self, masker: Masker, marks: Sequence[Forgotten]) -> None:
        self.phrases, self._masker = masker.phrases, masker
        self._marks = tuple(mark.model_dump_json() for mark in marks)
        self._literals = sum(mark.length > 0 for mark in marks)

    def mask(self, text: str) -> str:
        if len(text) * self._literals > _MAX_HASHES:
            raise TooLongToSearchError("It is too long to be searched for what was forgotten.")
        hide = _concealed if len(text) > 10_000 else _concealed.__wrapped__
        return hide(self._masker.mask(text), self._marks)


@lru_cache(maxsize=2)  # each page of a file needs the whole of it
def _concealed(text: str, marks: tuple[str, ...]) -> str:
    return concealed(text, [Forgotten.model_validate_json(mark) for mark in marks])
