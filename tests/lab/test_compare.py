import json
import sys
from datetime import UTC, datetime
from functools import partial

import pytest
from typer.testing import CliRunner

from arc import ArcError, ConfigError, Episode, lab
from arc._cli import app
from arc.consolidation import Add, Supersede
from arc.testing import Fault

SMALL = lab.synthetic(1, tasks=8, facts=8, rounds=2)


def day(number):
    return datetime(2025, 3, number, tzinfo=UTC)


def stream_of(summaries, *questions):
    episodes = [
        Episode(id=f"e{n}", task_id=f"t{n}", summary=summary, created_at=day(n))
        for n, summary in enumerate(summaries, 1)
    ]
    return lab.Stream("by hand", episodes, list(questions))


MOVED = stream_of(
    [
        "The gateway port is 8010.",
        "The gateway port moved from 8010 to 9020.",
        "Checked again, and the gateway answers on port 9020.",
    ],
    lab.Question(
        text="gateway port",
        answer="9020",
        evidence=["e2", "e3"],
        stale_answers=["8010"],
        stale_evidence=["e1"],
    ),
)


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr("arc.lab._scoring.RESAMPLES", 100)


class Latest:
    def propose(self, batch):
        (episode,) = batch.episodes
        if batch.related:
            return [Supersede(batch.related[0].id, episode.summary, [episode.id], "newer")]
        return [Add(episode.summary, [episode.id])]


async def test_stale_and_duplicate_answers_are_counted():
    report = await lab.compare(MOVED, ["keep-all", Latest(), "none"])
    kept, latest, none = (result.long_term for result in report.results)
    assert (kept.recall.value, kept.stale.value, kept.duplicates.value) == (1, 1, 1 / 3)
    assert (latest.recall.value, latest.stale.value, latest.duplicates.value) == (1, 0, 0)
    assert (none.recall.value, none.gain.value, none.stale.value) == (0, -1, 0)
    assert [result.lost.value for result in report.results] == [0, 0, 1]
    assert report["none"].all_layers.recall.value == 1
    assert [result.memories for result in report.results] == [3, 1, 0]


async def test_a_question_sees_only_what_came_before_it():
    early = lab.Question(text="gateway port", answer="8010", evidence=["e1"], asked_at=day(1))
    report = await lab.compare(lab.Stream("early", MOVED.episodes, [early]), Latest())
    assert report["Latest"].long_term.recall.value == 1


async def test_citing_every_episode_earns_no_more_than_the_text_carries():
    class CitesAll:
        def propose(self, batch):
            return [Add(batch.episodes[0].summary, [e.id for e in batch.episodes])]

    episodes = [
        Episode(id="a", summary="Ada keeps bees on the roof."),
        Episode(id="b", summary="Ada sails at weekends."),
    ]
    stream = lab.Stream("hobbies", episodes, [lab.Question(text="Ada", evidence=["a", "b"])])
    report = await lab.compare(stream, [CitesAll(), "keep-all"])
    assert [result.long_term.recall.value for result in report.results] == [0.5, 1]
    assert [result.long_term.cited.value for result in report.results] == [0.5, 1]


async def test_changes_pass_the_real_validation():
    class Invents:
        def propose(self, batch):
            return [Add("The gateway port is 9020.", ["no such episode"])]

    result = (await lab.compare(MOVED, Invents()))["Invents"]
    assert (result.memories, result.rejected) == (0, 3)


async def test_a_policy_that_raises_gets_no_score():
    class Broken:
        def propose(self, batch):
            raise KeyError("oops")

    with pytest.raises(ArcError, match=r"Broken failed.*oops"):
        await lab.compare(MOVED, Broken())


def test_a_comparison_repeats_exactly_whatever_the_environment_says(monkeypatch):
    first = lab.compare_sync(SMALL, ["rules", "recent"], tokens=150)
    monkeypatch.setenv("ARC_MAX_MEMORIES", "1")
    assert lab.compare_sync(SMALL, ["rules", "recent"], tokens=150) == first
    recall = first["recent"].long_term.recall
    assert 0 <= recall.low < recall.value < recall.high <= 1


async def test_only_what_fits_the_budget_is_scored():
    summaries = [
        f"Ada keeps {pets} in the garden, by the old stone wall of the orchard."
        for pets in ("bees", "hens", "goats", "ducks")
    ]
    stream = stream_of(summaries, lab.Question(text="Ada", evidence=["e1", "e2", "e3", "e4"]))
    small, large = [await lab.compare(stream, "keep-all", tokens=n) for n in (100, 2_000)]
    assert small["keep-all"].long_term.recall.value < large["keep-all"].long_term.recall.value == 1


async def test_the_model_policy_needs_a_key():
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY"):
        await lab.compare(MOVED, ["rules", "model"])


async def test_a_scripted_server_is_asked_only_on_request_and_never_passes_for_a_model(server):
    server.script = {"": ['{"changes": []}']}
    settings = {"api_key": "scripted-key", "base_url": server.url}
    await lab.compare(MOVED, **settings)
    assert server.requests == []
    report = await lab.compare(MOVED, ["rules", "model"], **settings)
    assert report["model"].requests == len(server.requests) == 3
    assert report["model"].cost_usd > 0 and report["rules"].stand_in is None
    for shown in (str(report), report._repr_html_(), report.plot().get_supxlabel()):
        assert "* Answered by the server at 127.0.0.1" in shown


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ("rule", "Did you mean 'rules'"),
        ([], "no policy"),
        ([Latest], "an instance"),
        (["rules", "rules"], "Two policies"),
        ("mine.py", "Name the class"),
        ("missing.py:Mine", "no policy file"),
    ],
)
async def test_a_wrong_policy_is_explained(policies, message):
    with pytest.raises(ConfigError, match=message):
        await lab.compare(MOVED, policies)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"evidence": []}, "no evidence"),
        ({"evidence": ["e9"]}, "no episode"),
        ({"evidence": ["e3"], "asked_at": day(1)}, "before its evidence"),
    ],
)
async def test_a_question_that_could_never_be_answered_is_refused(fields, message):
    stream = lab.Stream("wrong", MOVED.episodes, [lab.Question(text="port", **fields)])
    with pytest.raises(ConfigError, match=f"Question 1.*{message}"):
        await lab.compare(stream)


async def test_a_label_stays_text_in_tables_and_plots(tmp_path):
    report = await lab.compare(MOVED, {r"<b>$\oops$": "recent"})
    assert "<b>" not in report._repr_html_()
    report.plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


async def test_plots_without_matplotlib_say_what_to_install(monkeypatch):
    report = await lab.compare(MOVED, "none")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "arc.lab._plot", raising=False)
    with pytest.raises(ConfigError, match=r"arc-threads\[data\]"):
        report.plot()


def test_the_command_compares_a_policy_file_and_writes_only_its_plot(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(lab, "synthetic", partial(lab.synthetic, tasks=6, facts=4))
    (workspace / "mine.py").write_text(
        "from arc.consolidation import Add\n"
        "class Mine:\n"
        "    def propose(self, batch):\n"
        "        print('debugging')\n"
        "        return [Add(e.summary, [e.id]) for e in batch.episodes if e.success]\n"
    )
    arguments = ["lab", "--policy", "mine.py:Mine", "--seed", "2", "--json", "--plot", "p.svg"]
    ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
    report = json.loads(ran.stdout)
    assert report["stream"] == "synthetic agent work (seed 2)"
    assert report["results"][0]["long_term"]["recall"]["value"] > 0.5
    assert {path.name for path in workspace.iterdir()} == {"mine.py", "p.svg"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "Cannot read missing.json"),
        (["--plot", "plot.txt"], "End it with .png"),
        (["--tokens", "5"], "100 or more"),
        (["--questions", "q.json"], "goes with an export"),
        (["--part", "test"], "dev or held-out"),
        (["--notes", "0"], "a number up to 87"),
        (["--recall", "bm"], "recall is a function"),
        (["--scripted"], "go with --series"),
        (["--series", "data"], "Give --budget"),
        (["--series", "data", "--budget", "0"], "above zero"),
        (["--series", "data", "--part", "dev"], "--series takes no"),
    ],
)
def test_the_command_explains_wrong_usage(arguments, message):
    ran = CliRunner().invoke(app, ["lab", *arguments], catch_exceptions=False)
    assert ran.exit_code == 2 and message in ran.stderr


async def test_the_rules_never_stand_in_for_a_model_that_has_no_credit(server):
    server.script = {"": [Fault.status(400, "Your credit balance is too low")]}
    with pytest.raises(ArcError, match=r"model failed.*credit"):
        await lab.compare(MOVED, "model", api_key="scripted-key", base_url=server.url)
