"""The text of a delivered report, whose figures are then checked."""

from pathlib import PurePosixPath

from arc._core.errors import ToolError
from arc._core.records import Artifact
from arc._sources.shown import without_notes
from arc._tools.documents.kinds import container_of
from arc._tools.documents.reader import DOCUMENTS, Document
from arc._tools.local.conflicts import version_of
from arc._tools.local.reading import open_regular, text_chunks
from arc._tools.local.workspace import Workspace


def report_text(artifact: Artifact, workspace: Workspace, encodings: list[str]) -> str:
    """Raises ToolError or OSError if it cannot be read."""
    path, name = workspace.resolve(artifact.path), artifact.path
    with open_regular(path, name) as file:
        if container := container_of(file, name):
            parsed = DOCUMENTS.parse(Document(file, name, container, version_of(file), path))
            return without_notes(f"\n{parsed.text}")[1:]
        text = "".join(text_chunks(file, name, encodings))
    if PurePosixPath(name).suffix.lower() not in (".html", ".htm") or not text.strip():
        return text
    from lxml.etree import LxmlError

    from arc._tools.documents.html_text import html_lines, parse_html

    try:
        lines = [line for line in html_lines(parse_html(text)) if isinstance(line, str)]
    except (LxmlError, RecursionError) as error:
        raise ToolError(f"{name} is not readable as HTML.") from error
    return without_notes("\n".join(["", *lines]))[1:]
