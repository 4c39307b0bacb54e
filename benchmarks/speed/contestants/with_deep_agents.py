"""Deep Agents with its SQLite checkpointer and `task` tool, on the SDK's aiohttp transport."""

import uuid
from contextlib import asynccontextmanager

from anthropic import DefaultAioHttpClient
from deepagents import create_deep_agent
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from workload import KEY, MAX_TOKENS, MODEL

from contestants import nothing_to_settle


@asynccontextmanager
async def contestant(url, plan, read_page, folder, settings):
    http = DefaultAioHttpClient()
    model = ChatAnthropic(
        model=MODEL, api_key=KEY, base_url=url, max_tokens=MAX_TOKENS, http_async_client=http
    )
    async with http, AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_deep_agent(model=model, tools=[read_page], checkpointer=saver)

        async def run():
            state = await agent.ainvoke(
                {"messages": [{"role": "user", "content": plan.prompt}]},
                {"configurable": {"thread_id": uuid.uuid4().hex}},
            )
            return state["messages"][-1].text

        yield run, nothing_to_settle
