"""Marking a task right or wrong. The model is scripted."""

import json
import random

import pytest
from typer.testing import CliRunner

from arc import ConfigError, NotFoundError
from arc._cli import app
from arc.consolidation import Add, Supersede


class KeepsEachReport:
    def propose(self, batch):
        [episode] = batch.episodes
        for old in batch.related:
            if old.category == "fact" and old.content != episode.summary:
                return [Supersede(old.id, episode.summary, [episode.id], "It changed.")]
        return [Add(episode.summary, [episode.id])]


@pytest.fixture
def arc(make_arc):
    return make_arc(policy=KeepsEachReport())


@pytest.fixture
def find(arc, server):
    async def find(rate):
        server.script = f"The VAT rate in Freedonia is {rate}%."
        result = await arc.run("What is the VAT rate in Freedonia?", direct=True)
        await arc.memory.consolidate()
        return result.task_id

    return find


async def active(arc):
    return sorted(memory.content for memory in await arc.memory.list())


async def test_a_wrong_tasks_claim_goes_and_its_reason_is_recalled(arc, find):
    await find(19)
    wrong = await find(21)

    await arc.feedback(wrong, good=False, reason="That is the rate for luxuries")

    notes = await arc.memory.recall("VAT rate in Freedonia")
    assert "19%" in notes and "21%" not in notes and "the rate for luxuries" in notes


async def test_a_memory_counts_the_tasks_that_it_was_shown_to_once_each(arc, server):
    note = await arc.memory.remember("Freedonia bills in dollars.")
    server.script = "In dollars."
    first, second = [(await arc.run("How does Freedonia bill?")).task_id for _ in range(2)]

    for task_id, good in [(first, True), (first, True), (second, True), (second, False)]:
        await arc.feedback(task_id, good=good)

    why = await arc.memory.why(note.id)
    assert (why.memory.good_tasks, why.memory.bad_tasks) == (1, 1)
    assert "right: 1; wrong: 1" in str(why)


async def test_marking_everything_right_again_restores_memory(arc, find):
    tasks, rng = [await find(rate) for rate in (19, 21, 23)], random.Random(3)
    before = await active(arc)
    for _ in range(6):
        for _ in range(4):
            await arc.feedback(rng.choice(tasks), good=rng.random() < 0.3, reason="Because")
            assert len([text for text in await active(arc) if "Because" not in text]) <= 1
        for task_id in rng.sample(tasks, 3):
            await arc.feedback(task_id, good=True)
        assert await active(arc) == before


async def test_rows_that_a_wrong_task_made_or_reused_are_sent_again(make_arc, server, workspace):
    (workspace / "a.txt").write_text("Total 120")
    arc = make_arc('{"total": 120}')

    def run():
        return arc.map("Total?", "a.txt", output_type={"total": "number"})

    await run()
    await arc.feedback((await run()).task_id, good=False)

    assert [(await run()).rows[0].reused for _ in range(2)] == [False, True]


async def test_feedback_is_checked_masked_exported_and_forgotten(make_arc):
    arc = make_arc("Done.", secrets=["hunter2secret"])
    task_id = (await arc.run("Greet Ada Byron")).task_id
    with pytest.raises(NotFoundError):
        await arc.feedback("task_none", good=True)
    with pytest.raises(ConfigError, match="True or False"):
        await arc.feedback(task_id, good="bad")

    await arc.feedback(task_id, good=False, reason="Ada Byron, not hunter2secret")
    await arc.import_(await arc.export(), "copy")

    copied = json.dumps(await arc.export("copy"))
    assert '"good": false' in copied and "hunter2secret" not in copied
    await arc.memory.forget(text="Ada Byron")
    assert "Ada Byron" not in json.dumps(await arc.export())


def test_the_commands(server, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    server.script = "It is 500."

    def arc(*words):
        return CliRunner().invoke(app, words)

    arc("run", "Total the sales", "--task", "t")

    assert arc("feedback", "t", "maybe").exit_code == 2
    assert "lesson" in arc("feedback", "t", "bad", "Leave refunds out").stdout
    assert "Leave refunds out" in arc("memory", "recall", "Total the sales again").stdout
