"""What a server returned, as text and images that the API accepts."""

import base64

from mcp import types

from arc._core.errors import ToolError
from arc._core.models import Block
from arc._tools.context import ToolContext
from arc._tools.documents.allowance import ImageAllowance
from arc._tools.documents.reader import DOCUMENTS, Parsed
from arc._tools.tool import ToolOutput, as_text


def output_of(
    result: types.CallToolResult, allowance: ImageAllowance, context: ToolContext
) -> ToolOutput:
    """It blocks while images are decoded."""
    lines: list[str] = []
    media: list[Block] = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        kind = getattr(part, "mime_type", None) or "binary"
        if isinstance(part, types.TextContent | types.TextResourceContents):
            lines.append(part.text)
        elif isinstance(part, types.ResourceLink):
            lines.append(f"[Link to {part.name}: {part.uri}]")
        elif result.is_error or not kind.startswith("image/"):
            lines.append(f"[Content of the type {kind} was left out.]")
        else:
            try:
                image = _image(
                    part.blob if isinstance(part, types.BlobResourceContents) else part.data
                )
                allowance.take("The image", context)
            except ToolError as error:
                lines.append(f"[{error}]")
            else:
                lines.append(image.text)
                media.append(image.block)
    context.evidence.images = len(media)
    if result.structured_content is not None and not _is_said(result):
        lines.append(as_text(result.structured_content))
    return ToolOutput("\n".join(lines), bool(result.is_error), tuple(media))


def _is_said(result: types.CallToolResult) -> bool:
    """Most servers repeat structured content as text, but some give only a caption."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    data = result.structured_content
    only_wraps = isinstance(data, dict) and data.keys() == {"result"}
    return any(only_wraps or text.lstrip().startswith(("{", "[")) for text in texts)


def _image(encoded: str) -> Parsed:
    """Decoded and encoded again, as `Read` does: a bad one would fail every later request."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise ToolError("The image was left out: it is not base64.") from None
    return DOCUMENTS.parse_bytes(data, "The image", "image")
