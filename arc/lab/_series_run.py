"""Runs a series of real tasks under each policy, and with no memory."""

import asyncio
import math
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from arc._core.concurrency import run_blocking
from arc._core.errors import ArcError, ConfigError
from arc._core.records import RunResult
from arc._core.repository import Repository
from arc._core.settings import load_settings
from arc._core.text import one_line
from arc.consolidation._traces import tool_results
from arc.lab._compare import RUN_TOKENS, Choices, labelled, load_policy, stand_in
from arc.lab._curve import LearningCurves
from arc.lab._recall import BASELINES
from arc.lab._series import HOW_TO_ANSWER, Series, SeriesTask, TaskScore, answer_in, matches

if TYPE_CHECKING:
    from arc._facade.arc import Arc

NO_MEMORY = "no memory"
DEFAULT = ("rules", "model")

_OF_MODELS = ("model", "thread_model", "model_map", "providers", "models", "prices")
_OF_A_SANDBOX = ("sandbox", "container_image")
# A command outside the sandbox needs approval, which the lab refuses.
_FIXED: dict[str, Any] = {
    **dict.fromkeys(("record", "replay", "tool_provider", "ask_user")),
    "store": "memory://",
    "output_dir": "outputs",
    "workers": False,
    "instructions": False,
    "permissions": "ask",
    "sandbox_threads": "all",
}
_OWN_LIMITS = ("max_turns", "max_threads", "deadline")  # a task that meets one has failed
_ERROR_LINE = re.compile(r"^.*(?:error|exception).*$", re.IGNORECASE | re.MULTILINE)


async def run_series(
    series: Series,
    policies: Choices = DEFAULT,
    *,
    budget_usd: float,
    feedback: bool = True,
    on_task: Callable[[str, int, TaskScore], object] | None = None,
    **settings: Any,
) -> LearningCurves:
    """Run the tasks in order under each policy, and with no memory, for `budget_usd` in all.

    With `feedback`, Arc is told whether each answer was right, and the reason for a known mistake.
    `on_task` gets the policy, the task's number and its score. `settings` are Arc's.
    """
    from arc._facade.arc import Arc

    if not isinstance(series, Series) or not series.tasks:
        raise ConfigError(f"run_series takes a Series with some tasks, not {series!r:.80}.")
    if not isinstance(budget_usd, int | float) or not 0 < budget_usd < math.inf:
        raise ConfigError(f"budget_usd must be an amount above zero, not {budget_usd!r}.")
    for name in settings.keys() & {*_FIXED, "workspace", "scope", "policy"}:
        raise ConfigError(f"The lab sets {name} itself, so it cannot be given.")
    choices = labelled(policies)
    for name, choice in choices.items():
        if name == NO_MEMORY or (isinstance(choice, str) and choice in BASELINES):
            raise ConfigError(
                f"A series takes policies, and is always run with no memory too: {name}."
            )
    chosen = {name: load_policy(each) for name, each in {NO_MEMORY: "none", **choices}.items()}
    own = load_settings(settings)  # the tasks run elsewhere, where the user's arc.toml is not
    given = {name: getattr(own, name) for name in (*_OF_MODELS, *_OF_A_SANDBOX, "base_url")}
    given |= {"index": "text", "embedder": None, "recall_tokens": RUN_TOKENS, **settings, **_FIXED}
    async with AsyncExitStack() as stack:
        arms = []
        for name, policy in chosen.items():
            folder = stack.enter_context(TemporaryDirectory(prefix="arc-lab-"))
            arc = await stack.enter_async_context(Arc(**given, workspace=folder, policy=policy))
            arms.append(_PolicyRun(name, arc, feedback))
        if (sandbox := await arms[0].arc.sandbox_status()).startswith("none"):
            raise ConfigError(f"A series runs its commands in a sandbox, and there is {sandbox}")
        curves = LearningCurves(
            series=series.name,
            results={arm.name: [] for arm in arms},
            sandbox=sandbox.partition(",")[0],
        )
        await _take_turns(series, arms, budget_usd, curves, on_task)
    curves.models = sorted({model for arm in arms for model in arm.models})
    curves.stand_in = stand_in(own, curves.models)
    return curves


def run_series_sync(series: Series, policies: Choices = DEFAULT, **options: Any) -> LearningCurves:
    """`run_series`, from sync code or a notebook."""
    return run_blocking(run_series(series, policies, **options))


async def _take_turns(
    series: Series,
    arms: Sequence["_PolicyRun"],
    budget_usd: float,
    curves: LearningCurves,
    on_task: Callable[[str, int, TaskScore], object] | None,
) -> None:
    """Every policy does a task before any does the next, so a stop leaves curves of one length."""
    for number in range(1, len(series.tasks) + 1):
        scores = {}
        for arm in arms:
            try:
                scores[arm.name] = await arm.run(
                    series.tasks[:number], budget_usd - curves.cost_usd
                )
            except _SeriesStopped as stop:
                curves.stopped = f"Stopped at task {number} of {len(series.tasks)}. {stop}"
                return
            finally:
                curves.cost_usd = sum(each.cost_usd for each in arms)
            if on_task:
                on_task(arm.name, number, scores[arm.name])
        for name, score in scores.items():
            curves.results[name].append(score)


class _SeriesStopped(ArcError):
    """The budget, an outage or a broken policy: no fault of the task's, so it gets no score."""


class _PolicyRun:
    """One policy's Arc and workspace, and what its tasks have cost and got wrong so far."""

    def __init__(self, name: str, arc: "Arc", feedback: bool) -> None:
        self.name, self.arc, self._feedback = name, arc, feedback
        self.cost_usd = 0.0
        self.models: set[str] = set()
        self._errors: set[str] = set()

    async def run(self, so_far: Sequence[SeriesTask], budget_usd: float) -> TaskScore:
        """Run the last of these tasks, and consolidate it."""
        if budget_usd <= 0:
            raise _SeriesStopped("The budget is spent.")
        arc, task = self.arc, so_far[-1]
        scope = f"task {len(so_far)}" if self.name == NO_MEMORY else "series"
        await asyncio.to_thread(_lay_out, arc.settings.workspace, so_far)
        prompt = f"{task.prompt}\n{HOW_TO_ANSWER}"
        result = await arc.run(prompt, scope=scope, budget_usd=budget_usd)
        while result.status == "paused" and result.reason == "approval":
            for question in await arc.pending(result.task_id, scope=scope):
                await arc.answer(question.id, False, scope=scope)
            result = await arc.resume(result.task_id, scope=scope)
        consolidated = await arc.memory_of(scope).consolidate()
        repository = arc._components.repository(scope)
        usage = await repository.usage(result.task_id)  # by now with its consolidation
        self.cost_usd += usage.cost_usd or 0
        self.models.update(usage.by_model)
        is_paused = result.status == "paused"
        if (is_paused and result.reason not in _OWN_LIMITS) or not usage.requests:
            raise _SeriesStopped(result.error or f"The task paused: {result.reason}.")
        if consolidated.errors:
            raise _SeriesStopped(f"The policy {self.name} failed. {consolidated.errors[0]}")
        answer = answer_in(result.text)
        success = result.status == "completed" and matches(answer, task.answer)
        known = (why for wrong, why in task.mistakes.items() if matches(answer, wrong))
        reason = "" if success else next(known, "")
        if self._feedback and not is_paused:
            await arc.feedback(result.task_id, good=success, reason=reason, scope=scope)
        errors = {*await _failed_calls(repository, result), *reason.splitlines()}
        repeated, self._errors = errors & self._errors, errors | self._errors
        return TaskScore(
            success=success,
            answer=answer,
            status=result.status,
            steps=sum(t.requests for by, t in usage.by_thread.items() if by != "consolidation"),
            tokens=usage.prompt_tokens + usage.output_tokens,
            cost_usd=usage.cost_usd,
            errors=sorted(errors),
            repeated_errors=len(repeated),
        )


async def _failed_calls(repository: Repository, result: RunResult) -> list[str]:
    """The line of each that names its error, without numbers, which differ between tasks."""
    errors = []
    for episode in result.episodes:
        failed = {call.id for call in episode.tool_calls if call.is_error or call.exit_code}
        trace = await repository.trace(episode.id) if failed else None
        for call, text in tool_results(trace) if trace else ():
            if call.get("id") in failed:
                line = (_ERROR_LINE.findall(text) or [text])[-1]
                errors.append(one_line(re.sub(r"\d+", "N", line), 200))
    return errors


def _lay_out(workspace: Path, tasks: Sequence[SeriesTask]) -> None:
    """Leave only the tasks' own files, so that what an earlier task wrote is no second memory."""
    for entry in workspace.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    for name, content in (file for task in tasks for file in task.files.items()):
        (path := workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
