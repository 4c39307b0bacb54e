"""Running the steps in the copy of the workspace, through the tools that ran them before."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from arc._core.errors import ArcError, ConfigError
from arc._core.records import Step
from arc._core.settings import Settings
from arc._core.text import one_line
from arc._rerun.mirror import WorkspaceCopy
from arc._rerun.plan import Planned, RerunPlan
from arc._runtime.kept_code.code_files import Scripts, code_folder
from arc._runtime.kept_code.steps import TRACEBACK
from arc._tools.context import ApprovalNeeded, ThreadContext, ToolContext
from arc._tools.episode_scripts import MOUNT
from arc._tools.local.command_reads import MAX_FILES
from arc._tools.local.provider import LocalTools
from arc._tools.local.write_tools import WriteTools
from arc._tools.overflow import Overflow
from arc._tools.packages.environment import PackageEnvironment
from arc._tools.rules import decide
from arc._tools.secrets import Masker
from arc._tools.tool import Tool, ToolResponse
from arc.sandbox._bridge.provider import Bridge
from arc.sandbox._bridge.tools import SandboxTools
from arc.sandbox._choice import SandboxChoice

_TOOLS = {
    each.name: each
    for each in (*vars(SandboxTools).values(), WriteTools.write, WriteTools.edit)
    if isinstance(each, Tool)
}
_PATHS = ("path", "paths", "local_path", "sandbox_path")


async def apply_rules(plan: RerunPlan, settings: Settings, is_own: bool) -> None:
    """Skip what the rules deny. A step that the user's own task ran has had its approval."""
    for each in plan.steps:
        if not each.runs:
            continue
        tool = _TOOLS[each.step.tool]
        decision = await decide(settings, tool, each.step.input, plan.task.caller)
        if settings.builtin_tools is not None and tool.name not in settings.builtin_tools:
            each.skipped = "builtin_tools leaves its tool out"
        elif decision == "deny":
            each.skipped = "a permission rule denies it"
        elif decision == "ask" and (each.step.failed or not is_own):
            each.skipped = "a permission rule asks for an approval, which it has not had from you"


class _MirrorBridge(Bridge):
    """Gives the copy's threads the packages of the real workspace."""

    def __init__(self, sandbox: SandboxChoice, mirror: WorkspaceCopy, masker: Masker) -> None:
        settings = mirror.settings.model_copy(update={"sandbox_threads": "all"})
        local = LocalTools(mirror.workspace, settings, masker, Overflow())
        super().__init__(sandbox, local, mirror.workspace, settings, masker)
        self._real_root = mirror.real.root

    def _added(self, scope: str, python: str) -> PackageEnvironment:
        return PackageEnvironment(self._real_root, scope, python)


@dataclass
class _RerunThread:
    context: ThreadContext
    tools: dict[str, Tool]


@dataclass
class Execution:
    plan: RerunPlan
    mirror: WorkspaceCopy
    sandbox: SandboxChoice
    scripts: Scripts
    masker: Masker

    async def run(self) -> set[str]:
        """Note on each step what it read and wrote, and how it failed.

        If a step may have used placeholders, it stops there and returns their names.
        """
        bridge = _MirrorBridge(self.sandbox, self.mirror, self.masker)
        steps = [each for each in self.plan.steps if each.runs]
        last = {each.thread: each for each in steps}
        threads: dict[str, _RerunThread] = {}
        async with AsyncExitStack() as stack:
            for each in steps:
                if each.thread not in threads:
                    context = self._context(each)
                    context._mounts = self._mounts(each.thread, stack)
                    stack.push_async_callback(_clean_up, context)
                    tools = {tool.name: tool for tool in await bridge.tools(context)}
                    if not context._sandboxed:
                        raise ConfigError("The sandbox has stopped working. See `arc doctor`.")
                    threads[each.thread] = _RerunThread(context, tools)
                if lacking := await self._call(each, threads[each.thread]):
                    return lacking
                if last[each.thread] is each:
                    await _clean_up(threads.pop(each.thread).context)
        return set()

    def _mounts(self, thread: str, stack: AsyncExitStack) -> dict[str, Path]:
        """The earlier code that a thread ran, and the skills that this uses."""
        own = (each for each in self.plan.steps if each.thread == thread)
        if not (bodies := {name: body for each in own for name, body in each.scripts.items()}):
            return {}
        mounts = {skill.mount: skill.folder for skill in self.scripts.skills_in(bodies.values())}
        return mounts | {MOUNT: stack.enter_context(code_folder(bodies))}

    def _context(self, each: Planned) -> ThreadContext:
        task, episode = self.plan.task, each.episode
        names = episode.skills if episode else []
        parents = self.plan.parents.get(each.thread, [])
        context = ThreadContext(
            task_id=task.id,
            session_id=task.session_id,
            scope=task.scope,
            workspace=self.mirror.workspace.root,
            caller=task.caller,
            episode_id=episode.id if episode else None,
            context_episodes=[self.plan.episodes[i] for i in parents if i in self.plan.episodes],
            _skills=[skill for skill in self.scripts.skills if skill.name in names],
            _written_by_arc=partial(self._replaceable, each),
        )
        context._time_zone = task.time_zone or context._time_zone
        return context

    async def _replaceable(self, each: Planned, own: str, _: float) -> set[str]:
        """Any file of the copy, unless the thread had to save its version under another name."""
        name, episode = self.mirror.name(own), each.episode
        if episode and name in episode.left_behind and name not in episode.files_modified:
            return set()
        found = await asyncio.to_thread(self.mirror.workspace.describe, own)
        return {found.sha256} if found else set()

    async def _call(self, each: Planned, thread: _RerunThread) -> set[str]:
        step, call = each.step, ToolContext(thread.context, each.step.call_id)
        try:
            if (tool := thread.tools.get(step.tool)) is None:
                raise ArcError(f"This sandbox has no {step.tool} tool.")
            given = {k: self._in_copy(v) if k in _PATHS else v for k, v in step.input.items()}
            result = await _approved(tool, tool.validate(given), call)
        except (ArcError, OSError) as error:
            result = ToolResponse(str(error), is_error=True)
        seen = call.evidence
        thread.context._evidence.absorb(seen)
        saved = [path for path, artifact in seen.artifacts.items() if path == artifact.path]
        each.read.update(map(self.mirror.name, seen.read))
        each.wrote.update(map(self.mirror.name, [*seen.modified, *saved]))
        response = result if isinstance(result, ToolResponse) else ToolResponse(str(result))
        each.error = one_line(self.masker.mask(_new_failure(step, response)), 300)
        are_all_known = not seen.inferred and len(seen.read) < MAX_FILES
        return self.mirror.lacking(each.read | each.wrote if are_all_known else None)

    def _in_copy(self, value: Any) -> Any:
        """A path that a model spelt from the root now leads into the copy."""
        if isinstance(value, list):
            return list(map(self._in_copy, value))
        real, copy = self.mirror.real, self.mirror.workspace
        for old, new in (
            (real.output_dir, copy.output_dir),
            (real.root, copy.root),
            (self.plan.task.workspace, copy.root),
        ):
            if old and isinstance(value, str) and value.startswith(f"{old}/"):
                return f"{new}{value.removeprefix(str(old))}"
        return value


def _new_failure(step: Step, response: ToolResponse) -> str:
    if response.is_error and not step.failed:
        lines = [line for line in response.text.splitlines() if line.strip()]
        return " ".join([*lines[-1:], response.footer.partition("\n")[0]]).strip() or "It failed."
    if TRACEBACK in response.text and not step.raised:  # as in `python make.py; ls outputs`
        lines = response.text.rpartition(TRACEBACK)[2].splitlines()
        return next((line for line in lines if line[:1].strip()), TRACEBACK)
    return ""


async def _approved(tool: Tool, arguments: dict[str, Any], call: ToolContext) -> Any:
    """Nothing in the copy needs approval. What goes to the real workspace is checked then."""
    while True:
        try:
            return await tool.invoke(arguments, call)
        except ApprovalNeeded as needed:
            if call._approved.issuperset(needed.concerns):
                raise
            call._approved.update(needed.concerns)


async def _clean_up(context: ThreadContext) -> None:
    while context.cleanups:
        await context.cleanups.pop()()
