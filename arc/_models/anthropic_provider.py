"""One streamed attempt through the Anthropic SDK, which is imported on first use."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from arc._core.errors import ConfigError, ModelError, Suspended
from arc._core.models import ModelRequest
from arc._core.settings import Settings
from arc._models.body import request_body
from arc._models.credentials import api_key, check_credentials
from arc._models.failures import ApiError, TransientError, aside, classify
from arc._models.fold import GARBLED, Fold

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_CONNECT_SECONDS = 10.0
# aiohttp warns that a larger write holds the event loop.
_CHUNK_BYTES = 2**20
_KEY = re.compile(r"sk-ant-[\w-]+")


class AnthropicProvider:
    def __init__(self, settings: Settings, stall_seconds: float = 300.0) -> None:
        self._settings = settings
        self._stall_seconds = stall_seconds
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
        try:
            await send(client, body, fold)
        except anthropic.AnthropicError as error:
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
        import anthropic

        if settings.client is not None:
            copy: AsyncAnthropic = settings.client.with_options(max_retries=0)
            _ = copy.messages  # The first use imports the SDK's types.
            return copy
        try:
            return anthropic.AsyncAnthropic(
                api_key=api_key(settings),
                base_url=settings.base_url or None,
                max_retries=0,
                timeout=anthropic.Timeout(self._stall_seconds, connect=_CONNECT_SECONDS),
                # The SDK gives this client 1,000 connections, where aiohttp alone has 100.
                http_client=anthropic.DefaultAioHttpClient(),
            )
        except Exception as error:  # A profile, a proxy, certificates or the URL can be at fault.
            detail = aside(_KEY.sub("[key]", str(error)))
            raise ModelError(f"The Anthropic client could not be set up{detail}.") from None


async def _send_bytes(client: "AsyncAnthropic", body: bytes, fold: Fold) -> None:
    """Skips the SDK's copying of the history and its typed events, which are most of its cost."""
    from anthropic import AsyncStream

    stream = await client.post(
        "/v1/messages",
        content=body if len(body) <= _CHUNK_BYTES else _chunks(body),
        options={"headers": {"Content-Length": str(len(body))}},
        cast_to=object,
        stream=True,
        stream_cls=AsyncStream[object],
    )
    async with stream:
        async for event in stream:
            fold.add(event)


async def _chunks(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


async def _send_typed(client: "AsyncAnthropic", body: bytes, fold: Fold) -> None:
    """Clients for other platforms rewrite the request, so they need it as a dict."""
    stream = await client.messages.create(**from_json(body))
    async with stream:
        async for event in stream:
            fold.add(event.to_dict(warnings=False))


def _translated(error: Exception, client: "AsyncAnthropic", model: str) -> ModelError | Suspended:
    import anthropic

    host = client.base_url.netloc.decode()
    if isinstance(error, anthropic.APITimeoutError):
        return TransientError(f"The Anthropic API at {host} did not answer in time")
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
