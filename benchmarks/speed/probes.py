"""Untimed jobs that need Arc. Run as: probes.py FUNCTION ARGUMENTS_AS_JSON."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from contestants.with_arc import contestant
from workload import ANSWER, ITEM_PROMPT, KEY, Pages, Plan, prose

from arc import Arc
from arc.testing import ScriptedServer, call

_MEMORY_CHARS = 120


async def sandbox(settings: dict, folder: str) -> dict:
    return {"status": await Arc(workspace=folder, **settings).sandbox_status()}


async def store_memories(settings: dict, folder: str, count: int) -> dict:
    """Leaves them indexed, as they are in a store that has been in use."""
    text = prose(count * _MEMORY_CHARS, seed=2)
    async with Arc(workspace=folder, api_key=KEY, **settings) as arc:
        for number in range(count):
            note = text[number * _MEMORY_CHARS : (number + 1) * _MEMORY_CHARS]
            await arc.memory.remember(f"Item {number}: {note}")
        await arc.memory.consolidate()
        found, stored = await arc.memory.search("item"), await arc.memory.list()
    if len(stored) != count or not found:
        raise RuntimeError(f"{len(stored)} of {count} memories were stored, {len(found)} found.")
    return {"stored": count}


async def cache_share(settings: dict, steps: int, page_bytes: int) -> dict:
    """The share of a thread's input tokens that `arc.testing` counts as read from cache."""
    plan, pages = Plan(steps=steps, page_bytes=page_bytes, handout="Thread"), Pages()
    pages.prepare(plan, seed=1)
    action = ITEM_PROMPT.format(item=0)

    def script(request):
        if "output_config" in request.body:
            return '{"changes": []}'
        if request.is_orchestrator:
            return ANSWER if request.step else call("Thread", action=action)
        return call("read_page", item=0, page=request.step) if request.step < steps else ANSWER

    with ScriptedServer(script) as server, tempfile.TemporaryDirectory() as folder:
        async with contestant(server.url, plan, pages.tool(), Path(folder), settings) as (run, _):
            await run()
    usages = [request.usage for request in server.requests if "read_page" in request.tools]
    if server.rejected or len(pages.calls) != steps or len(usages) != steps + 1:
        raise RuntimeError(f"{len(pages.calls)} of {steps} steps ran; rejected: {server.rejected}")
    kinds = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens")
    tokens = [sum(usage.get(kind, 0) for usage in usages) for kind in kinds]
    return {"cache_percent": 100 * tokens[0] / sum(tokens), "input_tokens": sum(tokens)}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](**json.loads(sys.argv[2])))))
