import json
import os
from pathlib import Path

import pytest

from arc import ConfigError, lab
from arc.testing import call


def saved(tmp_path, value, name="stream.json", encoding="utf-8"):
    (tmp_path / name).write_text(json.dumps(value), encoding)
    return tmp_path / name


def test_a_seed_gives_one_stream():
    assert lab.synthetic(3) == lab.synthetic(3)
    assert lab.synthetic(3).episodes != lab.synthetic(4).episodes


@pytest.mark.parametrize("seed", range(5))
def test_the_synthetic_truth_is_what_the_episodes_say(seed):
    stream = lab.synthetic(seed)
    episodes = {episode.id: episode for episode in stream.episodes}
    times = [episode.created_at for episode in stream.episodes]
    assert times == sorted(times) and len(episodes) == len(times)
    assert any(question.stale_answers for question in stream.questions)
    for question in stream.questions:
        assert question.evidence and question.answer not in question.stale_answers
        for id in question.evidence:
            assert question.answer in episodes[id].summary
            assert episodes[id].created_at < question.asked_at
        for id in question.stale_evidence:
            assert any(answer in episodes[id].summary for answer in question.stale_answers)


@pytest.mark.parametrize("wrong", [{"tasks": 0}, {"facts": 999}, {"noise": 2}, {"conflict": 0.9}])
def test_the_generator_names_a_parameter_that_is_out_of_range(wrong):
    with pytest.raises(ConfigError, match=f"{next(iter(wrong))} must be between"):
        lab.synthetic(**wrong)


async def test_an_export_asks_about_files_that_a_later_task_returns_to(
    make_arc, workspace, tmp_path
):
    (workspace / "a.csv").write_text("id\n1\n")
    script = {
        "Go": [call("Thread", action="Describe a.csv"), "Done"],
        "Describe a.csv": [call("Read", path="a.csv"), "a.csv has the single column id."],
    }
    arc = make_arc(script, scope="mine")
    first, _ = await arc.run("Go"), await arc.run("Go")
    stream = lab.from_export(saved(tmp_path, await arc.export()))
    (question,) = stream.questions
    assert (question.text, question.evidence) == ("Describe a.csv", [first.episodes[0].id])
    assert (await lab.compare(stream, "keep-all"))["keep-all"].long_term.recall.value == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_with_nothing_to_derive_takes_a_questions_file(tmp_path, encoding):
    export = {"format_version": 1, "episodes": [{"id": "e", "summary": "Port 80"}]}
    path = saved(tmp_path, export, encoding=encoding)
    with pytest.raises(ConfigError, match="Give a questions file"):
        lab.from_export(path)
    questions = saved(tmp_path, [{"text": "Port?", "evidence": ["e"]}], "q.json", encoding)
    assert lab.from_export(path, questions).questions == [
        lab.Question(text="Port?", evidence=["e"])
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("{}", "not the output of `arc export`. At format_version"),
        ('{"format_version": 1, "episodes": [{}]}', r"At episodes\.0\.summary"),
        ('{"format_version": 99, "episodes": "of another shape"}', "Upgrade Arc"),
    ],
)
def test_a_wrong_export_is_explained(tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        lab.from_export(tmp_path / "x.json")


def test_locomo_turns_become_episodes_and_misspelt_evidence_is_mended(tmp_path):
    turns = [
        {"dia_id": "D1:1", "speaker": "Ada", "text": "Look.", "blip_caption": "a kite"},
        {"dia_id": "D1:2", "speaker": "Bo", "text": "Nice."},
    ]
    sessions = {"speaker_a": "Ada", "session_1": turns}
    sessions["session_1_date_time"] = "2:05 pm on 3 June, 2021"
    qa = [
        {"question": "What?", "category": 1, "evidence": ["D:1:1; D1:02", "D9:9"]},
        {"question": "Nothing left?", "category": 2, "evidence": ["D9:9"]},
        {"question": "Unanswerable?", "category": 5, "evidence": ["D1:1"]},
    ]
    stream = lab.from_locomo(saved(tmp_path, [{"conversation": sessions, "qa": qa}]))
    assert [e.summary for e in stream.episodes] == ["Ada: Look. [image: a kite]", "Bo: Nice."]
    assert f"{stream.episodes[0].created_at:%F %R}" == "2021-06-03 14:05"
    assert [q.evidence for q in stream.questions] == [["D1:1", "D1:2"]]


def test_every_stream_in_the_data_folder_loads_by_its_shape():
    default = Path(__file__).parents[3] / "shared" / "data"
    folder = Path(os.environ.get("ARC_TEST_DATA", default)) / "memory"
    if not folder.exists() and not os.environ.get("CI"):
        pytest.skip("The memory streams are not in ARC_TEST_DATA")
    streams = {path.stem: lab.from_file(path) for path in folder.glob("*.json")}
    assert all(stream.questions for stream in streams.values())
    runs, converted = streams["tau-runs"], streams["tau"]
    assert [q.text for q in runs.questions] == [q.text for q in converted.questions]
    assert runs.traces.keys() == {episode.id for episode in runs.episodes}
    assert any(call.is_error for episode in runs.episodes for call in episode.tool_calls)


def test_the_locomo_development_part_has_all_its_questions():
    default = Path(__file__).parents[3] / "shared" / "data"
    path = Path(os.environ.get("ARC_TEST_DATA", default)) / "locomo" / "dev.json"
    if not path.exists() and not os.environ.get("CI"):
        pytest.skip("LoCoMo is not in ARC_TEST_DATA")
    assert len(lab.from_locomo(path).questions) == 582
