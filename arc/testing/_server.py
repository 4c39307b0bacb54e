"""Serves the scripted API on loopback, from a thread of its own."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from typing import Self

from aiohttp import web

from arc.testing._api import MessagesApi
from arc.testing._script import Script

_BACKLOG = 4096
# aiohttp reads a timeout of zero as "wait for ever".
_SHUTDOWN_SECONDS = 0.01


class ScriptedServer(MessagesApi):
    """An Anthropic Messages server that answers from `script`.

    It has its own thread and event loop, so it serves sync code, async code and subprocesses.
    Each answer waits `latency` seconds. With `record=False`, `requests` stays empty.
    """

    def __init__(
        self,
        script: "Script | None" = None,
        *,
        latency: float = 0.0,
        record: bool = True,
        context_window: int = 1_000_000,
    ) -> None:
        super().__init__(script, latency, record, context_window)
        self._port: int | None = None
        self._thread: threading.Thread | None = None
        self._stop: Future[None] = Future()

    @property
    def url(self) -> str:
        if self._port is None:
            raise RuntimeError("The server has not started: use `with`, or call start().")
        return f"http://127.0.0.1:{self._port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an Anthropic client in another process at this server."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "scripted-key"}

    def start(self) -> Self:
        if self._thread is None:
            # Listening first means that early callers queue while the thread starts.
            listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
            self._port = listener.getsockname()[1]
            self._stop = Future()
            self._thread = threading.Thread(
                target=asyncio.run, args=(self._serve(listener),), name="scripted", daemon=True
            )
            self._thread.start()
        return self

    def close(self) -> None:
        """Stop serving, and drop the requests that are still waiting."""
        if self._thread is not None:
            self._stop.set_result(None)
            self._thread.join()
            self._thread = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def _serve(self, listener: socket.socket) -> None:
        runner = web.AppRunner(
            self._application(),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        with listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener, backlog=_BACKLOG).start()
                await asyncio.wrap_future(self._stop)
            finally:
                await runner.cleanup()
