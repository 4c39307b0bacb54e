"""The web tools, as a model sees them."""

import asyncio
from urllib.parse import unquote, unquote_plus

from arc._core.errors import ToolError
from arc._core.models import Models
from arc._core.settings import Settings
from arc._tools.context import ToolContext
from arc._tools.secrets import Masker, contains_mask
from arc._tools.tool import Tool, tool
from arc._tools.web.search import search_with_function, search_with_model

FETCH_SECONDS = 60
MAX_URL_LENGTH = 8_000
MAX_QUERY_LENGTH = 2_000


class WebTools:
    def __init__(self, settings: Settings, models: Models, masker: Masker) -> None:
        self._settings = settings
        self._models = models
        self._masker = masker
        self.tools: list[Tool] = [self.fetch]
        if callable(settings.web_search) or models.can_search("fast"):
            self.tools.append(self.search)

    @tool(name="WebFetch", read_only=True, needs_approval=True)
    async def fetch(self, url: str) -> str:
        """Fetch an http(s) URL: a page's main text as Markdown, or text, JSON or CSV as it is."""
        url = self._fit_to_send(url, "URL", MAX_URL_LENGTH)
        await asyncio.to_thread(_load_http_client)
        from arc._tools.web.content import readable
        from arc._tools.web.download import download

        try:
            async with asyncio.timeout(FETCH_SECONDS):
                page = await download(url, allow_private=self._settings.web_allow_private)
                return await asyncio.to_thread(readable, page, self._settings.encodings)
        except TimeoutError:
            raise ToolError(
                f"{url} took over {FETCH_SECONDS} seconds, the limit. Try another source."
            ) from None

    @tool(name="WebSearch", read_only=True)
    async def search(self, query: str, context: ToolContext) -> str:
        """Search the web. Returns findings with titles and URLs; read one with WebFetch."""
        query = self._fit_to_send(query, "query", MAX_QUERY_LENGTH)
        if callable(self._settings.web_search):
            return await search_with_function(self._settings.web_search, query)
        if context.thread._meter is None:
            raise ToolError("WebSearch works only inside a task, whose bill pays for it.")
        return await search_with_model(self._models, context.thread._meter, query)

    def _fit_to_send(self, text: str, what: str, limit: int) -> str:
        text = text.strip()
        if not text:
            raise ToolError(f"The {what} is empty.")
        if len(text) > limit:
            raise ToolError(f"The {what} is over {limit:,} characters, the limit. Shorten it.")
        for spelling in {text, unquote(text), unquote_plus(text), unquote(unquote(text))}:
            if contains_mask(spelling) or self._masker.mask(spelling) != spelling:
                raise ToolError(
                    f"The {what} holds a secret or its mask, so it was not sent. Leave that out."
                )
        return text


def _load_http_client() -> None:
    """Importing aiohttp reads the system's certificates, which would stall the event loop."""
    import aiohttp  # noqa: F401
