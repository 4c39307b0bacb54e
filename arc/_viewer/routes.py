"""What the page may ask for, and do. Only the page uses these, so they are not public."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from arc._core.errors import ArcError, ConfigError, NotFoundError, StoreError
from arc._facade.arc import Inspection
from arc._facade.notebooks import notebook_json
from arc._tools.tool import describe_problems
from arc._viewer.batch import episode_or_batch_page
from arc._viewer.code import code_page
from arc._viewer.delivered import download, file_page
from arc._viewer.episode import orchestrator_page
from arc._viewer.figures import figures_page
from arc._viewer.forgetting import forget
from arc._viewer.html import encoded
from arc._viewer.overview import memory_list, overview
from arc._viewer.rows import grid_page, rows_page
from arc._viewer.source_pages import source_page
from arc._viewer.task import task_page
from arc._viewer.trace import for_people


class _Asked(BaseModel):
    """The query of a read, or the body of an action."""

    id: str = ""
    text: str = ""
    limit: Annotated[int, Field(ge=1, le=100_000)] = 50
    history: bool = False
    good: bool | None = None
    path: str = ""
    sha256: str = ""
    view: str = ""
    page: Annotated[int, Field(ge=1, le=1_000_000)] = 1


_Handler = Callable[[Inspection, _Asked], Awaitable[object]]


async def _why(source: Inspection, item_id: str) -> object:
    why = (await source.arc.memory.why(item_id)).model_dump()
    for each in why["tool_outputs"]:
        each["output"] = for_people(each["output"])
    return why | {"excerpt": for_people(why["excerpt"])}


async def _feedback(source: Inspection, asked: _Asked) -> object:
    if asked.good is None:
        raise ConfigError("Say whether the task was right or wrong.")
    return await source.arc.feedback(asked.id, good=asked.good, reason=asked.text)


_READS: dict[str, _Handler] = {
    "overview": lambda source, asked: overview(source, asked.limit),
    "task": lambda source, asked: task_page(source, asked.id),
    "orchestrator": lambda source, asked: orchestrator_page(source, asked.id),
    "episode": lambda source, asked: episode_or_batch_page(source, asked.id),
    "grid": lambda source, asked: grid_page(source, asked.id),
    "rows": lambda source, asked: rows_page(source, asked.id, asked.text),
    "passages": lambda source, asked: rows_page(source, asked.id, asked.text, with_sources=True),
    "source_page": lambda source, asked: source_page(source, asked.id, asked.path, asked.text),
    "figures": lambda source, asked: figures_page(source, asked.id),
    "code": lambda source, asked: code_page(source, asked.id),
    "notebook": lambda source, asked: notebook_json(source.arc, asked.id),
    "file": lambda source, asked: file_page(
        source, asked.id, asked.path, asked.sha256, asked.view, asked.page
    ),
    "download": lambda source, asked: download(source, asked.id, asked.path, asked.sha256),
    "memories": lambda source, asked: memory_list(source, asked.text, asked.history, asked.limit),
    "why": lambda source, asked: _why(source, asked.id),
}
_ACTIONS: dict[str, _Handler] = {
    "answer": lambda source, asked: source.arc.answer(asked.id, asked.text),
    "feedback": _feedback,
    "correct": lambda source, asked: source.arc.memory.correct(asked.id, asked.text),
    # A preview is posted too, since the text must not stand in an address.
    "forgetting": lambda source, asked: forget(source, asked.id, asked.text, dry_run=True),
    "forget": lambda source, asked: forget(source, asked.id, asked.text, dry_run=False),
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
