"""A real model, not a script. Start serve.py, then set ARC_TEST_LOCAL_MODEL to its address."""

import os
import random

import pytest

from arc import Arc

URL = os.environ.get("ARC_TEST_LOCAL_MODEL")
pytestmark = [
    pytest.mark.skipif(not URL, reason="ARC_TEST_LOCAL_MODEL does not name a running server"),
    pytest.mark.timeout(1800),
]

# A model this small needs each step spelled out. The examples name another file and fact.
PROMPTS = {
    "orchestrator": (
        "You cannot read files. First call Thread once, like this:\n"
        '<tool_call>[{"name": "Thread", "arguments": {"action": "Read pets.txt and report the '
        "cat's name.\"}}]</tool_call>\n"
        "After the tool result, answer the question in one short sentence, with no tool call."
    ),
    "thread": (
        "First call Read once on the file that the user names, like this:\n"
        '<tool_call>[{"name": "Read", "arguments": {"path": "pets.txt"}}]</tool_call>\n'
        "After the tool result, report the answer in one short sentence, with no tool call."
    ),
}
ACTION, ANSWER = "Read pets.txt and report the cat's name.", "The cat's name is Miso."


def exchange(texts, tool, arguments, output):
    """An earlier exchange to imitate. Without one, the model repeats its call and never answers."""
    call = {"type": "tool_use", "id": "a", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "a", "content": output}
    return [
        {"role": "user", "content": [{"type": "text", "text": text} for text in texts]},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": ANSWER},
    ]


# With a listing, or the model takes the real file's size for the answer.
QUESTION = [
    "<environment>\nThreads run on medium unless you choose a tier.\n</environment>",
    "<workspace>\npets.txt (24 B)\n</workspace>",
    "What is the cat's name in pets.txt? Call Thread to read it.",
]
REPORT = f"Episode ep_1: completed\nFiles read: pets.txt\n{ANSWER}"
FOR_ORCHESTRATOR = exchange(QUESTION, "Thread", {"action": ACTION}, REPORT)
FOR_THREAD = exchange([ACTION], "Read", {"path": "pets.txt"}, f"{ANSWER}\n")


def transform_context(step):
    return [*FOR_THREAD, *step.messages] if step.thread.episode_id else None


@pytest.mark.parametrize(("protocol", "path"), [("openai", "/v1"), ("anthropic", "")])
async def test_a_local_model_has_a_thread_read_a_file(workspace, protocol, path):
    code = str(random.Random(protocol).randrange(1000, 10000))
    (workspace / "door.txt").write_text(f"The door code is {code}.\n")
    async with Arc(
        workspace=workspace,
        providers={"local": {"type": protocol, "base_url": URL + path}},
        model="local:smollm2",
        models={"local:smollm2": {"context": 4096, "max_output": 100}},
        prompts=PROMPTS,
        hooks=[transform_context],
        builtin_tools=["Read"],
        skills=[],
        recall_tokens=0,
        max_turns=3,
        thread_max_steps=3,
        stream_timeout=900,
    ) as arc:
        run = await arc.start(
            "What is the door code in door.txt? Call Thread to read it.", history=FOR_ORCHESTRATOR
        )
        async for event in run.events():
            if event.type != "text_delta":
                print(repr(event)[:300], flush=True)
        result = await run.result()
    print(result.text)
    assert result.status == "completed"
    [episode] = result.episodes
    assert (episode.status, episode.files_read) == ("completed", ["door.txt"])
    assert code in episode.summary
    assert code in result.text
    assert result.usage.output_tokens > 0
