"""Serving the page on loopback, to whoever has this launch's token and to no other site."""

import contextlib
import os
import secrets
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from arc._core.errors import ConfigError
from arc._facade.arc import Inspection
from arc._viewer.html import document
from arc._viewer.routes import routes

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest is in the document
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@contextlib.asynccontextmanager
async def serving(source: Inspection, port: int) -> AsyncIterator[str]:
    """Gives the page's address, with the token. Port 0 is any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Cannot use port {port}: {cause}. Give another, or none.") from None
    port, token, page = listener.getsockname()[1], secrets.token_urlsafe(24), document()

    async def index(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html")

    app = web.Application(middlewares=[_guard(port, token)])
    app.add_routes([web.get("/", index), *routes(source)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield f"http://127.0.0.1:{port}/?token={token}"
    finally:
        await runner.cleanup()


def _guard(port: int, token: str) -> Middleware:
    """The token is never a cookie, which a browser would also send to every other local port."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def refusal(request: web.Request) -> str | None:
        host, bearer = request.headers.get("Host"), request.headers.get("Authorization", "")
        given = bearer.removeprefix("Bearer ") or request.query.get("token", "")
        if host not in hosts:
            return f"This page is served only at 127.0.0.1:{port}."
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return "Other sites cannot use this page."
        if not (given.isascii() and secrets.compare_digest(given, token)):
            return "Open the whole address that `arc view` printed. Each launch has its own token."
        return None

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        problem = refusal(request)
        response = web.Response(status=403, text=problem) if problem else await handler(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return guard
