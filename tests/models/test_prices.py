import pytest

from arc._core.usage import Price
from arc._models.prices import built_in_prices, priced
from arc.testing import Reply


def cost(model, **usage):
    return priced(usage, built_in_prices()[model]).cost_usd


def test_each_kind_of_token_and_each_search_has_its_price():
    total = cost(
        "claude-opus-5-6",
        input_tokens=1_000,
        output_tokens=2_000,
        cache_read_input_tokens=10_000,
        cache_creation_input_tokens=7_000,
        cache_creation={"ephemeral_5m_input_tokens": 4_000, "ephemeral_1h_input_tokens": 3_000},
        server_tool_use={"web_search_requests": 3},
    )
    assert total == pytest.approx(0.004 + 0.04 + 0.002 + 0.02 + 0.024 + 0.03)


def test_a_long_prompt_reprices_all_of_a_haiku_request():
    usage = {"cache_read_input_tokens": 99_000, "output_tokens": 1_000}
    assert cost("claude-haiku-5-5", input_tokens=1_000, **usage) == pytest.approx(0.00159)
    assert cost("claude-haiku-5-5", input_tokens=1_001, **usage) == pytest.approx(0.0079505)


def test_cache_prices_follow_the_input_price_unless_given():
    usage = {"cache_read_input_tokens": 10**6, "cache_creation_input_tokens": 10**6}
    assert priced(usage, Price(input=10, output=0)).cost_usd == pytest.approx(13.5)
    assert priced(usage, Price(input=10, output=0, cache_read=0)).cost_usd == pytest.approx(12.5)


async def test_a_users_price_beats_the_table(server, connect):
    server.script = {"": [Reply("done", usage={"input_tokens": 1_000, "output_tokens": 100})]}
    caller = connect(prices={"anthropic:claude-sonnet-5-6": {"input": 1, "output": 30}})
    assert (await caller.ask()).usage.cost_usd == pytest.approx(0.004)


async def test_a_model_without_a_price_has_an_unknown_cost(connect):
    usage = (await connect().ask(model="claude-opus-4-5")).usage
    assert usage.cost_usd is None
    assert usage.input_tokens > 0
