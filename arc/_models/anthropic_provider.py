"""One streamed attempt through the Anthropic SDK, which is imported on first use."""

import asyncio
import functools
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from arc._core.collector import collecting_less_often
from arc._core.errors import ConfigError, ModelError, Suspended
from arc._core.models import ModelRequest
from arc._core.settings import Settings
from arc._models.body import request_body
from arc._models.credentials import api_key, check_credentials
from arc._models.failures import ApiError, TransientError, aside, classify
from arc._models.fold import GARBLED, Fold
from arc._models.watchdog import watchdog

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_CONNECT_SECONDS = 10.0
# Pings satisfy the socket's timeout, so the wait for an event has a limit too: this many of those.
_TIMEOUTS_OF_PINGS = 2
# aiohttp warns that a larger write holds the event loop.
_CHUNK_BYTES = 2**20
_KEY = re.compile(r"sk-ant-[\w-]+")


class AnthropicProvider:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Connections belong to the event loop that opened them.
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[AsyncAnthropic]] = {}
        self._closers: dict[asyncio.AbstractEventLoop, AsyncGenerator[None]] = {}

    def check_credentials(self) -> None:
        check_credentials(self._settings)

    async def stream(self, request: ModelRequest, model: str, fold: Fold) -> None:
        body = request_body(request, model)
        client = await self._client()
        import anthropic

        send = _send_bytes if self._settings.client is None else _send_typed
        patience = self._settings.stream_timeout * _TIMEOUTS_OF_PINGS

        def receive(event: object) -> None:
            feed_watchdog()
            fold.add(event)

        try:
            async with watchdog(patience, _too_slow(client)) as feed_watchdog:
                fold.may_be_billed = True
                await send(client, body, receive)
        except anthropic.AnthropicError as error:
            fold.may_be_billed = not _was_turned_away(error)
            raise _translated(error, client, model) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise TransientError(GARBLED) from None

    async def look_up(self, model: str) -> str | None:
        client = await self._client()
        import anthropic

        try:
            found = (await client.models.retrieve(model, timeout=_CONNECT_SECONDS)).to_dict()
        except anthropic.AnthropicError as error:
            raise _translated(error, client, model) from None
        return f"retires on {str(found['retires_at'])[:10]}" if found.get("retires_at") else None

    async def close(self) -> None:
        if closer := self._closers.get(asyncio.get_running_loop()):
            await closer.aclose()

    async def _closing(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its open generators as it ends, so even an unclosed Arc leaks nothing."""
        try:
            yield
        finally:
            del self._closers[loop]
            building = self._clients.pop(loop)
            await asyncio.wait([building])
            if building.exception() is None and self._settings.client is None:
                await building.result().close()

    async def _client(self) -> "AsyncAnthropic":
        loop = asyncio.get_running_loop()
        building = self._clients.get(loop)
        if building is None or (building.done() and building.exception()):
            # Importing the SDK and loading certificates would hold the loop for a second or more.
            building = self._clients[loop] = loop.run_in_executor(None, self._build_client)
        if loop not in self._closers:
            self._closers[loop] = self._closing(loop)
            await anext(self._closers[loop])
        return await asyncio.shield(building)

    def _build_client(self) -> "AsyncAnthropic":
        settings = self._settings
        try:
            self.check_credentials()
        except ConfigError as error:
            raise ModelError(str(error)) from None
        with collecting_less_often():
            import anthropic

        if settings.client is not None:
            timeout = anthropic.Timeout(settings.client.timeout)
            timeout.read = min(timeout.read or settings.stream_timeout, settings.stream_timeout)
            copy: AsyncAnthropic = settings.client.with_options(max_retries=0, timeout=timeout)
            _ = copy.messages  # The first use imports the SDK's types.
            return copy
        try:
            return anthropic.AsyncAnthropic(
                api_key=api_key(settings),
                base_url=settings.base_url or None,
                max_retries=0,
                open_telemetry=False,
                timeout=anthropic.Timeout(settings.stream_timeout, connect=_CONNECT_SECONDS),
                # The SDK gives this client 1,000 connections, where aiohttp alone has 100.
                http_client=anthropic.DefaultAioHttpClient(),
            )
        except Exception as error:  # A profile, a proxy, certificates or the URL can be at fault.
            detail = aside(_KEY.sub("[key]", str(error)))
            raise ModelError(f"The Anthropic client could not be set up{detail}.") from None


async def _send_bytes(
    client: "AsyncAnthropic", body: bytes, receive: Callable[[object], None]
) -> None:
    """Skips the SDK's copying of the history and its typed events, which are most of its cost."""
    from anthropic import AsyncStream

    stream = await client.post(
        _messages_url(client.base_url),
        content=body if len(body) <= _CHUNK_BYTES else _chunks(body),
        options={"headers": {"Content-Length": str(len(body))}},
        cast_to=object,
        stream=True,
        stream_cls=AsyncStream[object],
    )
    async with stream:
        async for event in stream:
            receive(event)


@functools.lru_cache(maxsize=8)
def _messages_url(base_url: object) -> str:
    """Given whole, so that the SDK does not join and parse it twice for each request."""
    return f"{str(base_url).rstrip('/')}/v1/messages"


async def _chunks(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


async def _send_typed(
    client: "AsyncAnthropic", body: bytes, receive: Callable[[object], None]
) -> None:
    """Clients for other platforms rewrite the request, so they need it as a dict."""
    stream = await client.messages.create(**from_json(body))
    async with stream:
        async for event in stream:
            receive(event.to_dict(warnings=False))


def _was_turned_away(error: Exception) -> bool:
    """Whether the model certainly never saw the request: an HTTP error, or no connection."""
    import aiohttp
    import anthropic
    import httpx2

    if isinstance(error, anthropic.APIStatusError):
        return error.status_code != 200
    cause = error.__cause__
    # The SDK's aiohttp transport also calls it a ConnectError when an open connection drops.
    if isinstance(cause, httpx2.ConnectError) and isinstance(cause.__cause__, aiohttp.ClientError):
        return isinstance(cause.__cause__, aiohttp.ClientConnectorError)
    unconnected = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
    return isinstance(cause, (*unconnected, httpx2.ProxyError, httpx2.UnsupportedProtocol))


def _too_slow(client: "AsyncAnthropic") -> str:
    return f"The Anthropic API at {client.base_url.netloc.decode()} did not answer in time"


def _translated(error: Exception, client: "AsyncAnthropic", model: str) -> ModelError | Suspended:
    import anthropic

    host = client.base_url.netloc.decode()
    if isinstance(error, anthropic.APITimeoutError):
        return TransientError(_too_slow(client))
    if isinstance(error, anthropic.APIConnectionError):
        return TransientError(f"The connection to the Anthropic API at {host} failed")
    if isinstance(error, anthropic.APIStatusError):
        reported = ApiError(
            error.status_code,
            error.type or "",
            error.error_code or "",
            _without_keys(error.api_message or "", client),
            _retry_after(error.response.headers),
        )
        return classify(reported, model)
    return ModelError(f"The Anthropic client failed{aside(_without_keys(str(error), client))}.")


def _without_keys(text: str, client: object) -> str:
    for name in ("api_key", "auth_token"):
        if key := getattr(client, name, None):
            # Lookarounds keep a placeholder key such as "x" from eating parts of words.
            text = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", "[key]", text)
    return _KEY.sub("[key]", text)


def _retry_after(headers: Any) -> float | None:
    try:
        return float(headers["retry-after"])
    except (KeyError, ValueError):
        return None
