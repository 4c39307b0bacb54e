import json
from random import Random

import pytest
from typer.testing import CliRunner

from arc import ConfigError, Episode, lab
from arc._cli import app

FILLER = " ".join(f"Paragraph {n} talks about the weather on the coast." for n in range(40))


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr("arc.lab._scoring.RESAMPLES", 20)


def stream_of(summaries, *questions):
    episodes = [
        Episode(id=f"e{n}", task_id=f"t{n}", summary=text, created_at=f"2025-03-{n:02}T00:00Z")
        for n, text in enumerate(summaries, 1)
    ]
    return lab.Stream("by hand", episodes, [lab.Question(**each) for each in questions])


async def measured(stream, recall, **options):
    report = await lab.compare(stream, "none", recall=recall, long_term=False, **options)
    return report["none"].all_layers


async def test_the_scored_notes_are_those_that_a_real_task_is_sent(make_arc, server):
    stream = lab.synthetic(2, tasks=12, facts=8, rounds=1)
    asked = (await lab.compare(stream, "rules", long_term=False))["rules"].asked[0]
    arc = make_arc({"": ["Done"]})
    for task_id in dict.fromkeys(episode.task_id for episode in stream.episodes):
        await arc.memory.ingest([e for e in stream.episodes if e.task_id == task_id])
        await arc.memory.consolidate()
    await arc.run(asked.question.text)
    assert len(asked.notes) > 1_200 and asked.notes in server.requests[0].text


async def test_stale_is_the_share_of_changed_facts_whose_old_value_is_shown():
    stream = stream_of(
        [
            "Ada lives in Oslo.",
            "Bo lives in Rome.",
            "Cy lives in Oslo.",
            "Ada lives in Bern.",
            "Bo lives in Riga.",
        ],
        {
            "text": "Ada",
            "answer": "Bern",
            "evidence": ["e4"],
            "stale_answers": ["Oslo"],
            "stale_evidence": ["e1"],
        },
        {
            "text": "Bo",
            "answer": "Riga",
            "evidence": ["e5"],
            "stale_answers": ["Rome"],
            "stale_evidence": ["e2"],
        },
        {"text": "Cy", "answer": "Oslo", "evidence": ["e3"]},
    )
    for first, stale in enumerate([1, 0.5, 0]):  # Cy's Oslo is not Ada's
        shown = await measured(stream, lambda request, n=first: request.episodes[n:])
        assert (shown.stale.value, shown.recall.value) == (stale, 1)


@pytest.mark.parametrize(
    ("summary", "answer", "recall"),
    [
        ("球队在1946年夺得了全国冠军。", "1946 年", 1),
        ("夏季剧院位于萨克森花园中。", "萨克森花园", 1),
        ("球队在21946年夺冠。", "1946", 0),
        ("会議は東京で開かれた。", "東京", 1),
        ("राजधानी दिल्ली है।", "दिल्ली", 1),
        ("राजधानी दिल्ली है।", "दिल", 0),
        ("Die STRASSE ist gesperrt.", "Straße", 1),
        ("It was made by Apple Inc..", "Apple Inc.", 1),
        ("She is Indian.", "India", 0),
        ("The rate is 19.5 now.", "19", 0),
    ],
)
async def test_an_answer_is_found_in_any_script_and_only_whole(summary, answer, recall):
    stream = stream_of([summary], {"text": "?", "answer": answer, "evidence": ["e1"]})
    assert (await measured(stream, "full-context")).recall.value == recall


async def test_chinese_is_recalled_and_scored_in_full():
    stream = stream_of(
        ["夏季剧院位于萨克森花园中。", "波兰人队在1946年夺得了全国冠军。"],
        {"text": "夏季剧院在哪里", "answer": "萨克森花园", "evidence": ["e1"]},
        {"text": "波兰人队何时夺得冠军", "evidence": ["e2"]},
    )
    report = await lab.compare(stream, ["keep-all", "bm25"])
    assert [result.all_layers.recall.value for result in report.results] == [1, 1]


@pytest.mark.parametrize(("letters", "recall"), [(79, 0), (80, 1)])
async def test_evidence_counts_from_eighty_letters_in_a_row_however_laid_out(letters, recall):
    text = "".join(Random(0).choices("abcdefg", k=300))
    note = lab.RecalledNote("\n ".join(text[100 : 100 + letters].upper()), ["e1"])
    stream = stream_of([text], {"text": "?", "evidence": ["e1"]})
    assert (await measured(stream, lambda _: [note])).recall.value == recall


async def test_a_very_short_episode_is_not_found_inside_other_words():
    stream = stream_of(["Yes.", "Her eyes are grey."], {"text": "?", "evidence": ["e1"]})
    assert (await measured(stream, lambda request: request.episodes[1:])).recall.value == 0
    assert (await measured(stream, lambda request: request.episodes[:1])).recall.value == 1


async def test_a_date_in_a_heading_is_no_answer():
    stream = stream_of(
        [f"{FILLER} It opened in 2025."], {"text": "weather", "answer": "2025", "evidence": ["e1"]}
    )
    report = await lab.compare(stream, ["none", "bm25"], tokens=200)
    for result in report.results:
        assert "2025-03-01" in result.asked[0].notes and result.all_layers.recall.value == 0


async def test_bm25_stems_and_finds_a_piece_of_a_long_episode_within_the_budget():
    stream = stream_of(
        [FILLER, f"{FILLER} Refunds are booked in cents. {FILLER}"],
        {"text": "How is a refund booked?", "answer": "cents", "evidence": ["e2"]},
    )
    bm25, full = (await lab.compare(stream, ["bm25", "full-context"], tokens=200)).results
    assert bm25.all_layers.recall.value == full.all_layers.recall.value == 1
    assert bm25.all_layers.budget_used.value == len(bm25.asked[0].notes) / 800 <= 1
    assert full.all_layers.budget_used.value > 7


async def test_a_recall_step_may_search_and_is_held_to_the_budget():
    async def searching(request):
        return [FILLER, *await request.memory.search(request.text)]

    stream = stream_of(["The port is 80."], {"text": "port", "answer": "80", "evidence": ["e1"]})
    shown = await measured(stream, searching, tokens=100)
    assert shown.recall.value == 1 and shown.budget_used.value < 1
    for wrong in (None, [3]):
        with pytest.raises(ConfigError, match="A recall step returns"):
            await measured(stream, lambda _, wrong=wrong: wrong)


@pytest.mark.parametrize("seed", range(5))
def test_a_split_parts_no_topic_and_loses_no_question(seed):
    stream = lab.synthetic(seed, tasks=20)
    dev, held_out = stream.split(0.3, seed)
    assert len(dev.questions) + len(held_out.questions) == len(stream.questions)
    assert {q.topic for q in dev.questions}.isdisjoint(q.topic for q in held_out.questions)
    assert 0 < len(held_out.questions) < len(dev.questions)
    assert stream.split(0.3, seed) == (dev, held_out)


def test_a_split_keeps_scopes_whole():
    episodes = [Episode(id="e", scope=scope, summary="Hi") for scope in "ab"]
    questions = [lab.Question(text=t, scope=s, evidence=["e"]) for s in "ab" for t in "xy"]
    for part in lab.Stream("two", episodes, questions).split():
        assert len({each.scope for each in (*part.episodes, *part.questions)}) == 1


def test_the_command_loads_a_stream_replaces_recall_and_prints_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = [{"id": "a", "summary": "Port 80."}, {"id": "b", "summary": "Tea at 4.\x1b[2J"}]
    questions = [{"text": "Port?", "evidence": ["a"]}, {"text": "Tea?", "evidence": ["b"]}]
    (tmp_path / "s.json").write_text(json.dumps({"episodes": episodes, "questions": questions}))
    (tmp_path / "mine.py").write_text("def last(request):\n    return request.episodes[-1:]\n")

    def run(*more):
        arguments = ["lab", "s.json", "--policy", "none", "--recall", "mine.py:last", *more]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    text = run("--notes", "missed")
    assert "Question 1: Port?" in text and "Question 2" not in text
    assert "Tea at 4." in text and "\x1b" not in text
    (asked,) = json.loads(run("--notes", "2", "--json"))["results"][0]["asked"]
    assert asked["recall"] == 1 and "Tea at 4." in asked["notes"]
    assert json.loads(run("--part", "held-out", "--json"))["questions"] == 1
