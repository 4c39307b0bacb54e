"""A task's work as a Jupyter notebook that runs in the workspace, without Arc."""

import ast
import asyncio
import glob
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from arc._core.records import Episode, Step, Task, is_rerun
from arc._core.repository import Repository
from arc._core.text import well_formed
from arc._rerun import notebook_helpers
from arc._runtime.kept_code import script_helpers
from arc._runtime.kept_code.code_files import Scripts, script_of
from arc._runtime.kept_code.step_code import (
    helpers_for,
    is_code,
    literal,
    not_repeated,
    parsed,
    step_source,
)
from arc._runtime.kept_code.steps import code_of, steps_of_task, worth_repeating
from arc._tools.context import Skill
from arc._tools.episode_scripts import MOUNT, ids_in
from arc._tools.local.sensitive import is_credential_name
from arc._tools.local.workspace import Workspace
from arc._tools.packages.requirements import name_of, plain_requirement
from arc._tools.secrets import Masker

_FILES = ".arc-notebook"  # where a notebook unpacks what a sandbox had mounted
_MAX_SKILL_FILE_BYTES = 1_000_000
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd)\s")
_LISTS_FILES = re.compile(r"glob|listdir|scandir|iterdir|walk\(|\*\.\w|/\*|\b(?:find|ls) ")
_SKILL = re.compile(r"(?<![\w./-])/skills/[a-z0-9-]+")
_HOW_TO_RUN = (
    "Run it from the top, in the task's workspace. A model wrote the code, and here it runs on "
    "your files with no sandbox, so read it first. The reports are those of the first run."
)


async def task_notebook(
    repository: Repository,
    task: Task,
    workspace: Workspace,
    masker: Masker,
    skills: Iterable[Skill],
    packages: list[str],
) -> str:
    """The JSON of an `.ipynb` file. `packages` are those that the settings name."""
    scripts = Scripts(repository, workspace, masker, skills)
    placed = worth_repeating(await steps_of_task(repository, task))
    # Each thread's steps stay together, since they share variables. Threads go by their ends.
    parts: dict[str, tuple[Episode | None, list[Step]]] = {}
    for episode, step in placed:
        key = episode.id if episode else step.call_id
        parts[key] = parts.pop(key, (episode, []))
        parts[key][1].append(scripts.masked(step))
    ordered = list(parts.values())
    episodes = [e for e in await repository.episodes_of(task.id) if not is_rerun(e.id)]
    for episode in (e for e in episodes if e.id not in parts and not e.is_row):
        later = (n for n, (e, _) in enumerate(ordered) if e and e.index > episode.index)
        ordered.insert(next(later, len(ordered)), (episode, []))
    builder = _NotebookBuilder(scripts, workspace, masker, packages)
    builder.local = {
        a.id for a in await repository.assignments.where("task_id", task.id) if a.local
    }
    builder.earlier = await scripts.run_by(step for _, step in placed)
    return await asyncio.to_thread(builder.build, task, episodes, ordered)


class _NotebookBuilder:
    def __init__(
        self, scripts: Scripts, workspace: Workspace, masker: Masker, packages: list[str]
    ) -> None:
        self._presets = packages
        self.local: set[str] = set()  # threads that were taken out of the sandbox
        self.earlier: dict[str, str] = {}  # the scripts that threads ran
        self._scripts = scripts
        self._masker = masker
        self._outputs = workspace.relative(workspace.output_dir)
        self._places = {mount: f"{_FILES}{mount}" for mount in (MOUNT, "/skills")}

    def build(
        self,
        task: Task,
        episodes: Sequence[Episode],
        parts: Sequence[tuple[Episode | None, list[Step]]],
    ) -> str:
        work = [cell for episode, steps in parts for cell in self._part(episode, steps)]
        steps = [step for _, each in parts for step in each]
        texts = [self._scripts.in_sandbox(str(v)) for step in steps for v in step.input.values()]
        inputs = self._inputs(episodes, steps)
        hashes = "".join(f"    {p!r}: {h!r},\n" for p, h in inputs.items())
        check = f"_check_inputs({{\n{hashes}}})"
        if any(map(_LISTS_FILES.search, [*map(code_of, steps), *self.earlier.values()])):
            paths = (PurePosixPath(each) for each in inputs if each[:1] != "/")
            patterns = sorted({f"{glob.escape(str(p.parent))}/*{p.suffix}" for p in paths})
            known = sorted({*inputs, *(path for step in steps for path in step.wrote)})
            since = task.created_at.timestamp()
            check += f"\n_check_new_files({patterns!r}, {known!r}, {since})"
        opening = [
            _markdown("## Inputs", "Each file's SHA-256, as the task read it."),
            _code(check),
            *self._packages(steps),
            *self._files(texts),
        ]
        rows = sum(each.is_row for each in episodes)
        closing = [
            _code("_new_thread()"),
            _markdown(
                "## Answer",
                f"A model filled in {rows:,} rows, which is not repeated." if rows else "",
                self._quoted(task.text or task.error or ""),
            ),
        ]
        code = "\n".join(c["source"] for c in [*opening, *work, *closing] if "outputs" in c)
        setup = [
            helpers_for(code, [script_helpers, notebook_helpers]),
            f"__import__('os').makedirs({self._outputs!r}, exist_ok=True)",
        ]
        cells = [
            _markdown("# Task", self._quoted(f"{task.id}\n\n{task.prompt}"), _HOW_TO_RUN),
            _code("\n\n".join(setup), is_hidden=True),
            *opening,
            *work,
            *closing,
        ]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = {
            "cells": [{"id": f"cell-{n}", **cell} for n, cell in enumerate(cells, 1)],
            "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        return well_formed(json.dumps(notebook, indent=1, ensure_ascii=False)) + "\n"

    def _part(self, episode: Episode | None, steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
        is_local = bool(episode and episode.id in self.local)
        if episode is None:
            yield _markdown("## A stage of the flow")
        else:
            on_host = steps and not (episode.sandbox or is_local)
            yield _markdown(
                f"## Thread {episode.index + 1} ({episode.status})",
                self._quoted(episode.action),
                "These steps ran on the host, with no sandbox." if on_host else "",
            )
        if not is_local and any(map(is_code, steps)):
            kept = [self._masker.mask(path) for path in episode.left_behind] if episode else []
            note = "  # it changed these only in its sandbox, so they are put back" if kept else ""
            yield _code(f"_new_thread({', '.join(map(repr, kept))}){note}")
        for step in steps:
            if not is_code(step):
                if step.tool not in ("Install", "ApplyChanges") or not step.input:
                    yield _markdown(self._quoted(not_repeated(step)))
            elif is_local:
                text = code_of(step) or f"{step.tool} {step.input.get('path', '')}"
                yield _markdown("Not repeated, as it had to run on the host:", self._quoted(text))
            else:
                yield _code(self._source(step))
        if episode:
            yield _markdown("**Report**", self._quoted(episode.report or episode.summary))

    def _source(self, step: Step) -> str:
        places = self._places
        if _CHANGES_FOLDER.search(str(step.input.get("command", ""))):  # a relative path would miss
            places = {m: f"$ARC_ROOT/{p}" for m, p in {**places, "/outputs": self._outputs}.items()}

        def respell(text: str) -> str:
            text = self._scripts.on_host(self._scripts.in_sandbox(text), places)
            return f"ARC_ROOT=$PWD\n{text}" if "$ARC_ROOT/" in text else text

        return step_source(step, respell, on_typed="_stop_if_changed", shows_last=False)

    def _inputs(self, episodes: Sequence[Episode], steps: Sequence[Step]) -> dict[str, str]:
        """What was read before anything wrote it, by code or only by a model."""
        inputs: dict[str, str] = {}
        written: set[str] = set()
        for step in sorted(steps, key=lambda step: step.at):
            inputs = {p: h for p, h in step.read.items() if p not in written} | inputs
            written.update(step.wrote)
        for episode in episodes:
            read = (self._masker.mask(path) for path in episode.files_read)
            inputs = {p: episode.file_hashes.get(p, "") for p in read if p not in written} | inputs
        # Code that only names the file which it replaces seems to read it.
        is_output = re.compile(rf"{re.escape(self._outputs)}/").match
        return {p: inputs[p] for p in sorted(inputs) if not (p in written and is_output(p))}

    def _packages(self, steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
        asked = [s.input.get("packages") for s in steps if s.tool == "Install" and not s.failed]
        wanted = {}
        for each in [self._presets, *asked]:
            for text in each if isinstance(each, list) else [each] if each else []:
                with suppress(ValueError):
                    requirement = plain_requirement(str(text))
                    wanted[name_of(requirement)] = requirement
        cells = [code_of(step) for step in steps if step.tool == "Python"]
        if imported := sorted(_imports([*cells, *self.earlier.values()])):
            yield _markdown("The cells import:", self._quoted(", ".join(imported)))
        if wanted:
            yield _code(f"_require({wanted!r})")

    def _files(self, texts: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Cells that unpack the earlier scripts and the skills' files that steps use."""
        texts = [*texts, *self.earlier.values()]
        files = {
            f"{MOUNT}/{each}.py": script_of(self._scripts.on_host(body, self._places))
            for each, body in self.earlier.items()
        }
        for skill in self._scripts.skills_in(texts):
            files |= {f"{skill.mount}/{name}": text for name, text in _texts_of(skill)}
        gone = {each for text in texts for each in ids_in(text)} - self.earlier.keys()
        gone |= set(_SKILL.findall("\n".join(texts))) - {s.mount for s in self._scripts.skills}
        if gone:
            yield _markdown(
                "Steps that use these episodes or skills will fail, as Arc did not find them:",
                self._quoted(", ".join(sorted(gone))),
            )
        if files:
            yield _markdown("## Files", f"The steps use these, which are unpacked in `{_FILES}/`.")
        for path, text in files.items():
            source = f"_write({_FILES + path!r}, {literal(self._masker.mask(text))})"
            yield _code(source, is_hidden=True)

    def _quoted(self, text: str) -> str:
        """In a fence that it cannot close, so that no tag, link or formula in it is drawn."""
        text = self._masker.mask(text).strip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}text\n{text}\n{fence}" if text else ""


def _texts_of(skill: Skill) -> Iterator[tuple[str, str]]:
    """Its text files by name, less its instructions, links and secrets."""
    for path in sorted(skill.folder.rglob("*")):
        name = PurePosixPath(path.relative_to(skill.folder))
        is_hidden = any(part.startswith(".") or is_credential_name(part) for part in name.parts)
        if not (is_hidden or path.is_symlink() or str(name).lower() == "skill.md"):
            with suppress(OSError, UnicodeDecodeError):
                if path.is_file() and path.stat().st_size <= _MAX_SKILL_FILE_BYTES:
                    yield str(name), path.read_bytes().decode()


def _imports(sources: Iterable[str]) -> set[str]:
    names = set[str]()
    for node in (node for tree in filter(None, map(parsed, sources)) for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def _markdown(*paragraphs: str) -> dict[str, Any]:
    return {
        "cell_type": "markdown",
        "metadata": {},
        "source": "\n\n".join(filter(None, paragraphs)),
    }


def _code(source: str, *, is_hidden: bool = False) -> dict[str, Any]:
    return {
        "cell_type": "code",
        "metadata": {"jupyter": {"source_hidden": True}} if is_hidden else {},
        "source": source,
        "execution_count": None,
        "outputs": [],
    }
