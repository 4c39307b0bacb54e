import pytest

from arc._core.errors import ToolError
from arc._core.usage import Usage
from arc._tools.context import ThreadContext, ToolContext
from arc.testing import Fault, Reply

HIT = {
    "type": "web_search_result",
    "title": "Port report",
    "url": "https://port.test/2025",
    "encrypted_content": "opaque",
}
CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}


def result(content):
    return {"type": "web_search_tool_result", "tool_use_id": CALL["id"], "content": content}


class Bill(list):
    payer = "episode-1"
    charge = list.append


@pytest.fixture
def context(workspace):
    return ToolContext(ThreadContext("task", "session", "scope", workspace, _meter=Bill()), "call")


async def test_a_search_gives_an_answer_with_sources_and_bills_the_thread(
    make_web, model_server, context
):
    usage = {"server_tool_use": {"web_search_requests": 2}}
    reply = Reply("Let me look.", CALL, result([HIT, HIT]), "410 tons.", usage=usage)
    model_server.script = {"cargo": [reply]}
    text = await make_web().search("cargo", context)
    assert text == "410 tons.\n\nSources:\n- Port report: https://port.test/2025"
    bill = Usage._of(context.thread._meter)
    assert list(bill.by_tier) == ["fast"]
    assert bill.by_thread["episode-1"].web_searches == 2
    assert 0.02 < bill.cost_usd < 0.021
    assert model_server.requests[0].body["tools"][0]["max_uses"] == 3


async def test_a_paused_search_is_continued(make_web, model_server, context):
    steps = [Reply(CALL, stop_reason="pause_turn"), Reply(result([HIT]), "410 tons.")]
    model_server.script = {"cargo": steps}
    assert (await make_web().search("cargo", context)).startswith("410 tons.\n\nSources:")


async def test_endless_pauses_stop_with_what_was_found(make_web, model_server, context):
    def pause(request):
        name = f"srvtoolu_{len(request.messages)}"
        found = {**result([HIT]), "tool_use_id": name}
        return Reply({**CALL, "id": name}, found, stop_reason="pause_turn")

    model_server.script = pause
    text = await make_web().search("cargo", context)
    assert "stopped early" in text and HIT["url"] in text
    assert len(model_server.requests) == 3


FAILED = result({"type": "web_search_tool_result_error", "error_code": "unavailable"})


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Reply(CALL, FAILED, "Perhaps 400 tons."), "unavailable"),
        ("Perhaps 400 tons.", "No search was completed"),
        (Reply("No.", stop_reason="refusal"), "refused"),
        (Fault.status(403, "Web search is off"), "Web search is off"),
    ],
)
async def test_a_failed_search_is_an_error_not_a_guess(
    make_web, model_server, context, step, cause
):
    model_server.script = {"cargo": [step]}
    with pytest.raises(ToolError, match=cause):
        await make_web().search("cargo", context)


async def listing(query):
    return [{"title": query, "url": "https://port.test"}, "More"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (str.upper, "CARGO"),
        (listing, '{"title":"cargo","url":"https://port.test"}\nMore'),
        (lambda _: [], "No results. Try other words."),
    ],
)
async def test_a_function_replaces_the_model(make_web, model_server, context, function, expected):
    assert await make_web(web_search=function).search("cargo", context) == expected
    assert model_server.requests == []


@pytest.mark.parametrize("query", [" ", "x" * 2001, "who uses scripted-key"])
async def test_an_empty_huge_or_secret_query_is_not_sent(make_web, context, query):
    asked = []
    with pytest.raises(ToolError, match="The query"):
        await make_web(web_search=asked.append).search(query, context)
    assert asked == []
