import copy
import random

import anthropic
import pytest

from arc._core.errors import ConfigError
from arc._core.models import Message, text_block
from arc._models.history import checked_history
from arc.testing import Reply, call

HI = text_block("Hi")
USE = {"type": "tool_use", "id": "a", "name": "Look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "seen"}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "from elsewhere"}
MARKED = {**HI, "cache_control": {"type": "ephemeral"}}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def test_a_history_comes_back_plain_and_the_original_is_untouched():
    given = [
        {"role": "user", "content": "Hi"},
        assistant(THOUGHT),
        assistant(THOUGHT, MARKED, USE),
        user({**RESULT, "content": [MARKED], "is_error": None}, text_block("\ud800")),
    ]
    before = copy.deepcopy(given)
    assert checked_history(given) == [
        user(HI),
        assistant(HI, USE),
        user({**RESULT, "content": [HI]}, text_block("?")),
    ]
    assert given == before


async def test_the_sdks_messages_and_blocks_are_accepted(server):
    server.script = {"": [Reply("Hi", call("Look", at=None), thinking="Hm.")]}
    async with (
        anthropic.AsyncAnthropic(api_key="k", base_url=server.url) as client,
        client.messages.stream(model="claude-haiku-5-5", max_tokens=99, messages=[user(HI)]) as s,
    ):
        reply = await s.get_final_message()
    used = {**USE, "id": reply.content[-1].id, "input": {"at": None}}
    answer = user({**RESULT, "tool_use_id": used["id"]})
    dumped = reply.model_dump(warnings=False)
    for given in (reply, assistant(*reply.content), dumped):
        assert checked_history([user(HI), given, answer]) == [user(HI), assistant(HI, used), answer]


@pytest.mark.parametrize(
    ("rest", "index", "words"),
    [
        (["Hi"], 1, "not str"),
        ([{"role": "system", "content": "Hi"}], 1, "system_prompt"),
        ([{"role": "tool", "content": "Hi"}], 1, "role"),
        ([{"role": "assistant", "content": "Hi", "tool_calls": [{}]}], 1, "tool_use blocks"),
        ([assistant()], 1, "empty"),
        ([{"role": "assistant", "content": " "}], 1, "whitespace"),
        ([{"role": "assistant", "content": 7}], 1, "not int"),
        ([assistant("Hi")], 1, "type"),
        ([assistant({**HI, "colour": "red"})], 1, "colour"),
        ([assistant({**USE, "input": {"at": object()}})], 1, "JSON"),
        ([assistant({**USE, "input": "{}"})], 1, "input"),
        ([assistant({**USE, "id": "a b"})], 1, "letters"),
        ([user(USE)], 1, "cannot hold"),
        ([user({"type": "image", "source": {"type": "base64", "data": "AA"}})], 1, "media_type"),
        ([assistant(USE)], 1, "needs a tool_result"),
        ([assistant(USE), user(HI, RESULT)], 1, "needs a tool_result"),
        ([assistant(SEARCH)], 1, "no result"),
        ([assistant(HI), user(RESULT)], 2, "no open call"),
        ([assistant(USE), user(RESULT, RESULT)], 2, "no open call"),
        ([assistant(USE), user({**RESULT, "content": "", "is_error": True})], 2, "is_error"),
        ([assistant(USE), user(RESULT), assistant(USE)], 3, "earlier call"),
    ],
)
def test_what_the_api_would_reject_is_refused_by_index(rest, index, words):
    with pytest.raises(ConfigError, match=rf"history\[{index}\]: .*{words}"):
        checked_history([user(HI), *rest])


@pytest.mark.parametrize("given", ["Hi", user(HI), 7])
def test_a_history_must_be_a_list(given):
    with pytest.raises(ConfigError, match="list of messages"):
        checked_history(given)


async def test_every_history_that_passes_is_accepted_by_the_api(server, caller):
    rng = random.Random(3)
    blocks = {user: [HI, MARKED, RESULT, RESULT], assistant: [HI, USE, USE, THOUGHT, SEARCH]}
    passed = {}
    for _ in range(3000):
        roles = rng.choices(list(blocks), k=rng.randint(1, 4))
        given = [role(*rng.choices(blocks[role], k=rng.randint(1, 2))) for role in roles]
        try:
            history = checked_history(given)
        except ConfigError:
            continue
        passed[repr(history)] = history
    for history in passed.values():
        await caller.ask([Message(**message) for message in [*history, user(HI)]])
    assert len(server.requests) == len(passed) > 50
