"""Untimed jobs that need Arc. Run as: probes.py FUNCTION ARGUMENTS_AS_JSON."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from contestants.with_arc import contestant
from server import prefix_bytes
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


async def data_question(settings: dict, direct: bool) -> dict:
    """The scripted thread looks at the table first, unless it has been shown the first rows."""
    question, amounts = "What is the sum of the amounts in sales.csv?", range(100, 600)
    code = "import csv\nprint(sum(int(r['net_eur']) for r in csv.DictReader(open('sales.csv'))))"

    def script(request):
        if "output_config" in request.body:
            return '{"changes": []}'
        if request.is_orchestrator:
            handout = call("Thread", action=question, final=True)
            return request.results[0] if request.step else handout
        if "order-100" not in request.text:
            return call("Read", path="sales.csv", limit=5)
        has_run = request.step and request.messages[-2]["content"][-1].get("name") == "Python"
        return f"The sum is {request.results[0]}" if has_run else call("Python", code=code)

    with ScriptedServer(script) as server, tempfile.TemporaryDirectory() as folder:
        table = "order,net_eur\n" + "".join(f"order-{n},{n}\n" for n in amounts)
        await asyncio.to_thread(Path(folder, "sales.csv").write_text, table, "utf-8")
        given = {"workspace": folder, "api_key": KEY, "base_url": server.url, "instructions": False}
        async with Arc(**(given | {"permissions": "allow"} | settings)) as arc:
            result = await arc.run(question, direct=direct)
    if server.rejected or result.status != "completed" or str(sum(amounts)) not in result.text:
        raise RuntimeError(f"Arc ended {result.status}: {result.error or result.text}")
    asked = [request for request in server.requests if "output_config" not in request.body]
    return {
        "requests": len(asked),
        "consolidations": len(server.requests) - len(asked),
        "orchestrator_bytes": prefix_bytes(asked[0].body) if asked[0].is_orchestrator else None,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](**json.loads(sys.argv[2])))))
