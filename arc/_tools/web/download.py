"""One anonymous GET, with every hop checked before it is connected to."""

import socket
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.http import HttpProcessingError
from yarl import URL

from arc._core.errors import ToolError
from arc._tools.web.addresses import Address, checked_addresses, literal_address

MAX_BYTES = 20_000_000
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "Arc-WebFetch", "Accept": "text/html, text/*;q=0.9, */*;q=0.8"}
_MAX_HEADER_BYTES = 65_536  # the security policies of large sites pass aiohttp's default


@dataclass(frozen=True)
class Download:
    url: str  # after redirects
    media_type: str
    charset: str | None
    body: bytes


async def download(address: str, *, allow_private: bool) -> Download:
    url = _web_url(address, URL())
    for _ in range(MAX_REDIRECTS + 1):
        addresses = await checked_addresses(url.raw_host or "", allow_private=allow_private)
        try:
            async with _session(addresses) as web, web.get(url, allow_redirects=False) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    body = await _body(response)
                    return Download(str(url), response.content_type, response.charset, body)
                url = _web_url(response.headers["Location"], url)
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise ToolError(f"Cannot fetch {url}: {error}") from None
    raise ToolError(f"{address} redirects more than {MAX_REDIRECTS} times. Try another source.")


def _web_url(text: str, base: URL) -> URL:
    name = f"The redirect to {text[:200]!r}" if base else repr(text[:200])
    try:
        url = base.join(URL(text))
        host = url.raw_host or ""
        literal = literal_address(host)
        if literal is not None:
            url = url.with_host(str(literal))
    except ValueError as error:
        raise ToolError(f"{name} is not a valid URL: {error}.") from None
    if url.scheme not in ("http", "https") or not host:
        raise ToolError(f"{name} is not a web URL. It must start with https:// or http://.")
    # aiohttp takes any host with a colon for an address, and would not ask our resolver.
    if literal is None and ":" in host:
        raise ToolError(f"{name} is not a valid URL: its host is no name or address.")
    if url.raw_user is not None or url.raw_password is not None:
        raise ToolError("The URL holds a user name or password, and WebFetch sends neither.")
    return url


class _Checked(AbstractResolver):
    """Answers with what was checked, since a second lookup could answer otherwise."""

    def __init__(self, addresses: list[Address]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=str(address),
                port=port,
                family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


def _session(addresses: list[Address]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=_Checked(addresses), use_dns_cache=False),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,  # no .netrc, and no proxy to resolve the name again
        headers=_HEADERS,
        max_field_size=_MAX_HEADER_BYTES,
    )


async def _body(response: aiohttp.ClientResponse) -> bytes:
    if response.status >= 300:
        status = f"{response.status} {response.reason or ''}"[:100].strip()
        raise ToolError(f"{response.url} answered {status}. Check the URL, or try another source.")
    too_large = ToolError(
        f"{response.url} is over {MAX_BYTES // 10**6} MB, the limit. Look for a smaller version."
    )
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_chunked(1 << 16):  # already decompressed
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)
