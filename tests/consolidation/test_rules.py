import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest


def on(day, summary, **fields):
    at = datetime(2024, 3, 4, tzinfo=UTC) + timedelta(days=day)
    return {"summary": summary, "created_at": at, **fields}


async def test_one_fact_among_junk_is_all_that_is_kept(scope):
    note = await scope.memory.remember("The north region bills in EUR.")
    action = "Summarise the quarterly files in plain English."
    junk = itertools.cycle(["Hello! How can I help?", action, "The north region bills in EUR."])
    summaries = [*itertools.islice(junk, 19), "The fiscal year starts in April."]
    shared = {"action": action, "recalled_ids": [note.id]}
    await scope.learn("t", *({"summary": summary, **shared} for summary in summaries))
    kept, fact = await scope.repository.memories.all()
    assert kept == note
    assert (fact.content, fact.source_episode_ids) == (summaries[-1], ["ep_t_19"])


SEMICOLONS = [
    "sales.csv uses semicolons.",
    "sales.csv is semicolon-delimited.",
    "The delimiter in sales.csv is a semicolon.",
    "The file sales.csv uses semicolons as separators.",
    "Fields in `sales.csv` are separated by ';'.",
]


@pytest.mark.parametrize("together", [True, False])
async def test_the_same_fact_in_other_words_is_one_memory_with_every_source(scope, together):
    episodes = [{"summary": summary, "action": "Inspect the data"} for summary in SEMICOLONS]
    tasks = {"t": episodes} if together else {f"t{n}": [e] for n, e in enumerate(episodes)}
    for task_id, group in tasks.items():
        await scope.learn(task_id, *group)
    [memory] = await scope.repository.memories.all()
    assert memory.support == len(memory.source_episode_ids) == 5
    for task_id, group in tasks.items():
        await scope.learn(task_id, *group)
    assert await scope.repository.memories.all() == [memory]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    "pair",
    [
        ("The rate is 19%.", "The rate is now 21%."),
        ("The VAT rate is 19 percent.", "The VAT rate has changed from 19% to 21%."),
        ("The VAT rate is 19%.", "The VAT rate is now 21%, up from 19%."),
        ("sales.csv has 42 rows.", "There are 43 rows in sales.csv."),
        ("north uses EUR", "north now uses USD"),
        ("The fiscal year starts in April.", "The fiscal year now starts in July."),
    ],
)
async def test_the_later_value_wins_in_either_order(scope, pair, order):
    actions = ("Look up the figure", "Check for changes")
    for day in order:
        await scope.learn(f"t{day}", on(day, pair[day], action=actions[day]))
    old, new = await scope.repository.memories.all()
    assert new.active and new.content.startswith(pair[1])
    assert (old.superseded_by, old.valid_to) == (new.id, new.valid_from) and old.reason
    assert [hit.id for hit in await scope.memory.search(pair[0], kinds=["memory"])] == [new.id]


async def test_a_value_that_changes_back_keeps_both_earlier_periods(scope):
    await scope.learn("a", on(0, "The rate is 19%."))
    await scope.learn("b", on(1, "The rate is now 21%."))
    await scope.learn("c", on(2, "The rate is 19%."))
    memories = await scope.repository.memories.all()
    periods = [(m.valid_from.day, m.valid_to and m.valid_to.day, m.support) for m in memories]
    assert periods == [(4, 5, 1), (5, 6, 1), (6, None, 1)]
    assert await scope.active() == ["The rate is 19%."]


async def test_an_old_note_does_not_hide_that_its_value_is_back(scope):
    await scope.learn("a", on(0, "The rate is 19%."), on(1, "The rate is now 21%."))
    await scope.learn("b", on(2, "The rate is now 19%.", recalled_ids=["ep_a_0"]))
    assert await scope.active() == ["The rate is now 19%."]


@pytest.mark.parametrize("seed", range(25))
async def test_the_latest_value_is_the_only_active_one_however_episodes_arrive(scope, seed):
    rng = random.Random(seed)
    episodes = [on(day, f"The rate is {rng.choice([19, 20, 21])}%.") for day in range(9)]
    latest = episodes[-1]["summary"]
    rng.shuffle(episodes)
    while episodes:
        size = rng.randint(1, 3)
        await scope.learn(f"t{len(episodes)}", *episodes[:size])
        del episodes[:size]
    assert await scope.active() == [latest]
    memories = await scope.repository.memories.all()
    assert sum(memory.support for memory in memories) == 9
    assert all(m.active or m.valid_from <= m.valid_to for m in memories)


@pytest.mark.parametrize(
    "pair",
    [
        ("north uses EUR", "south uses USD"),
        ("north uses EUR", "south now uses USD"),
        ("The shop accepts EUR", "The shop accepts USD"),
        ("Store 1 is closed", "Store 2 is now closed"),
        ("Revenue in 2023 is 5", "Revenue in 2024 is now 7"),
        ("a.csv has 42 rows", "b.csv now has 43 rows"),
        ("a.csv has 42 rows", "a.csv has 7 columns"),
        ("Plan A costs 5", "Plan B now costs 7"),
        ("The server is fast", "The server is now public"),
        ("Alice manages Bob", "Bob manages Alice"),
        ("a.csv replaces the backup", "The backup replaces a.csv"),
        ("a.csv uses a decimal comma", "a.csv uses commas"),
    ],
)
async def test_facts_about_different_things_both_stay(scope, pair):
    for day, summary in enumerate(pair):
        await scope.learn(f"t{day}", on(day, summary))
    assert await scope.active() == sorted(pair)


@pytest.mark.parametrize(
    ("actions", "second"),
    [
        (("Find the rate for Germany", "Find the rate for France"), "The rate is now 20%."),
        (("Find the rate for Germany", "Find the rate for France"), "The rate is 19%."),
        (("Find the rate of churn", "Find the rate of returns"), "The rate is 20%."),
    ],
)
async def test_answers_to_different_questions_both_stay(scope, actions, second):
    await scope.learn("a", on(0, "The rate is 19%.", action=actions[0]))
    await scope.learn("b", on(1, second, action=actions[1]))
    assert len(await scope.active()) == 2


async def test_the_rules_never_replace_what_a_person_said(scope):
    note = await scope.memory.remember("The rate is 19%.")
    await scope.learn("t", {"summary": "The rate is now 21%."})
    assert await scope.repository.memories.get(note.id) == note


async def test_remembering_a_superseded_fact_brings_it_back(scope):
    await scope.learn("t", on(0, "The rate is 19%."), on(1, "The rate is now 21%."))
    assert (await scope.memory.remember("The rate is 19%.")).active
    assert len(await scope.repository.memories.all()) == 3


async def test_a_scope_whose_name_starts_like_another_shares_nothing_with_it(on_disk):
    acme, corp = on_disk.sibling("acme"), on_disk.sibling("acme-corp")
    await acme.learn("t", on(0, "The rate is 19%."))
    await corp.learn("t", on(1, "The rate is now 21%."))
    assert await acme.active() == ["The rate is 19%."]
    assert await corp.facts() == ["The rate is now 21%."]
