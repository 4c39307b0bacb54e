"""A server's tools, as Arc's tools."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from jsonschema.protocols import Validator
from mcp import types
from pydantic import BaseModel
from referencing.exceptions import Unresolvable

from arc._core.text import both_ends, clip, well_formed
from arc._mcp.config import Server
from arc._mcp.results import output_of
from arc._mcp.schemas import mended, valid_names, validator_of
from arc._tools.context import ToolContext
from arc._tools.documents.allowance import ImageAllowance
from arc._tools.tool import Tool, ToolOutput

_DESCRIPTION_CHARS = 4_000


@dataclass(frozen=True, kw_only=True)
class ServerTool(Tool):
    validator: Validator
    own_names: dict[str, str]  # the server's, for each parameter that the model sees
    images: ImageAllowance = field(default_factory=ImageAllowance)

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        named = {self.own_names.get(name, name): value for name, value in arguments.items()}
        try:
            errors = list(islice(self.validator.iter_errors(named), 10))
        except (Unresolvable, re.error, RecursionError):  # only the server can judge this
            return named
        if errors:
            problems = "; ".join(
                f"{'.'.join(map(str, e.absolute_path)) or 'arguments'}: {both_ends(e.message, 300)}"
                for e in errors
            )
            raise self._invalid(problems)
        return named

    async def invoke(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        result = await self.function(arguments)
        return await asyncio.to_thread(output_of, result, self.images, context)


def server_tools(
    server: Server,
    listed: Sequence[types.Tool],
    call: Callable[[str, str, dict[str, Any]], Awaitable[Any]],
) -> list[ServerTool]:
    """In the order of their names, so that a server's own order cannot spoil the prompt cache."""
    names = valid_names((tool.name for tool in listed), server.prefix)
    tools = []
    for tool in sorted(listed, key=lambda tool: tool.name):
        schema, own_names = mended(tool.input_schema)
        hints = tool.annotations if server.trusted else None  # they decide what is run again
        description = (tool.description or "").strip() or tool.title or tool.name
        tools.append(
            ServerTool(
                names[tool.name],
                clip(well_formed(description), _DESCRIPTION_CHARS),
                partial(call, server.name, tool.name),
                BaseModel,
                schema,
                None,
                read_only=bool(hints and hints.read_only_hint),
                idempotent=bool(hints and hints.idempotent_hint),
                needs_approval=not server.trusted,
                validator=validator_of(tool.input_schema),
                own_names=own_names,
            )
        )
    return tools
