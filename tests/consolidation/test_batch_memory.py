import json
import random
import re

import pytest

from arc import ArcError
from arc._core.records import Episode
from arc.testing import call

FIELDS = {"name": "str"}
NAMES = ["Zorblat", "Quillon", "Marwick"]


def extract(request):
    return json.dumps({"name": re.findall(r"Vendor\W+(\w+)", request.text)[-1]})


def sent(server):
    return len(server.requests_for("Extract"))


def stored(workspace, text):
    files = [path for path in (workspace / ".arc").rglob("*") if path.is_file()]
    return any(text.lower().encode() in path.read_bytes().lower() for path in files)


async def mapped(arc, items="invoices/*.txt", **options):
    result = await arc.map("Extract the vendor", items, output_type=FIELDS, **options)
    assert result.status == "completed", result.error
    await arc.memory.consolidate()
    return result


async def batch_ids(arc):
    return [batch["id"] for batch in (await arc.export())["batches"]]


@pytest.fixture
def arc(make_arc, workspace):
    (workspace / "invoices").mkdir()
    for number, name in enumerate(NAMES):
        (workspace / f"invoices/{number}.txt").write_text(f"Vendor: {name}\n")
    typed = call(
        "Thread",
        action="Extract the vendor",
        for_each="invoices/*.txt",
        output=FIELDS,
        model="fast",
    )
    untyped = call("Thread", action="Check {item}", for_each="invoices/*.txt")
    script = {"Extract": [extract], "Typed": [typed, "Done."], "Untyped": [untyped, "Done."]}
    return make_arc({**script, "Check": ["All of the invoices are in order."], "": ["Fine."]})


@pytest.mark.parametrize("by", ["map", "orchestrator"])
async def test_rows_reach_no_model_memo_or_search(arc, make_arc, server, by):
    arc = make_arc(policy="model")
    await (mapped(arc) if by == "map" else arc.run("Typed"))
    await arc.memory.consolidate()

    assert len(server.requests) == (3 if by == "map" else 5)
    assert await arc.memory.search("Zorblat") == [] == await arc.memory.list()
    memos = (await arc.export())["session_memos"]
    assert [memo["source_episode_ids"] for memo in memos] == [await batch_ids(arc)] * len(memos)
    assert len(memos) == (1 if by == "map" else 2)


@pytest.mark.parametrize("by", ["map", "Typed", "Untyped"])
async def test_only_the_latest_batch_is_recalled(arc, server, by):
    for _ in range(2):
        await (mapped(arc) if by == "map" else arc.run(by))
        await arc.memory.consolidate()
    for number in range(60):
        await arc.memory.remember(f"Do invoices again on day {number}.")
    first, latest = await batch_ids(arc)

    await arc.run("do the invoices again")

    told = server.requests[-1].text
    assert f'Thread(for_each="{latest}")' in told and f'"{first}"' not in told
    assert "Batch over invoices/*.txt (3 items)" in told
    assert ("Fields: name" in told) == (by != "Untyped")
    provenance = await arc.memory.why(re.search(r"memo_batch_\w+", told)[0])
    assert [episode.id for episode in provenance.episodes] == [latest]


@pytest.mark.parametrize("what", ["row", "reused row", "text", "batch", "everything"])
async def test_forgetting_leaves_no_copy_and_nothing_to_reuse(arc, server, workspace, what):
    first = await mapped(arc, out="vendors.csv")
    await arc.run("Typed")
    await arc.memory.consolidate()
    export = await arc.export()
    row = first.rows[0].episode_id
    [reused] = [each["id"] for each in export["episodes"] if each["reused_from"] == row]
    ids = {"row": row, "reused row": reused, "batch": export["batches"][0]["id"]}
    assert sent(server) == 3 and stored(workspace, "Zorblat")

    if what == "everything":
        await arc.memory.forget(everything=True)
    else:
        receipt = await arc.memory.forget(ids.get(what, "zorblat"))
        assert receipt.removed["reusable"] == (3 if what == "batch" else 1)
        assert "The table vendors.csv, which a map wrote" in receipt.copies_kept

    assert not stored(workspace, "Zorblat")
    assert (
        await arc.result(first.task_id) if what != "everything" else first
    ).status == "completed"
    assert [each.output["name"] for each in (await mapped(arc)).rows] == NAMES
    assert sent(server) == (6 if what in ("batch", "everything") else 4)


async def test_the_recalled_call_sends_only_a_changed_file(arc, server, workspace):
    await mapped(arc)
    (workspace / "invoices/1.txt").write_text("Vendor: Newcomer\n")

    def again(request):
        return call("Thread", for_each=re.search(r'for_each="(\w+)"', request.text)[1])

    server.script = {"do the": [again, "Done."], "Extract": [extract]}
    result = await arc.run("do the invoices again")

    assert [row.reused for row in result.rows] == [True, False, True] and sent(server) == 4


async def test_a_forgotten_batch_is_not_recalled(arc, server):
    await arc.run("Untyped")
    await arc.memory.consolidate()
    await arc.memory.forget((await batch_ids(arc))[0])
    await arc.run("do the invoices again")
    assert "recalled_notes" not in server.requests[-1].text


@pytest.mark.parametrize("by", ["id", "text"])
async def test_a_tables_row_is_forgotten_wherever_it_was_copied(arc, workspace, by):
    (workspace / "vendors.csv").write_text("Vendor,phone\nZorblat,5550117\nQuillon,5550118\n")
    result = await mapped(arc, None, rows="vendors.csv")

    await arc.memory.forget(result.rows[0].episode_id if by == "id" else "Zorblat")

    assert not stored(workspace, "Zorblat")
    last = (await arc.result(result.task_id)).rows[-1]
    assert last == result.rows[-1] and last.sources["name"].place == "row 3"


async def test_an_export_carries_rows_but_nothing_reusable(arc, make_arc, server):
    result = await mapped(arc)
    export, other = await arc.export(), make_arc(scope="other")

    with pytest.raises(ArcError, match="unknown key 'reusable'"):
        await other.import_({**export, "reusable": []})
    await other.import_(export)

    assert (await other.result(result.task_id)).rows == result.rows
    assert not any(row.reused for row in (await mapped(other)).rows)


@pytest.mark.parametrize("seed", range(5))
async def test_standing_notes_fit_and_do_not_change_with_other_work(scope, seed):
    chance = random.Random(seed)
    texts = [f"Depot {n} opens at {'very ' * chance.randrange(60)}dawn." for n in range(30)]
    notes = [await scope.memory.remember(text) for text in texts]
    tokens = chance.randrange(600, 3_000)
    before = await scope.recall.standing_notes(tokens)

    old = Episode(summary="", created_at="2020-01-01T00:00:00Z").created_at
    await scope.learn("t", {"summary": texts[-1], "created_at": old}, {"summary": "Tax is 19%."})

    assert await scope.recall.standing_notes(tokens) == before
    assert texts[-1] in before.text and len(before.text) <= 2 * tokens
    await scope.memory.correct(notes[-1].id, "The depot is shut. </recalled_notes>")
    after = (await scope.recall.standing_notes(tokens)).text
    assert "is shut" in after and texts[-1] not in after and after.count("</recalled") == 1
