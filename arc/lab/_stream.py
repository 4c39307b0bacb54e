"""The episodes and questions that the lab replays, and their loaders."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from arc._core.errors import ConfigError
from arc._core.records import FORMAT_VERSION, Episode, EpisodeTrace, Feedback, Time
from arc.lab._trajectories import Trajectory, messages_of, trajectories_of

T = TypeVar("T")

_EVIDENCE_OF_A_REVISIT = 3
_LOCOMO_CATEGORIES = (1, 2, 3, 4)  # the fifth has no answer in the conversation
_TURN_ID = re.compile(r"D:?(\d+):(\d+)")


class Question(BaseModel):
    """Something to recall, and the episodes that hold the answer.

    With an `answer`, any one of the evidence episodes is enough, and a note must contain the
    answer. Without one, each evidence episode is a part of what should be recalled.
    """

    model_config = ConfigDict(extra="forbid")

    text: str
    evidence: list[str]
    asked_at: Time | None = None  # None: after the last episode
    scope: str = "default"
    answer: str | None = None
    stale_answers: list[str] = []  # once true, or wrongly reported
    stale_evidence: list[str] = []  # the episodes that gave those
    topic: str = ""  # questions on one topic are not independent, so are resampled together


@dataclass(frozen=True)
class Stream:
    """Episodes in time order, and questions about them."""

    name: str
    episodes: list[Episode]
    questions: list[Question]
    traces: dict[str, EpisodeTrace] = field(default_factory=dict)  # by episode id
    feedback: dict[str, Feedback] = field(default_factory=dict)  # by task id

    def split(self, held_out: float = 0.5, seed: int = 0) -> tuple["Stream", "Stream"]:
        """A part to develop on, and a held-out share to check on once.

        Scopes stay whole. One scope keeps its episodes in both parts, and questions that share a
        topic or evidence stay together.
        """
        if not 0 < held_out < 1:
            raise ConfigError(f"held_out must be between 0 and 1, not {held_out!r}.")
        groups = _related(self.questions)
        if len(groups) < 2:
            raise ConfigError(f"{self.name} has no two unrelated questions, so cannot be split.")
        Random(seed).shuffle(groups)
        cut = min(max(round(held_out * len(groups)), 1), len(groups) - 1)
        return self._part("development", groups[cut:]), self._part("held-out", groups[:cut])

    def _part(self, name: str, groups: Sequence[list[int]]) -> "Stream":
        questions = [self.questions[n] for n in sorted(n for group in groups for n in group)]
        scopes = {question.scope for question in questions}
        episodes = [episode for episode in self.episodes if episode.scope in scopes]
        return replace(
            self, name=f"{self.name}, {name} part", episodes=episodes, questions=questions
        )

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.episodes)} episodes, {len(self.questions)} questions>"


def _related(questions: Sequence[Question]) -> list[list[int]]:
    """The questions' places, in groups that a split must not part."""
    by_scope = len({question.scope for question in questions}) > 1
    groups: list[tuple[set[str], list[int]]] = []
    for number, question in enumerate(questions):
        keys = {question.scope} if by_scope else {*question.evidence, question.topic} - {""}
        joined = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if not group[0] & keys]
        numbers = [number, *(n for _, each in joined for n in each)]
        groups.append((keys.union(*(each for each, _ in joined)), numbers))
    return [numbers for _, numbers in groups]


class _SavedStream(BaseModel):
    """A file with both episodes and questions."""

    episodes: list[Episode]
    questions: list[Question]


class _Format(BaseModel):
    """An export's version, which is read first so that a newer format gets its own error."""

    format_version: int


class _Export(BaseModel):
    """The part of an export that the lab reads."""

    episodes: list[Episode]


class _LocomoTurn(BaseModel):
    """One speaker's message. `blip_caption` describes an image that came with it."""

    dia_id: str
    speaker: str
    text: str
    blip_caption: str = ""


class _LocomoQuestion(BaseModel):
    """A question, with the ids of the turns that answer it."""

    question: str
    category: int
    evidence: list[str] = []


class _LocomoConversation(BaseModel):
    """One sample: each session's turns and date, and the questions about them."""

    conversation: dict[str, list[_LocomoTurn] | str]
    qa: list[_LocomoQuestion]


def from_file(path: str | Path, questions: str | Path | None = None) -> Stream:
    """Load episodes with questions, an export, trajectories or LoCoMo, by the file's shape."""
    value = read_json(path)
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(value, dict) and "episodes" in value and "format_version" not in value:
        saved = parsed(_SavedStream, {"questions": [], **value}, f"{path} is not a stream")
        asked = saved.questions if questions is None else _questions_in(questions)
        return Stream(Path(path).name, sorted(saved.episodes, key=lambda e: e.created_at), asked)
    if messages_of(first) or messages_of(value):
        return _trajectory_stream(value, path, questions)
    if not isinstance(value, list):
        return _export_stream(value, path, questions)
    if questions is not None:
        raise ConfigError(f"A questions file goes with an export, and {path} is not one.")
    return _locomo_stream(value, path)


def from_trajectories(path: str | Path, questions: str | Path | None = None) -> Stream:
    """Another agent's runs, as JSON or JSON Lines, each with its messages and its outcome.

    Without a questions file, the last of several runs with one `task_id` is left out and its
    opening is asked. The earlier ones that did not go wrong are the evidence.
    """
    return _trajectory_stream(read_json(path), path, questions)


def from_export(path: str | Path, questions: str | Path | None = None) -> Stream:
    """The episodes of an `arc export`, with a JSON list of `Question`s.

    Without that file, an episode that returns to a file of earlier tasks makes a question. Its
    action is asked just before its task, and the latest three episodes on that file are evidence.
    """
    return _export_stream(read_json(path), path, questions)


def from_locomo(path: str | Path) -> Stream:
    """A LoCoMo file, with a scope for each conversation and an episode for each turn."""
    return _locomo_stream(read_json(path), path)


def _export_stream(value: Any, path: str | Path, questions: str | Path | None) -> Stream:
    complaint = f"{path} is not the output of `arc export`"
    if (version := parsed(_Format, value, complaint).format_version) > FORMAT_VERSION:
        raise ConfigError(f"{path} has format {version}. Upgrade Arc to read it.")
    export = parsed(_Export, value, complaint)
    episodes = [episode.model_copy(update={"scope": "default"}) for episode in export.episodes]
    episodes.sort(key=lambda episode: (episode.created_at, episode.index))
    if questions is not None:
        return Stream(Path(path).name, episodes, _questions_in(questions))
    if not (asked := list(_revisits(episodes))):
        raise ConfigError(
            f"No task in {path} returns to a file of an earlier one, so there is nothing to ask. "
            'Give a questions file, such as [{"text": "Which port?", "evidence": ["ep_1"]}].'
        )
    return Stream(
        f"{Path(path).name}, with questions derived from revisited files", episodes, asked
    )


def _questions_in(path: str | Path) -> list[Question]:
    return parsed(list[Question], read_json(path), f"{path} is not a list of questions")


def _trajectory_stream(value: Any, path: str | Path, questions: str | Path | None) -> Stream:
    is_one = not isinstance(value, list) or messages_of(value)
    runs = list(trajectories_of([value] if is_one else value, str(path)))
    runs.sort(key=lambda run: run.episode.created_at)
    if len({run.episode.id for run in runs}) < len(runs):
        raise ConfigError(f"Two runs in {path} have one id. Give trials of a task one task_id.")
    trials: dict[str, list[Trajectory]] = {}
    for run in runs if questions is None else ():
        trials.setdefault(run.task, []).append(run)
    asked, left_out = [] if questions is None else _questions_in(questions), set()
    for *earlier, last in trials.values():
        if right := [run.episode.id for run in earlier if not run.feedback or run.feedback.good]:
            asked.append(Question(text=last.episode.action, evidence=right))
            left_out.add(last.episode.id)
    runs = [run for run in runs if run.episode.id not in left_out]
    return Stream(
        Path(path).name,
        [run.episode for run in runs],
        asked,
        {run.episode.id: run.trace for run in runs},
        {run.feedback.id: run.feedback for run in runs if run.feedback},
    )


def _revisits(episodes: Sequence[Episode]) -> Iterator[Question]:
    """Make a question of each episode that returns to a file of an earlier task."""
    tasks: dict[str, list[Episode]] = {}
    for episode in episodes:
        tasks.setdefault(episode.task_id or episode.session_id, []).append(episode)
    # A task asks at its start, and what it found counts from its end.
    moments = [(task[0].created_at, False, name) for name, task in tasks.items()]
    moments += [(task[-1].created_at, True, name) for name, task in tasks.items()]
    seen: dict[str, list[Episode]] = {}
    for time, ended, name in sorted(moments):
        for episode in tasks[name]:
            files = sorted({*episode.files_read, *episode.files_modified})
            if ended:
                for file in files if episode.success else ():
                    seen.setdefault(file, []).append(episode)
            elif episode.action and (known := [file for file in files if file in seen]):
                earlier = {
                    (e.created_at, e.id) for f in known for e in seen[f][-_EVIDENCE_OF_A_REVISIT:]
                }
                yield Question(
                    text=episode.action,
                    evidence=[id for _, id in sorted(earlier)[-_EVIDENCE_OF_A_REVISIT:]],
                    asked_at=time - timedelta(microseconds=1),
                    topic=known[0],
                )


def _locomo_stream(value: Any, path: str | Path) -> Stream:
    episodes: list[Episode] = []
    questions = []
    conversations = parsed(list[_LocomoConversation], value, f"{path} is not a LoCoMo file")
    for number, conversation in enumerate(conversations, 1):
        scope = f"conversation {number}"
        turns = list(_turns(conversation.conversation, scope, path))
        episodes += turns
        known = {turn.id for turn in turns}
        for asked in conversation.qa:
            # Some ids are joined in one string, padded with zeros or given an extra colon.
            named = (f"D{int(s)}:{int(t)}" for s, t in _TURN_ID.findall(" ".join(asked.evidence)))
            evidence = [id for id in dict.fromkeys(named) if id in known]
            if evidence and asked.category in _LOCOMO_CATEGORIES:
                questions.append(Question(text=asked.question, evidence=evidence, scope=scope))
    episodes.sort(key=lambda episode: episode.created_at)
    return Stream(f"LoCoMo ({Path(path).name})", episodes, questions)


def _turns(
    sessions: dict[str, list[_LocomoTurn] | str], scope: str, path: str | Path
) -> Iterator[Episode]:
    for session, turns in sessions.items():
        if isinstance(turns, str):
            continue
        written = str(sessions.get(f"{session}_date_time", ""))
        try:
            time = datetime.strptime(written, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        except ValueError:
            raise ConfigError(
                f"In {path}, {scope}, {session}_date_time is {written!r}. "
                "It should read like '1:56 pm on 8 May, 2023'."
            ) from None
        for index, turn in enumerate(turns):
            image = f" [image: {turn.blip_caption}]" if turn.blip_caption else ""
            yield Episode(
                id=turn.dia_id,
                scope=scope,
                session_id=session,
                index=index,
                created_at=time,
                summary=f"{turn.speaker}: {turn.text}{image}",
            )


def read_json(path: str | Path) -> Any:
    try:
        return _decoded(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from None


def _decoded(data: bytes) -> Any:
    """JSON, or a list of the values in JSON Lines."""
    text = data.decode(json.detect_encoding(data))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg} on line {number}") from None
    return values


def parsed(shape: type[T], value: Any, complaint: str) -> T:
    try:
        return TypeAdapter(shape).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise ConfigError(f"{complaint}. At {place}: {first['msg']}.") from None
