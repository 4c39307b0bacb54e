"""A series of tasks with known answers, and checking an answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict

from arc._core.errors import ConfigError
from arc.lab._matching import words
from arc.lab._stream import parsed, read_json

HOW_TO_ANSWER = 'End with a line "ANSWER: value", with a point for decimals and no unit.'

_ANSWER = re.compile(r"ANSWER[*_]*\s*:(.*)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?")


@dataclass(frozen=True)
class SeriesTask:
    """A prompt, its right answer, and the files that it adds to the workspace.

    `mistakes` gives the reasons for known wrong answers, one on each line. `solution` is a shell
    command that prints the answer; only the scripted model gets it.
    """

    prompt: str
    answer: str
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    mistakes: Mapping[str, str] = field(default_factory=dict)
    solution: str = ""

    def __post_init__(self) -> None:
        if not (self.prompt.strip() and isinstance(self.answer, str) and self.answer.strip()):
            raise ConfigError(f"A task needs a prompt, and its answer as text: {self.prompt!r:.80}")
        for path in map(PurePosixPath, self.files):
            if path.is_absolute() or ".." in path.parts or path.as_posix() in (".", "arc.toml"):
                raise ConfigError(f"{path} cannot be a task's file. Give a path in the workspace.")


@dataclass(frozen=True)
class Series:
    """Tasks to run in order. Each finds the files of those before it, but not their outputs."""

    name: str
    tasks: Sequence[SeriesTask]

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.tasks)} tasks>"


class TaskScore(BaseModel):
    """How one task of a series went under one policy."""

    success: bool
    answer: str
    status: str
    steps: int  # model requests of the orchestrator and its threads
    tokens: int  # with those of its consolidation
    cost_usd: float | None
    errors: list[str]  # of its calls, and the known reasons for a wrong answer; each kind once
    repeated_errors: int  # those that an earlier task had too


def answer_in(reply: str) -> str:
    """What its last ANSWER line says, or else its last line."""
    lines = _ANSWER.findall(reply) or reply.strip().splitlines() or [""]
    return str(lines[-1]).strip(" \t\r*_`\"'").removesuffix(".")


def matches(given: str, expected: str) -> bool:
    """A number must round to the expected one, unless that is whole. Text must have its words."""
    if not _NUMBER.fullmatch(expected := expected.strip()):
        return given == expected or words(given) == words(expected) != []
    if len(numbers := _NUMBER.findall(given.replace("\u2212", "-"))) != 1:
        return False
    found, right = (Decimal(each.replace(",", "")) for each in (numbers[0], expected))
    places = len(expected.partition(".")[2])
    return abs(found - right) <= (Decimal("0.5").scaleb(-places) if places else 0)


class _SavedTask(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    prompt: str
    answer: str
    files: list[str] = []
    mistakes: dict[str, str] = {}
    solution: str = ""


def series_from_file(path: str | Path) -> Series:
    """A JSON list of tasks, whose `files` are paths from the list's own folder."""
    folder, tasks = Path(path).expanduser().parent, []
    for saved in parsed(list[_SavedTask], read_json(path), f"{path} is not a list of tasks"):
        try:
            files = {name: (folder / name).read_bytes() for name in saved.files}
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
        tasks.append(SeriesTask(saved.prompt, saved.answer, files, saved.mistakes, saved.solution))
    return Series(Path(path).name, tasks)
