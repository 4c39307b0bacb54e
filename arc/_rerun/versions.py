"""The versions of a task's files: before it, as it left them, and today."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from arc._core.errors import ConfigError, ToolError
from arc._rerun.mirror import WorkspaceCopy
from arc._rerun.plan import Planned, RerunPlan
from arc._rerun.report import ChangedInput
from arc._runtime.kept_code.steps import code_of
from arc._tools.local.command_reads import files_named_in
from arc._tools.local.conflicts import version_of
from arc._tools.local.names import first_few, printable, unescaped
from arc._tools.local.reading import open_regular
from arc._tools.local.undo_copies import UndoCopies, Version, version_at
from arc._tools.local.workspace import sha256_of


@dataclass
class Versions:
    """Its methods block."""

    plan: RerunPlan
    mirror: WorkspaceCopy
    copies: UndoCopies
    changed: dict[str, ChangedInput] = field(default_factory=dict)
    stand_ins: dict[str, Path] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)  # why its starting version is not had
    found: dict[str, Version | None] = field(default_factory=dict)  # on disk, as the rerun began

    def __post_init__(self) -> None:
        self.writers = self.plan.writers()
        # Each input's version when the task first used it, and when that was.
        self.inputs: dict[str, tuple[str, float]] = {}
        made: set[str] = set()
        for each in self.plan.steps:
            hashes = each.episode.file_hashes if each.episode else {}
            shown = {name: hashes.get(name, "") for name in each.step.shown}
            for name, version in (shown | each.step.read).items():
                if name not in made:
                    self.inputs.setdefault(name, (version, each.step.at))
            made.update(each.step.wrote)
        cited = {figure.episode_id for each in self.plan.steps for figure in each.step.typed}
        for episode in self.plan.episodes.values():
            if episode.task_id != self.plan.task.id and episode.id not in cited:
                continue
            for name in set(episode.files_read) - made:
                seen = (episode.file_hashes.get(name, ""), episode.created_at.timestamp())
                self.inputs.setdefault(name, seen)

    def made(self, name: str) -> str:
        """The hash with which the task left a file. Empty if it left none."""
        return self.writers[name][-1].step.wrote[name] if name in self.writers else ""

    def refreshed(self, name: str) -> set[str]:
        """The hashes that earlier reruns gave a file."""
        return {a.sha256 for each in self.plan.reruns for a in each.artifacts if a.path == name}

    def is_ours(self, name: str) -> bool:
        """Whether the disk has a version that the task or a rerun of it made, or else none."""
        found = self.found.get(name)
        own = {each.step.wrote[name] for each in self.writers.get(name, ())} | self.refreshed(name)
        return found is None or found.sha256 in own

    def copy_of(self, name: str, sha256: str) -> Path | None:
        """A file that still has this version: the one on disk, or a copy kept when it went."""
        real, folder = self.mirror.on_disk(name), self.copies.folder_of(self.plan.task.scope)
        places = [real]
        for owner in sorted(folder.glob("*")) if sha256.isalnum() else ():
            places += [owner / sha256, *self._lasting(owner, real)]
        return next((p for p in places if p.is_file() and sha256_of(p) == sha256), None)

    def stand_in(self, given: Mapping[str | os.PathLike[str], str | os.PathLike[str]]) -> None:
        """Raises ConfigError unless each old name is an input, and each new one a file."""
        real = self.mirror.real
        known = [*self.inputs, *(name for name in self.writers if self._is_in_place(name))]
        for old, new in given.items():
            name = real.relative(os.path.normpath(real.root / old))
            with suppress(ToolError):
                name = name if name in known else real.relative(real.resolve(old))
            if name not in known:
                listed = first_few(sorted({real.shorten(each) for each in known}), 20) or "none"
                raise ConfigError(
                    f"{printable(os.fspath(old))} is not among the task's inputs: {listed}."
                )
            source = Path(os.path.realpath(real.root / Path(new).expanduser()))
            if not (source.is_file() and os.access(source, os.R_OK)) or real.is_private(
                str(source)
            ):
                raise ConfigError(
                    f"{printable(os.fspath(new))} is not a file that can be read. A relative path "
                    f"starts from the workspace, {printable(str(real.root))}."
                )
            self.stand_ins[name] = source

    def prepare(self, needed: set[str] | None) -> None:
        """Make the copy what the task would start from today, and find the changed inputs.

        It has the `needed` files, or with None all, besides those that the steps are known to use.
        """
        mirror = self.mirror
        mirror.fill(self._likely_used(needed) if needed is not None else lambda *_: True)
        later = {a.path for each in self.plan.reruns for a in each.artifacts} - {*self.writers}
        for name in (*self.writers, *later):
            self.found[name] = version_at(mirror.on_disk(name))
        for name in filter(self.is_ours, later):
            mirror.put(name, None)
        for name, writers in self.writers.items():
            if name not in self.stand_ins and any(each.runs for each in writers):
                self._put_back(name, writers[0])
        self._put_stand_ins()
        for name in self.inputs.keys() - self.writers.keys() - self.stand_ins.keys():
            self._compare(name)
        self._find_new_matches()

    def _likely_used(self, needed: set[str]) -> Callable[[Path, os.stat_result], bool]:
        """With the newer files of an input's kind in its folder, which code may list."""
        real, began = self.mirror.real, self.plan.task.created_at.timestamp()
        paths = {real.root / unescaped(name) for name in (*self.inputs, *self.writers, *needed)}
        kinds = {(path.parent, path.suffix) for path in paths}
        return lambda path, status: (
            path in paths or (status.st_ctime > began and (path.parent, path.suffix) in kinds)
        )

    def _put_stand_ins(self) -> None:
        mirror = self.mirror
        for source in self.stand_ins.values():
            # Under its own name too, a glob would count it twice.
            if source.is_relative_to(mirror.real.root):
                name = mirror.real.relative(source)
                if name not in self.inputs and name not in self.writers:
                    mirror.put(name, None)
        for name, source in self.stand_ins.items():
            mirror.put(name, source)
            if self._differs(source, *self.inputs.get(name, ("", 0.0))):
                by = mirror.real.relative(source)
                self.changed[name] = ChangedInput(path=name, change="replaced", replaced_by=by)

    def note_new_reads(self) -> None:
        """After the steps have run: a file that only they read is a new input."""
        made = {name for each in self.plan.steps for name in each.wrote} | {*self.writers}
        for each in self.plan.steps:
            for name in each.read - made - self.inputs.keys() - self.stand_ins.keys():
                self.changed[name] = ChangedInput(path=name, change="new")

    def _compare(self, name: str) -> None:
        if name.startswith("/") and not Path(name).is_relative_to(self.mirror.real.output_dir):
            return  # a skill's file, or an episode's
        if self.plan.has_gaps and self._is_output(name):
            self.unusable[name] = f"it rests on {name}, which a forgotten thread may have made"
        if not (path := self.mirror.on_disk(name)).is_file():
            self.changed[name] = ChangedInput(path=name, change="missing")
        elif self._differs(path, *self.inputs[name]):
            self.changed[name] = ChangedInput(path=name, change="changed")
        elif maker := self._unseen_maker(path.stat().st_mtime, self.inputs[name][1]):
            self.unusable[name] = (
                f"it rests on {name}, which was made during the task, perhaps by its "
                f"{maker.step.tool} step, which is not repeated"
            )

    def _unseen_maker(self, made_at: float, used_at: float) -> Planned | None:
        """A custom tool need not say what it writes."""
        if not self.plan.task.created_at.timestamp() < made_at < used_at:
            return None
        after = (each for each in self.plan.steps if made_at - 0.01 <= each.step.at < used_at)
        return next((each for each in after if each.skipped), None)

    def _differs(self, path: Path, version: str, used_at: float) -> bool:
        try:
            with open_regular(path, path.name) as file:
                return version_of(file) != version if version else path.stat().st_ctime > used_at
        except (OSError, ToolError):
            return True

    def _find_new_matches(self) -> None:
        """For code that lists files and does not open them, or that is not repeated."""
        for each in self.plan.steps:
            if "*" in (code := code_of(each.step)) and not each.is_left_out:
                for name in map(self.mirror.name, files_named_in(code, self.mirror.workspace)):
                    is_known = name in self.inputs or name in self.found or name in self.stand_ins
                    if not is_known and self._differs(self.mirror.on_disk(name), "", each.step.at):
                        each.read.add(name)

    def _is_in_place(self, name: str) -> bool:
        """Whether the task built on a version that was there before it."""
        first = self.writers[name][0]
        written = first.episode.written_hashes if first.episode else None
        is_users = written is not None and name not in written and not self._is_output(name)
        return (
            name in first.step.read
            or first.step.tool == "Edit"
            or is_users
            or (name in self.inputs and not self._is_output(name))
        )

    def _is_output(self, name: str) -> bool:
        real = self.mirror.real
        return real.output_dir != real.root and self.mirror.on_disk(name).is_relative_to(
            real.output_dir
        )

    def _put_back(self, name: str, first: Planned) -> None:
        """Give the copy the version that the task found, so that no change is made twice."""
        before, found = self._before(name, first), self.found[name]
        shown = self.mirror.real.shorten(name)
        hint = f"Give the version to start from with --input {shown}=FILE"
        is_needed = self._is_in_place(name)
        if before and found and found.sha256 == sha256_of(before):
            return
        if is_needed and not (self._is_output(name) or self.is_ours(name)):
            self.unusable[name] = (
                f"the task changed {shown} in place, and it has changed since, so the change "
                f"might be made twice. {hint}"
            )
        elif is_needed and not before:
            self.unusable[name] = f"the version of {shown} before the task is not kept. {hint}"
        self.mirror.put(name, before)

    def _before(self, name: str, first: Planned) -> Path | None:
        task, real = self.plan.task, self.mirror.on_disk(name)
        owner = first.episode.id if first.episode else task.id
        listed = next((c for c in self.copies.changes(task.scope, owner) if c.path == name), None)
        if listed:
            return self.copy_of(name, listed.before.sha256) if listed.before else None
        lasting = self._lasting(self.copies._episode_folder(task.scope, owner), real)
        if kept := next(filter(Path.is_file, lasting), None):
            return kept
        version = self.inputs.get(name, ("",))[0]
        return self.copy_of(name, version) if version else None

    def _lasting(self, folder: Path, real: Path) -> list[Path]:
        outputs = self.copies.workspace.output_dir
        if not real.is_relative_to(outputs):
            return []
        place = folder.resolve() / "replaced" / real.relative_to(outputs)
        return [place] if place.resolve() == place else []  # a store may be someone else's
