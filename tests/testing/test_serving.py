import asyncio

import anthropic
import pytest

from arc.testing import Fault, Reply, ScriptedServer, call

HELLO = {
    "model": "claude-haiku-5-5",
    "max_tokens": 100,
    "messages": [{"role": "user", "content": "hello"}],
}


def test_streamed_and_unstreamed_replies_agree(server, client, ask, answered):
    server.script = {"": [Reply("Reading it.", call("Read", path="é.csv"), thinking="Hmm.")]}
    assert answered(client.messages.create(**HELLO)) == answered(ask())
    events = list(client.messages.create(**HELLO, stream=True))
    deltas = [event.delta.type for event in events if event.type == "content_block_delta"]
    assert deltas.count("text_delta") == deltas.count("input_json_delta") == 3


def test_a_status_fault_carries_its_code_and_retry_time(server, ask):
    code = "enforced_spend_limit_reached"
    server.script = {"": [Fault.status(429, "Spent.", error_code=code, retry_after=2)]}
    with pytest.raises(anthropic.RateLimitError, match="Spent") as caught:
        ask()
    assert (caught.value.error_code, caught.value.response.headers["retry-after"]) == (code, "2")
    assert server.usage == {}


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault.stream_error(after="so far"), anthropic.APIStatusError),
        (Fault.drop(after="so far"), anthropic.APIConnectionError),
    ],
)
def test_a_broken_stream_fails_after_its_partial_text(server, client, fault, error):
    server.script = {"": [fault]}
    seen = ""
    with client.messages.stream(**HELLO) as stream, pytest.raises(error):
        for text in stream.text_stream:
            seen += text
    assert seen == "so far"
    with pytest.raises(error):
        client.messages.create(**HELLO)


def test_truncated_empty_and_stalled_responses_reach_the_client(server, ask):
    server.script = {"": [(Fault.truncate(), Fault.empty(), Fault.stall())]}
    assert ask().stop_reason is None
    with pytest.raises(AssertionError):
        ask()
    with pytest.raises(anthropic.APITimeoutError):
        ask(timeout=0.1)


async def test_closing_drops_a_stalled_request(server):
    server.script = {"": [Fault.stall()]}
    async with anthropic.AsyncAnthropic(api_key="k", base_url=server.url, max_retries=0) as client:
        stalled = asyncio.create_task(client.messages.create(**HELLO))
        while not server.peak_in_flight:
            await asyncio.sleep(0.01)
        await asyncio.wait_for(asyncio.to_thread(server.close), 5)
        with pytest.raises(anthropic.APIConnectionError):
            await stalled


async def test_hundreds_of_requests_are_served_at_once():
    everyone = asyncio.Barrier(256)

    async def script(request):
        await everyone.wait()
        return "four"

    with ScriptedServer(script, latency=0.01, record=False) as server:
        http = anthropic.DefaultAioHttpClient()
        async with anthropic.AsyncAnthropic(
            api_key="k", base_url=server.url, http_client=http
        ) as client:
            await asyncio.gather(*(client.messages.create(**HELLO) for _ in range(256)))
    assert (server.peak_in_flight, server.requests) == (256, [])
    assert server.usage[HELLO["model"]]["output_tokens"] == 256


def test_a_client_finds_the_server_through_its_environment(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with anthropic.Anthropic() as client:
        assert client.base_url == server.url
        assert client.messages.create(**HELLO).content[0].text == "ok"


def test_a_model_describes_its_limits(client):
    assert client.models.retrieve("claude-opus-5-6").max_input_tokens == 1_000_000
    with pytest.raises(anthropic.NotFoundError):
        client.models.retrieve("other")
