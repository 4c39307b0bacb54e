import anthropic
import pytest

from arc.testing import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer({"": ["ok"]}) as server:
        yield server


@pytest.fixture
def client(server):
    with anthropic.Anthropic(api_key="test", base_url=server.url, max_retries=0) as client:
        yield client


@pytest.fixture
def ask(client):
    """Stream one reply to a prompt or a history."""

    def ask(messages="hello", **options):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        options = {"model": "claude-sonnet-5-6", "max_tokens": 1000, **options}
        with client.messages.stream(messages=messages, **options) as stream:
            return stream.get_final_message()

    return ask


@pytest.fixture
def answered():
    """A reply as history, followed by a result for each of its calls."""

    def answered(reply, result="fine", **fields):
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": result, **fields}
            for block in reply.content
            if block.type == "tool_use"
        ]
        said = {"role": "assistant", "content": [block.to_dict() for block in reply.content]}
        return [said, {"role": "user", "content": results}] if results else [said]

    return answered
