import json

import pytest

from arc import ConfigError, lab
from arc.consolidation import Add


def chat_call(seat):
    function = {"name": "book", "arguments": json.dumps({"seat": seat})}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]}


def messages_call(seat):
    block = {"type": "tool_use", "id": "c", "name": "book", "input": {"seat": seat}}
    return {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, block]}


def messages_result(text, **more):
    block = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": text}]}
    return {"role": "user", "content": [block | more]}


OPENING = {"role": "user", "content": "Book a seat to Oslo"}
CLOSING = {"role": "assistant", "content": "Seat 2B to Oslo is booked."}
CHAT = [
    {"role": "system", "content": "Be brief."},
    OPENING,
    chat_call("1A"),
    {"role": "tool", "tool_call_id": "c", "content": "Error: 1A is taken"},
    chat_call("2B"),
    {"role": "tool", "tool_call_id": "c", "content": "No errors"},
    CLOSING,
]
MESSAGES = [
    OPENING,
    messages_call("1A"),
    messages_result("Error: 1A is taken", is_error=True),
    messages_call("2B"),
    messages_result("No errors"),
    CLOSING,
]


def load(tmp_path, runs, encoding="utf-8", as_lines=False):
    text = "\r\n".join(map(json.dumps, runs)) + "\r\n" if as_lines else json.dumps(runs)
    (tmp_path / "runs.json").write_text(text, encoding)
    return lab.from_file(tmp_path / "runs.json")


@pytest.mark.parametrize("as_lines", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_both_formats_give_the_same_episode_trace_and_outcome(tmp_path, encoding, as_lines):
    stream = load(tmp_path, [{"traj": CHAT, "reward": 0.0}], encoding, as_lines)
    assert stream == load(tmp_path, [{"messages": MESSAGES, "success": False}])
    (episode,) = stream.episodes
    assert (episode.action, episode.summary) == (OPENING["content"], CLOSING["content"])
    assert [call.is_error for call in episode.tool_calls] == [True, False]
    assert stream.feedback[episode.task_id].good is False


async def test_a_policy_reads_the_steps_and_a_wrong_run_is_not_recalled(tmp_path):
    class Reader:
        def __init__(self):
            self.batches = []

        def propose(self, batch):
            self.batches.append(batch)
            return [Add(f"{e.id} said: {e.summary}", [e.id]) for e in batch.episodes]

    wrong = [*CHAT[:-1], {"role": "assistant", "content": "Oslo has no airport, so no seat."}]
    runs = [(wrong, 0), (CHAT, 1), (CHAT, 1)]
    stream = load(tmp_path, [{"task_id": 7, "messages": m, "reward": r} for m, r in runs])
    assert [episode.id for episode in stream.episodes] == ["run_1", "run_2"]
    assert stream.questions == [lab.Question(text=OPENING["content"], evidence=["run_2"])]
    reader = Reader()
    (asked,) = (await lab.compare(stream, reader))["Reader"].asked
    assert asked.recall == 1 and "no airport" not in asked.notes
    assert [batch.outcome.good for batch in reader.batches] == [False, True]
    failed, worked = reader.batches[1].steps["run_2"]
    assert "1A is taken" in failed.error and "2B" in failed.fix.input and not worked.failed


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([{"messages": CHAT}, {"reward": 1}], "run 2: it has no list of messages"),
        ([{"messages": CHAT, "outcome": "meh"}], "outcome must be true, false or a number"),
        ([{"messages": [{"role": "tool"}]}], "neither chat-completions nor Messages"),
        ([{"id": 1, "messages": CHAT}] * 2, "one id"),
    ],
)
def test_wrong_trajectories_are_explained(tmp_path, runs, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, runs)
