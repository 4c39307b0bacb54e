"""One rerun, from the stored steps to the report and, if asked, the refreshed files."""

import asyncio
import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from arc._core.errors import ArcError, ConfigError, ToolError
from arc._core.evidence import Evidence
from arc._core.leases import holding, task_lease
from arc._core.records import RERUN, Artifact, Episode, Task
from arc._core.repository import Repository
from arc._core.settings import Settings
from arc._core.text import new_id
from arc._rerun.execution import Execution, apply_rules
from arc._rerun.mirror import WorkspaceCopy
from arc._rerun.outcomes import Outcomes
from arc._rerun.plan import RerunPlan, load_plan
from arc._rerun.report import RerunArtifact, RerunReport
from arc._rerun.versions import Versions
from arc._runtime.kept_code.code_files import Scripts
from arc._skills.library import SkillLibrary
from arc._tools.cancellation import uninterrupted
from arc._tools.context import ThreadContext
from arc._tools.local.names import first_few
from arc._tools.local.read_tool import ReadTool
from arc._tools.local.sensitive import holds_credentials, write_concerns
from arc._tools.local.undo_copies import UndoCopies, version_at
from arc._tools.local.workspace import Workspace, sha256_of
from arc._tools.local.write_tools import WriteTools
from arc._tools.local.writing import Author, Draft, FileWriter
from arc._tools.rules import decide
from arc._tools.secrets import Masker
from arc.sandbox._choice import SandboxChoice

Inputs = Mapping[str | os.PathLike[str], str | os.PathLike[str]]


@dataclass
class Rerun:
    task: Task
    is_own: bool  # this user ran the task
    settings: Settings  # with the task's sandbox, limits and restrictions
    repository: Repository
    workspace: Workspace
    sandbox: SandboxChoice
    skills: SkillLibrary
    masker: Masker
    copies: UndoCopies
    writer: FileWriter

    @property
    def _scripts(self) -> Scripts:
        return Scripts(self.repository, self.workspace, self.masker, self.skills)

    async def run(self, write: bool, inputs: Inputs) -> RerunReport:
        repository, task = self.repository, self.task
        plan = await load_plan(repository, task, self._scripts)
        await apply_rules(plan, self.settings, self.is_own)
        await self._check_sandbox(plan)
        self.workspace.check_output_dir()
        async with holding(repository.store, repository.scope, task_lease(task.id)) as held:
            if not held:
                raise ArcError(
                    f"The task {task.id} is being run, rerun or undone. Try again later."
                )
            backend = await self.sandbox.backend()
            # Only bubblewrap sees what code opens, and so whether the copy lacked a file.
            needed = None if backend and backend.name != "bubblewrap" else set[str]()
            while True:
                mirror = WorkspaceCopy(self.workspace, self.settings)
                try:
                    versions = Versions(deepcopy(plan), mirror, self.copies)
                    if not (lacking := await self._run_steps(versions, inputs, needed)):
                        return await self._conclude(versions, write)
                    needed = None if needed else lacking
                except OSError as error:
                    raise ArcError(f"The rerun could not use its files: {error}") from None
                finally:
                    await uninterrupted(asyncio.to_thread(mirror.remove))

    async def _check_sandbox(self, plan: RerunPlan) -> None:
        if any(each.runs for each in plan.steps) and await self.sandbox.backend() is None:
            raise ConfigError(
                "A rerun needs a sandbox, and never runs code on this machine. The sandbox is "
                f"{await self.sandbox.status()}. Name one with --sandbox (in Python, sandbox=)."
            )

    async def _run_steps(
        self, versions: Versions, inputs: Inputs, needed: set[str] | None
    ) -> set[str]:
        """Returns the files that the copy turned out to lack."""
        plan = versions.plan
        await asyncio.to_thread(versions.stand_in, inputs)
        for path in versions.stand_ins.values():
            rule = await decide(self.settings, ReadTool.read, {"path": str(path)}, self.task.caller)
            if rule == "deny" or holds_credentials(self.workspace, str(path), path):
                name = self.workspace.shown(path)
                raise ConfigError(f"{name} cannot be an input: a rule denies it, or it holds keys.")
        await uninterrupted(asyncio.to_thread(versions.prepare, needed))
        return await Execution(
            plan, versions.mirror, self.sandbox, self._scripts, self.masker
        ).run()

    async def _conclude(self, versions: Versions, write: bool) -> RerunReport:
        versions.note_new_reads()
        report = await uninterrupted(asyncio.to_thread(self._report, versions, write))
        if write:
            await uninterrupted(self._refresh(versions, report))
        return report

    def _report(self, versions: Versions, write: bool) -> RerunReport:
        outcomes = Outcomes(versions)
        steps = [each for each in versions.plan.steps if not each.is_left_out]
        artifacts = outcomes.artifacts()
        report = RerunReport(
            task_id=self.task.id,
            write=write,
            artifacts=artifacts,
            changed_inputs=[each for _, each in sorted(versions.changed.items())],
            review=list(outcomes.review(artifacts)),
            not_repeated=[each.note(each.skipped) for each in steps if each.skipped],
            failed=[each.note(each.error) for each in steps if each.error],
            steps_run=sum(each.runs for each in steps),
        )
        for note in (*report.not_repeated, *report.failed):
            note.subject = self.masker.mask(note.subject)
        for item in report.review:
            item.text = self.masker.mask(item.text)
        return report

    async def _refresh(self, versions: Versions, report: RerunReport) -> None:
        """Write what can be trusted, as an episode of the task.

        Undo then finds the writes, and later tasks know the files as Arc's.
        """
        task, due = self.task, []
        for each in report.artifacts:
            is_gone = each.outcome == "same" and not versions.mirror.on_disk(each.path).exists()
            if is_gone or each.outcome in ("different", "new", "unknown"):
                if refusal := await self._refusal(versions, each.path):
                    each.reason = f"left alone, as {refusal}"
                else:
                    due.append(each)
        if not due:
            return
        earlier = [*versions.plan.threads, *versions.plan.reruns]
        episode = Episode(
            id=new_id(RERUN),
            scope=task.scope,
            task_id=task.id,
            session_id=task.session_id,
            index=max((each.index for each in earlier), default=-1) + 1,
            action="Rerun the task's code, with no model",
            summary="",
        )
        # Stored first, so that the writes can be undone even if the process dies among them.
        await self._store(episode, await asyncio.to_thread(self._described, versions, due))
        await asyncio.to_thread(self._write_all, versions, due, episode)
        written = [each for each in due if each.written]
        await self._store(episode, await asyncio.to_thread(self._described, versions, written))
        report.undo_id = episode.id if written else None

    async def _refusal(self, versions: Versions, name: str) -> str:
        path = versions.mirror.on_disk(name)
        if not versions.is_ours(name):
            return (
                "the file on disk has changes that are not this task's. Move it away to refresh it"
            )
        if path in versions.stand_ins.values():
            return "it was given as an input"
        try:
            if self.workspace.resolve(path, write=True) != path:
                return "it, or a folder above it, is a link"
        except ToolError:
            return "its name is protected"
        if not path.is_relative_to(self.workspace.output_dir):
            arguments = {"path": name, "content": ""}
            if await decide(self.settings, WriteTools.write, arguments, self.task.caller) == "deny":
                return "a permission rule denies writing it"
        concerns = write_concerns(self.workspace, path, path, self.skills.paths)
        if concerns and self.settings.permissions != "allow":
            return f"it {concerns[0].reason}, which needs approval"
        return ""

    def _described(self, versions: Versions, files: list[RerunArtifact]) -> list[Artifact]:
        paths = {each.path: versions.mirror.path(each.path) for each in files}
        return [
            Artifact(path=n, size=p.stat().st_size, sha256=sha256_of(p)) for n, p in paths.items()
        ]

    async def _store(self, episode: Episode, artifacts: list[Artifact]) -> None:
        episode.artifacts = artifacts
        episode.files_modified = [each.path for each in artifacts]
        episode.file_hashes = {each.path: each.sha256 for each in artifacts}
        outputs, root = self.workspace.output_dir, self.workspace.root
        episode.written_hashes = {
            path: sha256
            for path, sha256 in episode.file_hashes.items()
            if (root / path).is_relative_to(outputs)  # a user's file stays the user's
        }
        names = first_few(episode.files_modified, 10) or "nothing"
        episode.summary = f"Ran the task's code on today's files, and refreshed {names}."
        await self.repository.commit([self.repository.episodes.put(episode)])

    def _write_all(self, versions: Versions, due: list[RerunArtifact], episode: Episode) -> None:
        task, evidence = self.task, Evidence()
        thread = ThreadContext(
            task.id, task.session_id, task.scope, self.workspace.root, episode_id=episode.id
        )
        author = Author(thread, _refuse_without_copy, evidence, is_artifact=True)
        for each in due:
            path = versions.mirror.on_disk(each.path)
            draft = Draft(path)
            try:
                draft.copy_from(versions.mirror.path(each.path))
                is_as_found = partial(_is_as_found, versions, each.path)
                each.written = self.writer.install(path, draft, is_as_found, author)
                each.reason = "" if each.written else "left alone, as it changed during the rerun"
            except (ToolError, OSError) as error:
                each.reason = f"left alone, as {getattr(error, 'strerror', None) or error}"
            finally:
                draft.discard()
        episode.replaced = evidence.replaced


def _is_as_found(versions: Versions, name: str) -> bool:
    return version_at(versions.mirror.on_disk(name)) == versions.found.get(name)


def _refuse_without_copy(cause: str) -> None:
    raise ToolError(f"no undo copy can be kept: {cause}")
