"""A download as text for a model. Everything here blocks, so it runs in a worker thread."""

import codecs
import io
from collections.abc import Sequence

from arc._core.errors import ToolError
from arc._tools.local.decoding import NotTextError, text_chunks
from arc._tools.web.download import Download

MAX_HTML_BYTES = 5_000_000
_HTML = ("text/html", "application/xhtml+xml")
_UNLABELLED = "application/octet-stream"


def readable(page: Download, encodings: Sequence[str]) -> str:
    if not page.body.strip():
        return f"{page.url} is empty."
    opens_as_html = page.body[:512].lstrip().lower().startswith((b"<!doctype html", b"<html"))
    if page.media_type in _HTML or (page.media_type == _UNLABELLED and opens_as_html):
        return _main_text(page, encodings)
    return _decoded(page, page.charset, encodings)


def _decoded(page: Download, declared: str | None, encodings: Sequence[str]) -> str:
    try:
        return "".join(text_chunks(io.BytesIO(page.body), page.url, _first(declared, encodings)))
    except NotTextError:
        raise ToolError(
            f"{page.url} is {page.media_type} ({len(page.body):,} bytes), which WebFetch cannot "
            "read as text. Look for an HTML or text version."
        ) from None


def _first(declared: str | None, encodings: Sequence[str]) -> Sequence[str]:
    try:
        codec = codecs.lookup(declared or "").name
    except (LookupError, ValueError):
        return encodings
    # On the web, the label Latin-1 means Windows-1252.
    return ["cp1252" if codec == "iso8859-1" else codec, *encodings]


def _main_text(page: Download, encodings: Sequence[str]) -> str:
    if len(page.body) > MAX_HTML_BYTES:
        raise ToolError(
            f"{page.url} is over {MAX_HTML_BYTES // 10**6} MB of HTML, the limit. "
            "Look for a version split into pages."
        )
    import trafilatura
    from charset_normalizer.utils import any_specified_encoding

    html = _decoded(page, page.charset or any_specified_encoding(page.body), encodings)
    tree = trafilatura.load_html(html)
    title = "" if tree is None else " ".join(tree.findtext(".//title", "").split())
    text = trafilatura.extract(
        tree, url=page.url, output_format="markdown", include_links=True, favor_recall=True
    )
    if not text:
        raise ToolError(
            f"{page.url} has no readable text. It may need JavaScript, which WebFetch does not run."
        )
    return f"Title: {title or '(none)'}\nURL: {page.url}\n\n{text}"
