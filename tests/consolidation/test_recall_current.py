"""What recall leaves out, what it always shows, and that it says each thing once."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from arc._core.records import Episode, Feedback, LongTermMemory
from arc._core.words import MAX_PASSAGES, PASSAGE_CHARS, passages_of
from arc.consolidation import Add
from arc.testing import call

OTHER = "The ledger closes on Fridays."


def day(n):
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(days=n)


async def everything_shown(scope, query):
    hits = await scope.memory.search(query, 50)
    thread = await scope.recall.thread_notes(query, 8_000, "new", [])
    return "\n".join([await scope.memory.recall(query), thread.text, *(hit.text for hit in hits)])


async def memory_with(scope, text):
    return next(memory for memory in await scope.memory.list() if text in memory.content)


async def find_rate(scope, task, rate, on):
    episode = {"action": "Look up the rate", "summary": f"The rate is {rate}. {OTHER}"}
    answer = f"You should charge {rate}."
    await scope.learn(task, {**episode, "created_at": day(on)}, prompt="What rate?", answer=answer)


@pytest.mark.parametrize("seed", range(5))
async def test_only_the_latest_of_any_series_of_values_is_shown(scope, seed):
    values, chance = ["19%", "21%", "7%"], random.Random(seed)
    for number in range(6):
        latest = chance.choice(values)
        await find_rate(scope, f"t{number}", latest, number)
        shown = await everything_shown(scope, "rate ledger")
        assert [value for value in values if value in shown] == [latest]
        assert OTHER in shown


@pytest.mark.parametrize("how", ["correct", "retire"])
async def test_an_ended_statement_leaves_every_layer_until_it_is_restored(scope, how):
    found = {"action": "Confirm that we charge 19%", "summary": f"The VAT rate is 19%. {OTHER}"}
    await scope.learn("t", found, prompt="Is the rate 19%?", answer="Yes, 19%.")
    memory = await memory_with(scope, "19%")
    echo = {"summary": "As noted, the VAT rate is 19%.", "recalled_ids": [memory.id]}
    await scope.learn("u", echo, prompt="What is the VAT rate?", answer="It is 19%.")
    assert "19%" in await everything_shown(scope, "rate")

    if how == "correct":
        await scope.memory.correct(memory.id, "The VAT rate is 21%.")
    else:
        await scope.repository.memories.add(
            memory.model_copy(update={"valid_to": datetime.now(UTC)})
        )

    shown = await everything_shown(scope, "VAT rate ledger 19%")
    assert "19%" not in shown and ("21%" in shown) == (how == "correct")
    assert (await scope.memory.search("ledger", kinds=["episode"]))[0].text == OTHER
    await scope.memory.restore(memory.id)
    assert "19%" in (await scope.memory.search("ledger", kinds=["episode"]))[0].text


@pytest.mark.parametrize(
    ("said", "kept", "corrected", "gone"),
    [
        ("Tax is set at 19 percent.", "Freedonia's VAT rate is 19%.", "VAT is 21%.", "19"),
        ("The DB is Postgres.", "We store orders in Postgres.", "We moved to MySQL.", "Postgres"),
        ("Prices include VAT.", "Prices include VAT.", "Prices do not include VAT.", "Prices inc"),
        ("Fees do not include VAT.", "Fees do not include VAT.", "Fees include VAT.", "do not"),
        ("增值税率是19%。", "增值税率是19%。", "增值税率是21%。", "19"),
        ("首都是波恩。", "首都是波恩。", "首都是柏林。", "波恩"),
        ("It is by J. K. Rowling.", "The author is J. K. Rowling.", "Ada wrote it.", "Rowling"),
    ],
)
async def test_the_source_of_a_corrected_memory_goes_however_it_was_worded(
    scope, said, kept, corrected, gone
):
    class Rewords:
        def propose(self, batch):
            return [Add(kept, [batch.episodes[0].id])]

    scope = scope.sibling(policy=Rewords())
    await scope.learn("t", {"summary": f"{said} {OTHER}"}, answer=said)
    await scope.memory.correct((await memory_with(scope, kept)).id, corrected)
    shown = await everything_shown(scope, f"{said} ledger")
    assert gone not in shown and corrected in shown and OTHER in shown


async def test_the_same_value_of_something_else_stays(scope):
    others = ["The discount is 19%.", "The VAT rate in France is 19%."]
    await scope.learn("t", {"summary": f"The VAT rate is 19%. {others[0]}"}, {"summary": others[1]})
    await scope.memory.correct((await memory_with(scope, "rate is 19")).id, "The VAT rate is 21%.")
    hits = await scope.memory.search("19%", kinds=["episode"])
    assert sorted(hit.text for hit in hits) == sorted(others)


async def test_a_memory_that_only_lacked_room_hides_nothing(scope):
    scope = scope.sibling(max_memories=1)
    await scope.learn("t", {"summary": "The rate is 19%.", "created_at": day(0)})
    await scope.learn("u", {"summary": OTHER, "created_at": day(1)})
    assert await scope.active() == [OTHER]
    assert "19%" in await scope.memory.recall("rate")


async def test_what_a_person_said_to_keep_reaches_a_task_and_its_threads(make_arc, server):
    arc = make_arc({"Same": [call("Thread", action="Add it up"), "Done."], "Add": ["3"]})
    await arc.memory.remember("Revenue means net of refunds.")
    await arc.run("Same report again")
    await arc.run("Add it up", direct=True)
    assert all("net of refunds" in str(request.body["messages"]) for request in server.requests)


async def test_of_too_many_kept_notes_the_relevant_win_and_leave_room_for_findings(scope):
    await scope.memory.remember("Revenue means net of refunds.")
    for number in range(80):
        await scope.memory.remember(f"Depot {number} opens at dawn and closes at dusk.")
    await scope.learn("t", {"summary": "The revenue table has 12 columns."})
    thread = await scope.recall.thread_notes("Sum the revenue", 2_000, "new", [])
    for text in (await scope.memory.recall("Sum the revenue"), thread.text):
        assert "net of refunds" in text and "Depot 79" in text and "12 columns" in text


async def test_a_lesson_comes_up_among_many_similar_episodes(scope):
    episodes = [Episode(action="Total the sales", summary=f"Total: {n}") for n in range(300)]
    await scope.repository.episodes.add(*episodes)
    content = 'The user marked the answer to "Total the March sales" wrong: Leave refunds out.'
    await scope.repository.memories.add(LongTermMemory(content=content, category="lesson"))
    assert "Leave refunds out" in await scope.memory.recall("Total the April sales")


async def test_a_wrong_task_is_left_out_until_it_is_marked_right(scope):
    for number in range(5):
        await scope.finish(f"t{number}", {"summary": f"sales sales: {number}00"})
        await scope.repository.feedback.add(Feedback(id=f"t{number}", good=False))
    await scope.finish("u", {"summary": "All in all, the sales came to 77."})
    assert "00" not in (await everything_shown(scope, "sales")).replace("2000", "")
    assert [hit.id for hit in await scope.memory.search("sales", 1)] == ["ep_u_0"]
    await scope.repository.feedback.add(Feedback(id="t3", good=True))
    assert "300" in await scope.memory.recall("sales")


async def test_an_unfinished_episode_shows_what_it_found_and_what_remained(scope):
    filler = " ".join(f"Column c{number} is fine." for number in range(100))
    summary = f"INCOMPLETE: the chart is not drawn. {filler} Turnover is 17."
    await scope.learn("t", {"action": "Chart it", "summary": summary, "status": "incomplete"})
    text = await scope.memory.recall("turnover")
    assert "Turnover is 17" in text and "unfinished" in text and "chart is not drawn" in text


async def test_a_date_in_the_future_does_not_outrank_a_later_finding(scope):
    for port, at in ((80, datetime(2099, 1, 1, tzinfo=UTC)), (81, day(1))):
        found = Episode(action="Look", summary=f"Billing listens on port {port}", created_at=at)
        await scope.repository.episodes.add(found)
    assert "81" in (await scope.memory.search("billing port"))[0].text


async def test_one_small_report_is_recalled_briefly_and_once(scope):
    facts = [f"Region {name} sold {n}0 units." for n, name in enumerate("ABCDEF", 1)]
    episode = {"action": "Sum sales.csv by region", "summary": "\n".join(facts)}
    await scope.learn("t", episode, prompt="Write the sales report", answer=" ".join(facts))
    for prompt in ("Same report again", "Units sold by region"):
        text = await scope.memory.recall(prompt)
        assert [text.count(fact) for fact in facts] == [1] * 6
        assert "ep_t_0" in text and text.count("Sum sales.csv") <= 1 and len(text) < 600


async def test_a_row_of_a_long_table_comes_with_its_columns(scope):
    rows = "\n".join(f"| town{number} | {number} |" for number in range(200))
    summary = f"## Stock\n| Town | Crates |\n|---|---|\n{rows}"
    await scope.repository.episodes.add(Episode(summary=summary))
    text = (await scope.recall.notes("town150", 200)).text
    assert "| town150 | 150 |" in text and "| Town | Crates |" in text and "## Stock" in text


@pytest.mark.parametrize("seed", range(5))
def test_passages_are_the_whole_text_in_bounded_pieces(seed):
    chance = random.Random(seed)
    pieces = ["Word", " ", ". ", "\n", "。", "税", "3.5", "x" * 400, "?"]
    for size in (0, 1, 30, 300, 5_000):
        text = "".join(chance.choices(pieces, k=size))
        passages = passages_of(text)
        assert "".join(map("".join, passages)) == text and 1 <= len(passages) <= MAX_PASSAGES
        assert all(len(each) <= PASSAGE_CHARS for passage in passages for each in passage)


async def test_a_direct_thread_is_not_told_of_batches(make_arc, server, workspace):
    (workspace / "a.txt").write_text("An invoice")
    batch = call("Thread", action="Check the invoice {item}", for_each="*.txt")
    arc = make_arc({"Go": [batch, "Done."], "": ["Fine."]})
    await arc.run("Go")
    await arc.memory.consolidate()
    assert "for_each" in await arc.memory.recall("Check the invoice again")
    await arc.run("Check the invoice again", direct=True)
    told = str(server.requests[-1].body["messages"])
    assert "recalled_notes" in told and "for_each" not in told
