"""The local file tools, showing and changing a path's content as the thread's commands have it."""

import asyncio
import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from arc._core.errors import ToolError
from arc._core.settings import Settings
from arc._core.text import well_formed
from arc._tools.context import Overlay, ToolContext
from arc._tools.documents.kinds import why_not_text
from arc._tools.local.reading import NotTextError, TextFile
from arc._tools.local.workspace import Workspace
from arc._tools.local.write_tools import (
    codec_of,
    read_whole,
    refuse_document,
    replace_once,
    saved_like,
)
from arc._tools.masking import refuse_new_masks
from arc._tools.rules import decide
from arc._tools.tool import Tool, ToolResponse
from arc.sandbox._bridge.destination import ArtifactDestination
from arc.sandbox._bridge.paths import OUTPUTS, at_home, on_host
from arc.sandbox._bridge.pending import Pending
from arc.sandbox._bridge.session import Session
from arc.sandbox._protocol import SandboxError

_FETCH_SECONDS = 600.0


@dataclass
class BridgedFiles:
    """Wraps Read, Write, Edit, Glob and Grep for one thread."""

    workspace: Workspace
    settings: Settings
    home: ArtifactDestination
    session: Session

    def wrap(self, local: Tool) -> Tool:
        return replace(local, function=partial(self._call, local), context_parameter="call")

    async def _call(self, local: Tool, call: ToolContext, **arguments: Any) -> Any:
        key, pending = "pattern" if local.name == "Glob" else "path", self.session.pending
        notes: list[str] = []
        if (given := arguments.get(key)) and (real := await self._on_host(given, call)) != given:
            arguments[key] = real
            # The rules have seen only the other spelling.
            if await decide(self.settings, local, arguments, call.thread.caller) != "allow":
                raise ToolError(f"A rule covers this path. Spell it {self.workspace.shown(real)}.")
        if pending.files:
            notes = await asyncio.to_thread(pending.drop_overtaken, call.evidence)
        by_place = {each.place: each for each in pending.files.values()}
        if local.read_only:
            exists = {place: each.change.kind == "file" for place, each in by_place.items()}
            call._overlay = Overlay(exists, self._fetcher(by_place))
        elif by_place:
            place = await asyncio.to_thread(self.workspace.resolve, arguments[key], write=True)
            # Write makes a real file of one that only the sandbox has.
            if (each := by_place.get(place)) and (each.base or local.name == "Edit"):
                return _with_notes(await self._change_there(each, call, arguments), notes)
        result = await local.invoke(arguments, call)
        if call.evidence.modified:
            with suppress(ToolError, OSError):  # it has gone again already
                await asyncio.to_thread(self.home.adopt, call.evidence)
        elif local.name == "Read" and call.evidence.read:
            path = self.workspace.root / call.evidence.read[0]
            if path.is_relative_to(self.workspace.output_dir):
                notes += filter(None, [await asyncio.to_thread(self.session.clash_note, path)])
        return _with_notes(result, notes)

    async def _on_host(self, path: str, call: ToolContext) -> str:
        """A path as a local tool takes it, even if it is spelt as only a command would."""
        is_output = path.startswith(OUTPUTS) and not self.workspace.exists(path)
        is_foreign = path.startswith("/") and not Path(path).is_relative_to(self.workspace.root)
        if is_output or (is_foreign and not path.startswith(("/skills/", "/episodes/"))):
            with suppress(SandboxError):
                inside = await self.session.inside(path, call.evidence, may_start=False)
                if inside:
                    return str(at_home(inside, self.workspace)) + "/" * path.endswith("/")
        return on_host(path, self.workspace)

    def _fetcher(self, by_place: dict[Path, Pending]) -> Callable[[Path], Path]:
        """For the worker thread that a tool runs in."""
        loop = asyncio.get_running_loop()

        def fetch(place: Path) -> Path:
            copying = asyncio.run_coroutine_threadsafe(self.session.copy_of(by_place[place]), loop)
            return copying.result(_FETCH_SECONDS)

        return fetch

    async def _change_there(
        self, pending: Pending, call: ToolContext, arguments: dict[str, Any]
    ) -> Any:
        """Write or Edit a file of which the sandbox has its own version. The change stays there."""
        name, session = self.workspace.shown(pending.place), self.session
        exists = pending.change.kind == "file"
        if not (exists or "content" in arguments):
            raise ToolError(f"{name} does not exist: a command deleted it.")
        source = await session.copy_of(pending) if exists else pending.place
        data = await asyncio.to_thread(self._changed, source, name, arguments)
        try:
            await session.put(pending.change.path, await session.keep(data), call.evidence)
        except SandboxError as error:
            raise ToolError(str(error)) from None
        notes, session.notes = session.notes, []
        rest = "" if pending.change.path.startswith(OUTPUTS) else " ApplyChanges brings it home."
        text = f"Changed the sandbox's {name}, which a command had changed before.{rest}"
        return _with_notes(ToolResponse(text), notes)

    def _changed(self, source: Path, name: str, arguments: dict[str, Any]) -> bytes:
        data = read_whole(source, name)
        refuse_document(io.BytesIO(data), name)
        text = TextFile(io.BytesIO(data), name, self.settings.encodings)
        if "content" not in arguments:
            old, new = arguments["old_text"], arguments["new_text"]
            return replace_once(data, codec_of(text), old, new, name)[0]
        if reason := why_not_text(name):
            raise ToolError(reason)
        content = well_formed(arguments["content"])
        refuse_new_masks(content, "", name)
        with suppress(NotTextError):
            return saved_like(text, content, name)
        return content.encode()


def _with_notes(result: Any, notes: list[str]) -> Any:
    if not notes:
        return result
    response = result if isinstance(result, ToolResponse) else ToolResponse(result)
    return replace(response, footer="\n".join(f"[{note}]" for note in notes))
