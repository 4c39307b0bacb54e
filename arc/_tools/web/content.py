"""A download as text for a model. Everything here blocks, so it runs in a worker thread."""

import codecs
import io
import re
from collections.abc import Sequence

from arc._core.errors import ToolError
from arc._tools.documents.kinds import container_of
from arc._tools.documents.reader import DOCUMENTS
from arc._tools.local.decoding import NotTextError, text_chunks
from arc._tools.web.download import Download

MAX_HTML_BYTES = 5_000_000  # converting takes many times a page's size in memory
MAX_DEPTH = 256  # of nested elements
_FURNITURE = (
    *("nav", "footer", "select", "svg"),
    *(f"[role={role}]" for role in ("navigation", "banner", "contentinfo", "search")),
)
_FRONT_MATTER = re.compile(r"\A---\n(?:.+\n)+?---\n")  # the library's list of <meta> tags
_HTML = ("text/html", "application/xhtml+xml")
_UNLABELLED = "application/octet-stream"


def readable(page: Download, encodings: Sequence[str]) -> str:
    if not page.body.strip():
        return f"{page.url} is empty."
    # A URL need not end in a file's extension, so the content alone decides.
    container = container_of(io.BytesIO(page.body), "download.docx")
    if container and container != "image":
        return DOCUMENTS.parse_bytes(page.body, page.url, container).text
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
    from charset_normalizer.utils import any_specified_encoding
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    html = _decoded(page, page.charset or any_specified_encoding(page.body), encodings)
    options = ConversionOptions(
        base_url=page.url,
        exclude_selectors=list(_FURNITURE),
        preprocessing=PreprocessingOptions(remove_forms=False),  # some sites are one big form
        compact_tables=True,
        inline_data_media="alt_text_only",
        max_depth=MAX_DEPTH,
    )
    result = convert(html, options)
    title = " ".join(((result.metadata and result.metadata.document.title) or "(none)").split())
    text = _FRONT_MATTER.sub("", result.content or "").strip()
    notes = "".join(f"\nNote: {warning.message}" for warning in result.warnings[:3])
    if not text:
        raise ToolError(
            f"{page.url} has no readable text. "
            f"It may need JavaScript, which WebFetch does not run.{notes}"
        )
    return f"Title: {title}\nURL: {page.url}{notes}\n\n{text}"
