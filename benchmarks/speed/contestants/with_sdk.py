"""A bare loop over `messages.create`, on the SDK's aiohttp transport. It keeps nothing."""

import asyncio
from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic, DefaultAioHttpClient
from workload import KEY, MAX_TOKENS, MODEL

from contestants import nothing_to_settle


def _definition(name, description, **types):
    properties = {field: {"type": kind} for field, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "description": description, "input_schema": schema}


_READ_PAGE = _definition("read_page", "Read one page of an item.", item="integer", page="integer")
_DELEGATE = _definition("delegate", "Have a subagent do one action.", action="string")


@asynccontextmanager
async def contestant(url, plan, read_page, folder, settings):
    client = AsyncAnthropic(api_key=KEY, base_url=url, http_client=DefaultAioHttpClient())

    async def converse(prompt, definition, function):
        messages = [{"role": "user", "content": prompt}]
        while True:
            reply = await client.messages.create(
                model=MODEL, max_tokens=MAX_TOKENS, tools=[definition], messages=messages
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return reply.content[0].text
            outputs = await asyncio.gather(*(function(**call.input) for call in calls))
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": output}
                for call, output in zip(calls, outputs, strict=True)
            ]
            # Plain dicts, which the SDK sends faster than its own objects.
            messages.append({"role": "assistant", "content": [b.to_dict() for b in reply.content]})
            messages.append({"role": "user", "content": results})

    async def delegate(action):
        return await converse(action, _READ_PAGE, read_page)

    async def run():
        if plan.handout:
            return await converse(plan.prompt, _DELEGATE, delegate)
        return await delegate(plan.prompt)

    async with client:
        yield run, nothing_to_settle
