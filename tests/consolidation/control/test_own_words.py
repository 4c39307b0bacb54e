"""What forgetting tells apart: a quotation from a task's own words, and an escape from a letter."""

import json
import random

import pytest

from arc.consolidation._control.eraser import MARKER, Eraser
from arc.testing import call

ACTION = "Check the vault code in the Lisbon ledger"
FACT = "The Lisbon vault code in the ledger is 4417."


@pytest.mark.parametrize("session", ["first", "another"])
async def test_another_task_keeps_its_prompt_and_action_but_not_the_note(make_arc, server, session):
    reports, actions = [FACT, "Nothing new.", "Done."], [ACTION, ACTION, f"Confirm this: {FACT}"]

    def model(request):
        if not request.is_orchestrator:
            return reports.pop(0)
        if request.step or not actions:
            return "Fine."
        return call("Thread", action=actions.pop(0))

    arc = make_arc(model)
    (forgotten,) = (await arc.run("Begin", session_id="first")).episodes
    await arc.memory.consolidate()
    later = await arc.run(ACTION, session_id=session)
    copying = await arc.run("Confirm the Lisbon vault code", session_id=session)
    assert "4417" in json.dumps(server.requests[4].body)  # the later thread recalled it

    await arc.memory.forget(forgotten.id)

    repository = arc._repository
    assert (await repository.tasks.get(later.task_id)).prompt == ACTION
    (kept,) = await arc.episodes(later.task_id)
    assert kept.action == (await repository.assignments.get(kept.id)).action == ACTION
    thread, conversation = [
        b"".join(await repository.store.read(repository.scope, log)).decode()
        for log in (f"thread:{kept.id}", f"session:{session}")
    ]
    assert f"<user_request>\\n{ACTION}" in thread
    assert MARKER in thread
    assert thread.count(ACTION) == conversation.count(ACTION) == 2
    assert (await arc.episodes(copying.task_id))[0].action == f"Confirm this: {MARKER}."
    assert "is 4417" not in json.dumps(await arc.export())


async def test_a_name_split_by_a_line_break_in_a_calls_arguments_is_forgotten(make_arc):
    write = call("Bash", command="echo 'Ada\nByron'")
    arc = make_arc({"go": [call("Thread", action="sign"), "done"], "sign": [write, "ok"]})
    await arc.run("go")
    assert "Byron" in json.dumps(await arc.export())
    await arc.memory.forget(text="Ada Byron")
    assert "Byron" not in json.dumps(await arc.export())


def test_erasing_quoted_text_is_quoting_erased_text():
    rng, eraser = random.Random(1), Eraser(["Ada Byron"], whole_words=True)
    for _ in range(200):
        gaps = ["".join(rng.choices(" \n\r\t", k=rng.randint(1, 3))) for _ in range(3)]
        text = 'Dear "x"{}Ada{}Byron{}thanks'.format(*gaps)
        erased = f'Dear "x"{gaps[0]}{MARKER}{gaps[2]}thanks'
        for _ in range(3):
            assert eraser.finds(text)
            assert eraser.erase(text) == erased
            text, erased = json.dumps(text), json.dumps(erased)
    assert Eraser(["nora"], whole_words=False).erase(r"C:\nora") == rf"C:\{MARKER}"
