"""A task's stored steps, and which of them can be repeated."""

import json
import re
from dataclasses import dataclass, field

from arc._core.entries import FlowEntry
from arc._core.errors import ArcError
from arc._core.records import Assignment, Episode, EpisodeCode, Step, Task, is_rerun
from arc._core.repository import Repository, flow_log
from arc._core.text import derived_id, one_line
from arc._rerun.report import StepNote
from arc._runtime.kept_code.code_files import Scripts
from arc._runtime.kept_code.steps import code_of, has_effect, steps_of_task, worth_repeating
from arc._tools.episode_scripts import ids_in
from arc._tools.secrets import contains_mask

RUNS_CODE = ("Bash", "Python")
_REPEATABLE = (*RUNS_CODE, "Write", "Edit", "WriteSandbox", "CopyToSandbox", "CopyToLocal")
_NOT_KEPT = "its steps are not kept: they were forgotten, or it ran before Arc kept steps"
_FORGOTTEN = "[forgotten]"


@dataclass(eq=False)
class Planned:
    """A step, and what becomes of it."""

    episode: Episode | None
    step: Step
    is_left_out: bool = False  # it failed and changed nothing
    skipped: str = ""  # why it is not repeated
    quotes: bool = False  # a flow put the text of earlier stages into it
    scripts: dict[str, str] = field(default_factory=dict)  # by episode, the code that it runs
    error: str = ""  # how it now fails
    read: set[str] = field(default_factory=set)  # this time
    wrote: set[str] = field(default_factory=set)

    @property
    def thread(self) -> str:
        """Steps with the same one share a sandbox."""
        return self.episode.id if self.episode else self.step.call_id

    @property
    def runs(self) -> bool:
        return not (self.is_left_out or self.skipped)

    def note(self, reason: str) -> StepNote:
        step = self.step
        subject = code_of(step) or " ".join(str(each) for each in list(step.input.values())[:1])
        episode_id = self.episode.id if self.episode else None
        subject = one_line(subject, 60)
        return StepNote(episode_id=episode_id, tool=step.tool, subject=subject, reason=reason)


@dataclass
class RerunPlan:
    task: Task
    steps: list[Planned]
    episodes: dict[str, Episode]  # the task's threads, and the earlier episodes that they used
    assignments: dict[str, Assignment]
    parents: dict[str, list[str]]  # by episode, with a batch's items in its place
    earlier_code: dict[str, EpisodeCode]  # of other tasks' episodes that the steps name
    reruns: list[Episode]
    contents: dict[str, str]  # as in `EpisodeCode`

    @property
    def has_gaps(self) -> bool:
        """Whether the episode of one of its threads has been forgotten."""
        indexes = {each.index for each in self.threads}
        is_skipping = len(indexes) <= max(indexes, default=-1)
        return is_skipping or not self.assignments.keys() <= self.episodes.keys()

    @property
    def threads(self) -> list[Episode]:
        return [each for each in self.episodes.values() if each.task_id == self.task.id]

    def writers(self) -> dict[str, list[Planned]]:
        """By path, the steps that wrote it, in order."""
        found: dict[str, list[Planned]] = {}
        for each in self.steps:
            for path in each.step.wrote:
                found.setdefault(path, []).append(each)
        return found


async def load_plan(repository: Repository, task: Task, scripts: Scripts) -> RerunPlan:
    """Raises ArcError if there is nothing to rerun."""
    if task.mode == "map":
        raise ArcError(
            f"The task {task.id} is a map: a model gave its values, so there is no code to rerun. "
            "Run the map again. It asks only about the items that have changed."
        )
    everything = await repository.episodes_of(task.id)
    threads = [each for each in everything if not is_rerun(each.id)]
    placed = await steps_of_task(repository, task)
    kept = {id(step) for _, step in worth_repeating(placed)}
    steps = [Planned(episode, step, id(step) not in kept) for episode, step in placed]
    for each in steps:
        each.scripts = await scripts.run_by([each.step])
        each.skipped = _why_not(each) or _what_is_lacking(each, scripts)
    if task.flow:
        await _mark_stages(repository, task, steps)
    lost = [*filter(None, (_unrecorded(episode, steps) for episode in threads))]
    if all(each.is_left_out for each in steps):
        if lost:
            raise ArcError(f"The task {task.id} cannot be rerun, as {_NOT_KEPT}. Ask for it again.")
        raise ArcError(f"The task {task.id} has no code to rerun: none is kept that had an effect.")
    for each in lost:
        later = (index for index, other in enumerate(steps) if other.step.at > each.step.at)
        steps.insert(next(later, len(steps)), each)

    batches = await repository.batches.where("task_id", task.id)
    items = {batch.id: batch.episode_ids for batch in batches}
    parents = {e.id: [i for p in e.parent_episode_ids for i in items.get(p, [p])] for e in threads}
    named = {name for each in steps for name in each.scripts}
    cited = {figure.episode_id or "" for each in steps for figure in each.step.typed}
    episodes = {each.id: each for each in threads}
    others = sorted({*named, *cited, *(i for ids in parents.values() for i in ids)} - {*episodes})
    earlier_code = await repository.code.get_many(sorted(named - {*episodes}))
    episodes |= {each.id: each for each in await repository.episodes.get_many(others)}
    assignments = {a.id: a for a in await repository.assignments.where("task_id", task.id)}
    reruns = [each for each in everything if is_rerun(each.id)]
    own_code = await repository.code.where("task_id", task.id)
    contents = {sha256: digest for each in own_code for sha256, digest in each.contents.items()}
    earlier = {each.id: each for each in earlier_code}
    return RerunPlan(task, steps, episodes, assignments, parents, earlier, reruns, contents)


def _why_not(each: Planned) -> str:
    step = each.step
    if step.tool == "Install":
        return "it uses the network; the workspace's packages are used as they now are"
    if step.tool in ("WebFetch", "WebSearch"):
        return "it used the web"
    if step.tool != "ApplyChanges" and not (step.tool in _REPEATABLE and step.input):
        return "it is a custom or MCP tool, whose effects Arc does not see"
    if step.tool in RUNS_CODE and each.episode and not each.episode.sandbox:
        return "it ran on the host"
    if contains_mask(text := json.dumps(step.input)):
        return "a secret in it was masked"
    return "part of it was forgotten" if _FORGOTTEN in text else ""


def _what_is_lacking(each: Planned, scripts: Scripts) -> str:
    text = "\n".join([*map(str, each.step.input.values()), *each.scripts.values()])
    if gone := [name for name in ids_in(text) if name not in each.scripts]:
        return f"it runs the code of {gone[0]}, which is no longer kept"
    if contains_mask(text) or _FORGOTTEN in text:
        return "part of the earlier code that it runs was masked or forgotten"
    had = {*(each.episode.skills if each.episode else ())} - {s.name for s in scripts.skills}
    gone = sorted(name for name in had if f"/skills/{name}/" in text)
    return f"it uses the skill {gone[0]}, which is no longer there" if gone else ""


def _unrecorded(episode: Episode, steps: list[Planned]) -> Planned | None:
    """One step that stands for the calls of a thread that are no longer kept."""
    kept = [each.step for each in steps if each.episode and each.episode.id == episode.id]
    ids = {step.call_id for step in kept}
    calls = [c for c in episode.tool_calls if has_effect(c.name) and not c.is_error]
    if not (calls := [call for call in calls if call.id not in ids]):
        return None
    paths = [*episode.files_modified, *(each.path for each in episode.artifacts)]
    wrote = {path: episode.file_hashes.get(path, "") for path in paths}
    at = episode.created_at.timestamp()
    return Planned(
        episode, Step(call_id="", tool=calls[0].name, at=at, wrote=wrote), skipped=_NOT_KEPT
    )


async def _mark_stages(repository: Repository, task: Task, steps: list[Planned]) -> None:
    """Note which of a flow's tool stages ran on the host, and which quote an earlier stage."""
    entries = await repository.entries(flow_log(task.id))
    flow = next((entry.flow for entry in entries if isinstance(entry, FlowEntry)), {})
    stages, settings = flow.get("stages", {}), task.settings
    by_call = {
        derived_id("call", task.id, visit.name, str(visit.number)): stages.get(visit.name, {})
        for visit in await repository.visits(task.id)
    }
    has_sandbox = settings.get("sandbox", "none") not in ("none", "auto")
    has_sandbox &= settings.get("sandbox_threads") == "all"
    varying = {*stages, *(name for name in flow.get("regions", {}))}
    for each in steps:
        if each.episode is None:
            stage = by_call.get(each.step.call_id, {})
            if each.step.tool in RUNS_CODE and (stage.get("local") or not has_sandbox):
                each.skipped = "it ran on the host"
            used = re.findall(r"(?<![${])\{([\w-]+)[.}]", json.dumps(stage.get("arguments", {})))
            pinned = {n for n, r in flow.get("regions", {}).items() if not dict(r).get("window")}
            each.quotes = bool((varying - pinned).intersection(used))
