"""Pydantic AI on the SDK's aiohttp transport, delegating from a tool. It keeps nothing."""

from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic, DefaultAioHttpClient
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from workload import KEY, MAX_TOKENS, MODEL

from contestants import nothing_to_settle


@asynccontextmanager
async def contestant(url, plan, read_page, folder, settings):
    client = AsyncAnthropic(api_key=KEY, base_url=url, http_client=DefaultAioHttpClient())
    provider = AnthropicProvider(anthropic_client=client)
    model = AnthropicModel(MODEL, provider=provider, settings={"max_tokens": MAX_TOKENS})
    limits = UsageLimits(request_limit=None)
    reader = Agent(model, tools=[read_page])

    async def delegate(action: str) -> str:
        """Have a subagent do one action."""
        return (await reader.run(action, usage_limits=limits)).output

    agent = Agent(model, tools=[delegate]) if plan.handout else reader

    async def run():
        return (await agent.run(plan.prompt, usage_limits=limits)).output

    async with client:
        yield run, nothing_to_settle
