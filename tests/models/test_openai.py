"""The ways in which servers that speak chat completions differ."""

import asyncio
import json
import random
import sys

import pytest
from aiohttp import web

from arc._core.errors import ConfigError, ContextOverflowError, ModelError, Suspended
from arc._core.models import Message, text_block


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def stream(*chunks):
    text = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
    return web.Response(text=text, content_type="text/event-stream")


def refusal(status, **error):
    return web.json_response({"error": error}, status=status)


def done():
    return stream(chunk("stop", content="done"))


@pytest.fixture
def answering(serve, connect):
    """A caller whose provider `it` gives these responses in turn."""

    async def start(*responses, **settings):
        left = list(responses)

        async def handle(http):
            caller.bodies.append(await http.json() if http.can_read_body else None)
            response = left.pop(0)
            return await response(http) if asyncio.iscoroutinefunction(response) else response

        caller = connect(
            providers={"it": {"type": "openai", "base_url": await serve(handle)}}, **settings
        )
        caller.bodies = []
        return caller

    return start


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("A", '{"x":'), piece(None, "1}"), piece("B", "{}")],
        [piece("A", '{"x":1}', index=0, id="a"), piece("B", "", index=0, id="b")],
        [piece("A", {"x": 1}, index=0, id="same"), piece("B", {}, index=1, id="same")],
        [piece("A", '{"x"', index=0), piece("B", "{}", index=1), piece("A", ":1}", index=0)],
        [piece(id="a", index=0), piece("A", '{"x":1}', index=0), piece("B", index=1, id="")],
        [piece("A", '{"x":', id="a"), piece("A", "1}", id="a"), piece("B", id="b")],
    ],
    ids=["no-id-or-index", "one-index", "objects", "interleaved", "late-name", "repeated-name"],
)
async def test_calls_are_told_apart_however_they_are_labelled(answering, pieces):
    reply = await (await answering(stream(*pieces, chunk("stop")))).ask(model="it:m")
    assert reply.stop_reason == "tool_use"
    assert [(b["name"], b["input"]) for b in reply.content] == [("A", {"x": 1}), ("B", {})]
    assert len({block["id"] for block in reply.content}) == 2


async def test_calls_survive_any_splitting_and_interleaving(answering):
    rng, inputs = random.Random(7), [{"n": n, "text": '{"é' * n} for n in range(6)]
    left = {n: json.dumps(value) for n, value in enumerate(inputs)}
    pieces = [piece("A", index=n, id=f"c{n}") for n in left]
    while left:
        n, size = rng.choice(list(left)), rng.randint(1, 5)
        pieces.append(piece(None, left[n][:size], index=n))
        left[n] = left[n][size:]
        left = {n: text for n, text in left.items() if text}
    reply = await (await answering(stream(*pieces, chunk("tool_calls")))).ask(model="it:m")
    assert [block["input"] for block in reply.content] == inputs


async def test_reasoning_is_neither_shown_nor_kept_but_is_billed(answering):
    usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 30}}
    thoughts = [{"choices": []}, chunk(reasoning="a"), chunk(reasoning_content="b")]
    caller = await answering(stream(*thoughts, chunk("eos", content="done"), usage))
    reply = await caller.ask(model="it:m")
    assert (reply.content, reply.stop_reason) == ([text_block("done")], "end_turn")
    assert (caller.streamed, reply.usage.output_tokens) == ([("done", False)], 25)


async def test_a_refusal_is_known_by_its_field(answering):
    caller = await answering(stream(chunk(refusal="No."), chunk("stop")))
    assert (await caller.ask(model="it:m")).stop_reason == "refusal"


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
async def test_a_reply_without_usage_is_never_free(serve, make_arc, usage):
    async def handle(http):
        return stream({**chunk("stop", content="done"), "usage": usage})

    arc = make_arc(
        providers={"it": {"type": "openai", "base_url": await serve(handle)}},
        model="it:m",
        prices={"it:m": {"input": 1, "output": 1}},
    )
    unbounded, bounded = await arc.run("go"), await arc.run("go", budget_usd=1)
    assert (unbounded.usage.requests, unbounded.usage.cost_usd) == (1, None)
    assert bounded.usage.cost_usd == bounded.usage.estimated_usd > 0


@pytest.mark.parametrize(
    ("status", "error", "raised"),
    [
        (400, {"code": "context_length_exceeded", "message": "Too many."}, ContextOverflowError),
        (400, {"type": "exceed_context_size_error", "code": 400}, ContextOverflowError),
        (400, {"message": "This model's maximum context length is 8"}, ContextOverflowError),
        (200, {"code": 400, "type": "exceed_context_size_error"}, ContextOverflowError),
        (429, {"code": "insufficient_quota", "message": "Pay."}, Suspended),
        (401, {"message": "Wrong key."}, ModelError),
    ],
)
async def test_overflow_and_quota_are_recognised_in_each_wording(answering, status, error, raised):
    caller = await answering(
        stream({"error": error}) if status == 200 else refusal(status, **error)
    )
    with pytest.raises(raised) as caught:
        await caller.ask(model="it:m")
    assert "Anthropic" not in str(caught.value)
    assert len(caller.bodies) == 1


async def test_garbled_and_abandoned_replies_are_asked_for_again(answering):
    not_json = web.Response(text="data: {oops\n\n", content_type="text/event-stream")
    caller = await answering(not_json, stream([1]), stream(chunk("error", content="d")), done())
    assert (await caller.ask(model="it:m")).content == [text_block("done")]


async def test_comments_alone_do_not_keep_a_stream_alive(answering):
    async def idle(http):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(http)
        while http.transport:
            await response.write(b": working\n\n")
            await asyncio.sleep(0.02)
        return response

    caller = await answering(idle, stream_timeout=0.15, max_retries=0)
    with pytest.raises(ModelError, match="in time"):
        await caller.ask(model="it:m")


async def test_a_server_that_wants_the_new_name_for_the_limit_gets_it_from_then_on(answering):
    said = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    traits = {"it:m": {"max_output": 50, "effort": "low"}}
    caller = await answering(refusal(400, message=said), done(), done(), models=traits)
    await caller.ask(model="it:m")
    await caller.ask(model="it:m")
    assert [body.get("max_completion_tokens") for body in caller.bodies] == [None, 50, 50]
    assert caller.bodies[-1]["reasoning_effort"] == "low"


async def test_only_a_closed_schema_without_optional_fields_is_strict(answering):
    caller = await answering(done(), done())
    schema = {"type": "object", "properties": {"a": {}}, "additionalProperties": False}
    for required in (["a"], []):
        await caller.ask(model="it:m", output_schema={**schema, "required": required})
    assert [b["response_format"]["json_schema"]["strict"] for b in caller.bodies] == [True, False]


async def test_another_providers_history_is_sent_without_what_only_it_can_read(server, connect):
    long_id = "toolu_" + "x" * 60
    note = {"type": "document", "source": {"type": "text", "data": "a note"}}
    history = [
        Message("user", [note, text_block("go")]),
        Message(
            "assistant",
            [
                {"type": "thinking", "thinking": "private", "signature": "signed"},
                {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
                {"type": "tool_use", "id": long_id, "name": "Look", "input": {}},
            ],
        ),
        Message("user", [{"type": "tool_result", "tool_use_id": long_id}]),
    ]
    server.script = lambda request: "done"
    caller = connect(providers={"openai": {"base_url": f"{server.url}/v1"}})
    await caller.ask(history, "openai:gpt")
    sent = json.dumps(server.requests[0].messages)
    assert "a note" in sent
    assert "private" not in sent
    assert "web_search" not in sent


async def test_a_model_is_looked_for_in_the_servers_list(answering):
    caller = await answering(*(web.json_response({"data": [{"id": "m:latest"}]}) for _ in "ab"))
    assert await caller.gateway.look_up("it:m") == "has no known price"
    assert await caller.gateway.look_up("it:n") == "is not among the server's models (m:latest)"


def test_a_missing_extra_names_the_command_that_installs_it(connect, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    caller = connect(model="openai:m", providers={"openai": {"base_url": server.url}})
    with pytest.raises(ConfigError, match=r"arc-threads\[openai\]"):
        caller.gateway.check_credentials()
