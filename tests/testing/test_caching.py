import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from arc.testing import Reply, call

MARKER = {"type": "ephemeral"}


def system(tokens, **marker):
    return [{"type": "text", "text": "four" * tokens, "cache_control": MARKER | marker}]


def counts(reply):
    usage = reply.usage
    return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens


def test_a_marked_prefix_is_written_once_for_each_model_and_set_of_tools(ask):
    assert counts(ask("four", system=system(512))) == (0, 512, 1)
    assert counts(ask("five", system=system(512))) == (512, 0, 1)
    assert counts(ask("four", system=system(512), model="claude-opus-5-6")) == (0, 512, 1)
    tools = [{"name": "Read", "input_schema": {"type": "object"}}]
    assert counts(ask("four", system=system(512), tools=tools))[0] == 0


def test_a_short_prefix_is_never_cached(ask):
    assert [counts(ask("four", system=system(511))) for _ in range(2)] == [(0, 0, 512)] * 2


def test_writes_are_split_by_lifetime(ask):
    split = ask("four", system=system(600, ttl="1h"), cache_control=MARKER).usage.cache_creation
    assert (split.ephemeral_1h_input_tokens, split.ephemeral_5m_input_tokens) == (600, 1)


@pytest.mark.parametrize(("added", "read"), [(19, 600), (20, 0)])
def test_a_marker_looks_at_twenty_blocks(ask, added, read):
    opening = {"role": "user", "content": "four" * 600}
    ask([opening], cache_control=MARKER)
    more = [{"role": "user", "content": "more"}] * added
    assert counts(ask([opening, *more], cache_control=MARKER))[0] == read


def test_requests_that_start_together_each_pay_for_the_write(server, ask):
    both = asyncio.Barrier(2)

    async def script(request):
        await both.wait()
        return "ok"

    server.script = script
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda prompt: ask(prompt, system=system(600)), "ab"))
    assert [counts(reply) for reply in replies] == [(0, 600, 1)] * 2


def test_scripted_input_tokens_replace_the_whole_prompt(server, ask):
    server.script = {"": [Reply("ok", usage={"input_tokens": 10})]}
    assert counts(ask(system=system(600))) == (0, 0, 10)


@pytest.mark.parametrize("seed", range(3))
def test_each_step_reads_what_the_last_one_sent_and_the_totals_add_up(server, ask, answered, seed):
    rng = random.Random(seed)
    server.script = lambda request: Reply(
        *[call("Read")] * rng.randint(1, 5), thinking=rng.choice([None, "", "Hmm."])
    )
    history, sent, read = [{"role": "user", "content": "four" * 600}], 0, 0
    for _ in range(10):
        reply = ask(history, cache_control=MARKER)
        assert counts(reply)[0] == server.requests[-1].usage["cache_read_input_tokens"] == sent
        read, sent = read + sent, sum(counts(reply))
        history += answered(reply, "é" * rng.randrange(500))
    totals = server.usage["claude-sonnet-5-6"]
    assert totals["cache_read_input_tokens"] == read
    assert totals["cache_creation_input_tokens"] == sent
