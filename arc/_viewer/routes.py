"""What the page may ask for, and do. Only the page uses these, so they are not public."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from arc._core.errors import ArcError, ConfigError, NotFoundError, StoreError
from arc._facade.arc import Inspection
from arc._tools.tool import describe_problems
from arc._viewer.delivered import download, file_page
from arc._viewer.episode import episode_page, orchestrator_page
from arc._viewer.html import encoded
from arc._viewer.overview import memory_list, overview
from arc._viewer.task import task_page


class _Asked(BaseModel):
    """The query of a read, or the body of an action."""

    id: str = ""
    text: str = ""
    limit: Annotated[int, Field(ge=1, le=100_000)] = 50
    history: bool = False
    path: str = ""
    sha256: str = ""
    view: str = ""
    page: Annotated[int, Field(ge=1, le=1_000_000)] = 1


_Handler = Callable[[Inspection, _Asked], Awaitable[object]]


async def _forget(source: Inspection, item_id: str, dry_run: bool) -> object:
    await source.arc.memory.why(item_id)  # `forget` would take an unknown id as text to erase
    return await source.arc.memory.forget(item_id, dry_run=dry_run)


_READS: dict[str, _Handler] = {
    "overview": lambda source, asked: overview(source, asked.limit),
    "task": lambda source, asked: task_page(source, asked.id),
    "orchestrator": lambda source, asked: orchestrator_page(source, asked.id),
    "episode": lambda source, asked: episode_page(source, asked.id),
    "file": lambda source, asked: file_page(
        source, asked.id, asked.path, asked.sha256, asked.view, asked.page
    ),
    "download": lambda source, asked: download(source, asked.id, asked.path, asked.sha256),
    "memories": lambda source, asked: memory_list(source, asked.text, asked.history, asked.limit),
    "why": lambda source, asked: source.arc.memory.why(asked.id),
    "forgetting": lambda source, asked: _forget(source, asked.id, dry_run=True),
}
_ACTIONS: dict[str, _Handler] = {
    "answer": lambda source, asked: source.arc.answer(asked.id, asked.text),
    "correct": lambda source, asked: source.arc.memory.correct(asked.id, asked.text),
    "forget": lambda source, asked: _forget(source, asked.id, dry_run=False),
    "consolidate": lambda source, _: source.arc.memory.consolidate(retry_failed=True),
}
# The page names the file. A browser that is sent here must not show it, or it could run.
_ATTACHMENT = {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
}
_STATUSES = {NotFoundError: 404, ConfigError: 400, StoreError: 503}


def routes(source: Inspection) -> list[web.RouteDef]:
    def route(method: str, name: str, handler: _Handler) -> web.RouteDef:
        async def respond(request: web.Request) -> web.Response:
            try:
                status, value = 200, await handler(source, await _asked(request))
            except ArcError as error:
                status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 409)
                value = {"error": str(error)}
            if isinstance(value, io.IOBase):
                return web.Response(body=value, headers=_ATTACHMENT)
            text = await asyncio.to_thread(encoded, value, source.masker)
            return web.Response(status=status, text=text, content_type="application/json")

        return web.route(method, f"/api/{name}", respond)

    return [
        *(route("GET", name, handler) for name, handler in _READS.items()),
        *(route("POST", name, handler) for name, handler in _ACTIONS.items()),
    ]


async def _asked(request: web.Request) -> _Asked:
    try:
        if request.method == "GET":
            return _Asked.model_validate(dict(request.query))
        return _Asked.model_validate_json(await request.read())
    except ValidationError as error:
        raise ConfigError(f"The request is not valid: {describe_problems(error)}.") from None
