"""`AGENTS.md` or `CLAUDE.md`: the user's, the project's, and those of folders that a thread reads.

What a conversation already holds is read off its messages, so a resume repeats nothing and what
a compaction drops comes back.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from arc._agent.journal import Conversation
from arc._core.errors import ToolError
from arc._core.models import Block, Message, section
from arc._core.text import well_formed
from arc._runtime.runtime import Runtime
from arc._tools.local.reading import open_regular, text_chunks
from arc._tools.local.sensitive import holds_credentials, is_credential_name

MAX_FILE_CHARS = 32_000
MAX_NESTED_CHARS = 64_000  # in one conversation; further files are only named

_NAMES = ("AGENTS.md", "CLAUDE.md")
# Not for nested files, where agents.md is more likely a page of documentation.
_SPELLINGS = tuple(
    spelling
    for name in _NAMES
    for spelling in (name, name.upper(), name.capitalize(), name.lower())
)
_IN_HOME = (".agents/AGENTS.md", ".codex/AGENTS.md", ".claude/CLAUDE.md")
_TAG = "instruction_files"
_NESTED = "<arc-notice>Instructions for the files under "
_MASK_SUFFIX = re.compile(r"(?<=\[masked secret )[0-9a-f]{6}")  # differs between processes
_WITHDRAWN = "There are no instruction files any more. The earlier ones no longer apply."


@dataclass
class Instructions:
    """The text of an instruction file, and what went wrong in finding it."""

    name: str = ""
    text: str = ""
    warnings: list[str] = field(default_factory=list)


class InstructionFiles:
    """Reads instruction files from the disk, so call it from a worker thread."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def opening(self) -> Instructions:
        own, project = self._first(_global_files(), inside=False), self._in_folder("", _SPELLINGS)
        parts = [
            f"{source} {each.name}:\n\n{each.text}"
            for source, each in (("From the user's own", own), ("From this project's", project))
            if each.text
        ]
        return Instructions(text="\n\n".join(parts), warnings=own.warnings + project.warnings)

    def nested(self, folders: Sequence[str]) -> dict[str, Instructions]:
        return {folder: self._in_folder(folder, _NAMES) for folder in folders}

    def _in_folder(self, folder: str, names: Sequence[str]) -> Instructions:
        try:
            real = self._runtime.workspace.resolve(folder or ".")
        except ToolError:
            return Instructions()
        return self._first((real / name for name in names), inside=True)

    def _first(self, paths: Iterable[Path], *, inside: bool) -> Instructions:
        workspace, found = self._runtime.workspace, Instructions()
        for path in filter(os.path.lexists, paths):
            name = workspace.relative(path) if inside else path.name
            try:
                real = workspace.resolve(path) if inside else Path(os.path.realpath(path))
                if inside and not real.is_relative_to(workspace.root):
                    raise ToolError("It links to a file outside the workspace.")
                if (
                    holds_credentials(workspace, path, real)
                    if inside
                    else is_credential_name(real.name)
                ):
                    raise ToolError("It links to a credentials file, or is in a folder of them.")
                text = self._text_of(real, name)
            except (ToolError, OSError) as error:
                shown = name if inside else well_formed(str(path))
                found.warnings.append(f"The instructions in {shown} were not used: {error}")
                continue
            if len(text) > MAX_FILE_CHARS:
                found.warnings.append(
                    f"Only the first {MAX_FILE_CHARS:,} characters of {name} were used."
                )
                text = f"{text[:MAX_FILE_CHARS]}\n[The file is cut here.]"
            return Instructions(name, text, found.warnings)
        return found

    def _text_of(self, path: Path, name: str) -> str:
        """A file's masked beginning. It is far over the limit, so no secret is cut unmasked."""
        with open_regular(path, name) as file:
            text = next(text_chunks(file, name, self._runtime.settings.encodings))
        return self._runtime.masker.mask(well_formed(text)).strip()


def instructions_section(text: str) -> list[Block]:
    return section(_TAG, text)


def unless_held(text: str, earlier: Sequence[Message]) -> list[Block]:
    """The section for these instructions, unless the messages hold it as it is now."""
    texts = (t.removeprefix("<arc-notice>").removesuffix("</arc-notice>") for t in _texts(earlier))
    held = [each for each in texts if each.startswith(f"<{_TAG}>")]
    blocks = section(_TAG, text or (_WITHDRAWN if held else ""))
    is_held = held and _MASK_SUFFIX.sub("", held[-1]) == _MASK_SUFFIX.sub("", blocks[0]["text"])
    return [] if is_held else blocks


def add_nested(thread: Conversation, by_folder: Mapping[str, Instructions]) -> None:
    """Give a thread the instructions of these folders, unless it has them."""
    known = thread.transcript.turn.evidence.warnings
    thread.warn(*(w for each in by_folder.values() for w in each.warnings if w not in known))
    if not any(each.text for each in by_folder.values()):
        return
    held = [text for text in _texts(thread.transcript.messages) if text.startswith(_NESTED)]
    headings = {text.partition("\n")[0] for text in held}
    room = MAX_NESTED_CHARS - sum(map(len, held))
    for folder, each in by_folder.items():
        heading = f"{_NESTED}{_plain(folder)}/, from {_plain(each.name)}:"
        if each.text and heading not in headings:
            body = each.text if len(each.text) <= room else "Read that file before you work there."
            room -= len(body)
            text = f"{heading.removeprefix('<arc-notice>')}\n{section(_TAG, body)[0]['text']}"
            thread.notify("instructions", text)


def _global_files() -> Iterator[Path]:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises where there is none)
    config = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    folder = (config if config.is_absolute() else home / ".config") / "arc"
    candidates = [*(folder / name for name in _SPELLINGS), *(home / name for name in _IN_HOME)]
    return filter(Path.is_absolute, candidates)


def folders_above(paths: Iterable[str]) -> list[str]:
    """The folders that hold these files, each after its parents, so the nearest speaks last."""
    own = dict.fromkeys(path.rpartition("/")[0] for path in paths if not path.startswith("/"))
    lines = (PurePosixPath(folder, "file").parents[-2::-1] for folder in own if folder)
    return list(dict.fromkeys(str(folder) for line in lines for folder in line))


def _texts(messages: Sequence[Message]) -> Iterator[str]:
    blocks = (block for message in messages if message.role == "user" for block in message.content)
    return (block["text"] for block in blocks if block["type"] == "text")


def _plain(name: str) -> str:
    return name.replace("<", "&lt;").replace("\n", "\\n")
