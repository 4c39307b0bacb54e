"""The tool provider that decides, thread by thread, between the host and a sandbox."""

import platform
import shlex
from collections.abc import Sequence
from functools import partial

from arc._core.evidence import Evidence
from arc._core.settings import Settings
from arc._tools.context import ThreadContext
from arc._tools.local.provider import LocalTools
from arc._tools.local.shell import PythonFacts, facts_in
from arc._tools.local.workspace import Workspace
from arc._tools.packages.environment import LIBRARY, PackageEnvironment
from arc._tools.packages.requirements import name_of
from arc._tools.packages.tool import Packages, PresetPackages
from arc._tools.secrets import Masker
from arc._tools.tool import Tool
from arc.sandbox._bridge import overview
from arc.sandbox._bridge.destination import ArtifactDestination
from arc.sandbox._bridge.file_tools import BridgedFiles
from arc.sandbox._bridge.session import Session
from arc.sandbox._bridge.staging import StagedChanges
from arc.sandbox._bridge.sync import ArtifactSync
from arc.sandbox._bridge.tools import SandboxTools
from arc.sandbox._choice import SandboxChoice
from arc.sandbox._protocol import SandboxBackend, SandboxSpec
from arc.sandbox._view import WorkspaceView

_PACKAGES = "/packages"  # where a sandbox shows those that were added to the workspace
_QUESTION_SECONDS = 60
_SPLIT = (
    "Commands run in a sandbox, in a folder that shows the current workspace at the same relative "
    "paths, less secrets, .git and environments. File tools see what commands have made there.\n"
    "What a command saves under outputs/ (also /outputs) is synced to the workspace{where} at "
    "once, so keep scratch files elsewhere. Its other changes end with this thread, unless you "
    "ApplyChanges. Write and Edit change the real files."
)


class Bridge:
    def __init__(
        self,
        choice: SandboxChoice,
        local: LocalTools,
        workspace: Workspace,
        settings: Settings,
        masker: Masker,
    ) -> None:
        self._choice = choice
        self._local = local
        self._workspace = workspace
        self._settings = settings
        self._masker = masker
        self._view = WorkspaceView(workspace)
        self._presets = PresetPackages(settings.packages)

    async def tools(self, thread: ThreadContext) -> list[Tool]:
        if thread._only_reads:
            return [*self._local.files(), *self._local.search]
        wants_one = not thread._local and (
            self._settings.sandbox_threads == "all" or thread._skills
        )
        backend = await self._choice.backend() if wants_one else None
        if backend is None:
            return await self._host_tools(thread)

        workspace, earlier = self._workspace, thread._evidence
        is_approved = self._settings.permissions == "allow"
        home = ArtifactDestination(workspace, self._local.writer, thread, is_approved=is_approved)
        sync = ArtifactSync(workspace, home, earlier)
        mounts = {skill.mount: skill.folder for skill in thread._skills} | thread._mounts
        description = await backend.describe()
        added = self._added(thread.scope, self._python_in(backend, description))
        seen_at, variables = f"{_PACKAGES}/{LIBRARY}", {}
        if added.try_to_create():
            mounts[_PACKAGES], variables["PYTHONPATH"] = added.shown, seen_at
        episode_id = thread.episode_id or ""
        spec = SandboxSpec(
            self._view, thread.task_id, episode_id, mounts, thread._time_zone, variables
        )
        is_resumed = bool(earlier.has_state or earlier.artifacts)
        session = Session(backend, spec, sync, home, resumed=is_resumed)
        thread._sandboxed = True
        thread.cleanups.append(session.end)
        thread.environment += [self._split(), description]
        packages = Packages(added, seen_at, self._presets, partial(_ask_sandbox, session))
        await packages.prepare(thread)

        files = BridgedFiles(workspace, self._settings, home, session)
        inside = SandboxTools(
            session,
            home,
            workspace,
            self._view,
            self._settings,
            self._masker,
            self._local.writer,
            StagedChanges(self._local.writer.copies, workspace, thread),
        )
        outside = map(files.wrap, [*self._local.files(), *self._local.search])
        return [*outside, *inside.all(), packages.install]

    async def overview(self, scope: str, *, can_install: bool) -> str:
        """What threads' commands have, for the orchestrator. It starts no sandbox."""
        if self._settings.workers:
            return overview.ON_WORKERS
        backend, sentences = await self._choice.backend(), []
        is_split = backend and self._settings.sandbox_threads == "skills"
        facts = None
        if backend is None or is_split:
            facts = await self._local.shell.facts()
            who = "Threads with no skill" if is_split else "Threads"
            opening = f"{who} run commands on this machine, with its network"
            names = self._names_added(scope, _python_here(facts))
            sentences.append(overview.describe_place(opening, facts, names))
        if backend:
            description = await backend.describe()
            facts = overview.sandbox_facts(description)
            who = "The others" if is_split else "Threads"
            opening = f"{who} run commands in a sandbox{overview.sandbox_network(description)}"
            names = self._names_added(scope, self._python_in(backend, description))
            sentences.append(overview.describe_place(opening, facts, names))
        if can_install:
            sentences.append("They can Install other Python packages, but not programs.")
        is_here = backend is None or backend.name == "bubblewrap"
        sentences.append(overview.libreoffice_warning(facts, is_this_machine=is_here))
        return " ".join(filter(None, sentences))

    async def _host_tools(self, thread: ThreadContext) -> list[Tool]:
        tools, shell = await self._local.tools(thread), self._local.shell
        facts = facts_in(await shell.describe_environment())
        added = self._added(thread.scope, _python_here(facts))
        thread._packages = added.library if added.try_to_create() else None
        packages = Packages(
            added, str(added.library), self._presets, lambda words, _: shell.ask_python(words)
        )
        await packages.prepare(thread)
        return [*tools, packages.install]

    def _added(self, scope: str, python: str) -> PackageEnvironment:
        return PackageEnvironment(self._workspace.root, scope, python)

    def _python_in(self, backend: SandboxBackend, description: str) -> str:
        """Tells a sandbox's Python from others, before the sandbox starts."""
        facts = facts_in(description)
        if backend.name == "bubblewrap":
            return _python_here(facts)
        image = self._settings.container_image if backend.name == "container" else None
        first_sentence = description.partition(". ")[0]  # E2B's names the template
        return f"{backend.name} {image} {facts.python if facts else first_sentence}"

    def _names_added(self, scope: str, python: str) -> list[str]:
        """With those that the first thread will install, as the settings name them."""
        installed = self._added(scope, python).manifest().versions
        return list(dict.fromkeys([*installed, *map(name_of, self._presets.requirements)]))

    def _split(self) -> str:
        folder = self._workspace.shown(self._workspace.output_dir)
        return _SPLIT.format(where="" if folder == "outputs" else f", as {folder}/,")


def _python_here(facts: PythonFacts | None) -> str:
    """Tells a Python of this machine from others, which need their own added packages."""
    return f"{platform.system()} {platform.machine()} {facts and facts.python}"


async def _ask_sandbox(session: Session, arguments: Sequence[str], evidence: Evidence) -> str:
    command = f'"$(command -v python || echo python3)" {shlex.join(arguments)}'
    result = await session.repeatable(lambda box: box.run(command, _QUESTION_SECONDS), evidence)
    session.tell(result.notes, evidence)
    return result.output
