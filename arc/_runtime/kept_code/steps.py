"""The steps of a thread that are kept with its episode, so that they can be run again."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TypeVar

from arc._core.evidence import Evidence
from arc._core.records import Episode, Figure, Step, Task
from arc._core.repository import Repository, before_damage, flow_log
from arc._core.transcript import FinishedCall, Transcript, Turn
from arc._runtime.kept_code.cell_names import ANY, names_in
from arc._runtime.toolset import BUILTIN_FOR_THREADS
from arc._tools.secrets import Masker

TRACEBACK = "Traceback (most recent call last):"
_WITHOUT_EFFECT = ("Read", "Grep", "Glob", "ReadSandbox", "AskUser", "TellUser")
_PROSE: tuple[str, ...] = (
    ".pdf",
    ".doc",
    ".docx",
    ".odt",
    ".rtf",
    ".md",
    ".txt",
    ".rst",
    ".epub",
    ".html",
    ".htm",
)
_PROSE += (".ppt", ".pptx", ".odp", ".eml", ".msg", ".png", ".jpg", ".jpeg", ".gif", ".webp")
_TEMPORARY_FILE = re.compile(r"(?:/tmp|~|\$HOME|\$TMPDIR)/[\w.-]+")
_FILE_NAME = re.compile(r"""([\w-]+\.\w+)["'\s]""")
_SAVES = re.compile(
    r"\.(?:to_(?:csv|excel|json|parquet|pickle|sql|feather)|save\w*|write\w*|dump|mkdir|makedirs"
    r"|chdir|copy(?:file|tree|2)|move|system|extractall)\(|subprocess|sqlite3"
    r"""|open\(.*["'][wax]b?["']"""
)

Placed = tuple[Episode | None, Step]  # a flow's tool stage has no episode
S = TypeVar("S", Step, Placed)


def steps_of(
    calls: Sequence[FinishedCall],
    builtin: Container[str],
    typed: Mapping[str, list[Figure]],
    masker: Masker | None,
) -> list[Step]:
    """`builtin` names Arc's own tools, and `typed` has each call's figures by its id."""
    steps, shown = [], list[str]()
    for call, result in calls:
        is_own, seen = call["name"] in builtin, result.evidence or Evidence()
        if result.invalid or (is_own and call["name"] in _WITHOUT_EFFECT):
            shown += seen.read
            continue
        # A file that was written again as it was is among the artifacts only.
        saved = {path: each.sha256 for path, each in seen.artifacts.items() if path == each.path}
        given = call["input"] if is_own else {}
        steps.append(
            Step(
                call_id=call["id"],
                tool=call["name"],
                input=masker.mask_json(given) if masker else given,
                at=result.at,
                failed=result.is_error,
                raised=TRACEBACK in result.text,
                scratch=seen.has_state and call["name"] != "Python",
                read={path: seen.opened.get(path, seen.hashes.get(path, "")) for path in seen.read},
                wrote=saved | {path: seen.hashes.get(path, "") for path in seen.modified},
                typed=typed.get(call["id"], []),
                shown=list(dict.fromkeys(shown)),
            )
        )
        shown = []
    return steps


def calls_of(turn: Turn) -> list[FinishedCall]:
    """The model's calls, after the earlier code that Arc ran for it."""
    return [*(each for each in turn.prepared if each[0]["purpose"] == "code"), *turn.calls]


async def steps_of_task(repository: Repository, task: Task) -> list[Placed]:
    """All of a task's steps in the order in which they ended. Mask them before showing them."""
    episodes = {episode.id: episode for episode in await repository.episodes_of(task.id)}
    code = {each.id: each.steps for each in await repository.code.where("task_id", task.id)}
    placed: list[Placed] = []
    if task.flow:
        entries = before_damage(await repository.entries(flow_log(task.id)))
        calls = [each for each in Transcript.of(entries).turn.calls if each[0]["name"] != "Thread"]
        placed += [(None, step) for step in steps_of(calls, BUILTIN_FOR_THREADS, {}, None)]
    ends = [step.at for _, step in placed]
    for episode in episodes.values():
        latest = 0.0  # a thread's own order holds even if the clock was set back
        for step in code.get(episode.id, ()):
            placed.append((episode, step))
            ends.append(latest := max(latest, step.at))
    return [placed[index] for index in sorted(range(len(placed)), key=ends.__getitem__)]


def worth_repeating(steps: Sequence[S]) -> list[S]:
    """Without those that failed and changed nothing. Takes one thread's steps, or a task's.

    A step that is kept although it `failed` is expected to fail again, after its effect.
    """
    kept: list[S] = []
    later: dict[str, list[Step]] = {}
    for each in reversed(steps):
        episode, step = (None, each) if isinstance(each, Step) else each
        thread = episode.id if episode else "" if isinstance(each, Step) else step.call_id
        following = later.setdefault(thread, [])
        if not step.failed or step.wrote or _leaves_something(step, reversed(following)):
            kept.append(each)
            following.append(step)
    return kept[::-1]


def is_prose(path: str) -> bool:
    """Whether it is a file that a model interprets, as opposed to data or code."""
    return path.lower().endswith(_PROSE)


def has_effect(tool: str) -> bool:
    return tool not in _WITHOUT_EFFECT


def code_of(step: Step) -> str:
    """The cell or the command, if the step is one."""
    return str(step.input.get("code") or step.input.get("command") or "")


def may_leave_files(step: Step, later: Step) -> bool:
    """Whether it may have left a file in its sandbox for a later step of its thread.

    Only a command's files in the project folder are observed. The rest goes by the code.
    """
    code = code_of(step)
    temporary = set(_TEMPORARY_FILE.findall(code))
    if step.scratch or (temporary and temporary & set(_TEMPORARY_FILE.findall(code_of(later)))):
        return True
    saving = (line for line in code.splitlines() if step.tool == "Python" and _SAVES.search(line))
    if step.wrote:  # which explains the saving, unless the later step names another of its files
        shared = set(_FILE_NAME.findall(code)) & set(_FILE_NAME.findall(code_of(later)))
        known = {path.rpartition("/")[2] for path in (*step.read, *step.wrote)}
        return any(saving) and (not code_of(later) or bool(shared - known))
    return any("outputs" not in line for line in saving)


def _leaves_something(failed: Step, later: Iterable[Step]) -> bool:
    """Whether it may have left a scratch file, or a variable that a later cell uses."""
    left = names_in(code_of(failed)).sets if failed.tool == "Python" else set()
    for step in later:
        names = names_in(code_of(step) if left and step.tool == "Python" else "")
        if may_leave_files(failed, step) or left & names.uses or ANY in left:
            return True
        left -= names.assigns
    return False
