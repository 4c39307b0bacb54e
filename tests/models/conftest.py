import os

import pytest

from arc._core.models import Message, ModelRequest, text_block
from arc._core.settings import Settings
from arc._models.anthropic_provider import AnthropicProvider
from arc._models.gateway import Gateway
from arc._models.retries import RetryPolicy
from arc.testing import ScriptedServer


class Bill(list):
    payer = "orchestrator"
    charge = list.append


class Caller:
    """A gateway that points at the scripted server, with what it has charged and streamed."""

    def __init__(self, server, first_wait=0.001, **given):
        settings = Settings(**{"api_key": "scripted-key", "base_url": server.url, **given})
        self.gateway = Gateway(
            settings,
            AnthropicProvider(settings),
            RetryPolicy(settings.max_retries, first_wait),
        )
        self.bill, self.streamed = Bill(), []

    async def ask(self, messages="go", model="medium", system="Be brief.", **fields):
        if isinstance(messages, str):
            messages = [Message("user", [text_block(messages)])]
        request = ModelRequest(model, system, messages, 1000, **fields)
        return await self.gateway.ask(request, self.bill, lambda *a: self.streamed.append(a))


@pytest.fixture(autouse=True)
def no_ambient_credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))


@pytest.fixture
def server():
    with ScriptedServer({"": ["done"]}) as server:
        yield server


@pytest.fixture
async def connect(server):
    callers = []

    def connect(**settings):
        callers.append(Caller(server, **settings))
        return callers[-1]

    yield connect
    for caller in callers:
        await caller.gateway.close()


@pytest.fixture
def caller(connect):
    return connect()
