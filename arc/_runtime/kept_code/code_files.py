"""Earlier episodes' code as scripts in a folder, for a thread or a rerun to run."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from arc._core.errors import ArcError
from arc._core.records import Step
from arc._core.repository import Repository
from arc._runtime.kept_code.step_code import has_code, helpers_for, step_source
from arc._runtime.kept_code.steps import worth_repeating
from arc._tools.context import Skill
from arc._tools.episode_scripts import SCRIPT_ID, as_mounted, folders_home, ids_in
from arc._tools.local.workspace import Workspace
from arc._tools.private_folders import is_private
from arc._tools.secrets import Masker

_PROJECT = re.compile(r"(?<![\w./}~)-])(?:/home/user)?/project/")  # a sandbox's own folder
# Not the end of a longer path, such as `base + "/outputs"`.
_PATH_START = r"""(?<![\w./}~)-])(?<!\+ ["'])(?<!\+["'])"""


class Scripts:
    """Makes the scripts of one scope's episodes. They spell paths as a sandbox does."""

    def __init__(
        self,
        repository: Repository,
        workspace: Workspace,
        masker: Masker,
        skills: Iterable[Skill] = (),
    ) -> None:
        self._repository = repository.lenient
        self._workspace = workspace
        self._masker = masker
        self.skills = list(skills)

    async def steps(self, episode_ids: Sequence[str]) -> dict[str, list[Step]]:
        """The masked steps of those of these episodes that have code, in this order."""
        ids = [each for each in dict.fromkeys(episode_ids) if SCRIPT_ID.fullmatch(each)]
        stored = await self._repository.code.get_many(ids) if ids else []
        found = {code.id: worth_repeating(code.steps) for code in stored}
        return {i: list(map(self.masked, found[i])) for i in ids if has_code(found.get(i, []))}

    async def bodies(self, episode_ids: Sequence[str]) -> dict[str, str]:
        """Their code without its helpers, by id, and then that of the episodes which they ran."""
        bodies: dict[str, str] = {}
        while found := await self.steps([each for each in episode_ids if each not in bodies]):
            bodies |= {episode_id: self.body(steps) for episode_id, steps in found.items()}
            episode_ids = [named for each in found for named in ids_in(bodies[each])]
        return bodies

    async def run_by(self, steps: Iterable[Step]) -> dict[str, str]:
        """The bodies of the scripts that these steps need."""
        texts = (str(value) for step in steps for value in step.input.values())
        return await self.bodies([each for text in texts for each in ids_in(text)])

    def body(self, steps: Sequence[Step]) -> str:
        sources = (step_source(step, self.in_sandbox) for step in steps)
        return "\n\n".join(f"# Step {n}\n{source}" for n, source in enumerate(sources, 1))

    def masked(self, step: Step) -> Step:
        """A secret may have been declared since the step was stored."""
        return Step.model_validate(self._masker.mask_json(step.model_dump()))

    def in_sandbox(self, text: str) -> str:
        """With the paths of one machine or one backend spelt as any sandbox takes them."""
        text = as_mounted(text)
        for skill in self.skills:
            text = text.replace(f"{skill.folder}/", f"{skill.mount}/")
        if (root := self._workspace.root) != root.parent:
            text = re.sub(f"{_PATH_START}{re.escape(str(root))}/", "./", text)
        return self._workspace.shorten(_PROJECT.sub("./", text))

    def on_host(self, text: str, places: Mapping[str, str]) -> str:
        """The reverse. `places` has what stands for each mount, and for `/outputs`."""
        real = self._workspace.relative(self._workspace.output_dir)
        places = {"/outputs": real, **places, "outputs/": f"{real}/", "./outputs/": f"{real}/"}
        names = (re.escape(name) + r"(?![\w.-])" * (name[-1] != "/") for name in places)
        return re.sub(f"{_PATH_START}(?:{'|'.join(names)})", lambda m: places[m[0]], text)

    def skills_in(self, texts: Iterable[str]) -> list[Skill]:
        """The skills whose files these texts use."""
        whole = "\n".join(texts)
        return [skill for skill in self.skills if re.search(rf"{skill.mount}(?![\w-])", whole)]


def script_of(body: str) -> str:
    """A whole script, which needs nothing of Arc."""
    header = 'display = globals().get("display") or getattr(__import__("builtins"), "display", '
    body = f"{header}_show)\n{body}" if "display(" in body else body
    return f"{helpers_for(body)}\n\n{body}\n".lstrip("\n")


@contextmanager
def code_folder(bodies: Mapping[str, str], name: str | None = None) -> Iterator[Path]:
    """A private folder with a script for each episode, to mount at `/episodes`. It then goes."""
    home = folders_home()
    home.mkdir(mode=0o700, exist_ok=True)
    if not is_private(home):
        raise ArcError(f"{home} must be a folder of your own that no one else can open. Remove it.")
    folder = home / (name or secrets.token_hex(8))
    folder.mkdir(exist_ok=True)  # a killed attempt may have left it
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        write_scripts(folder, bodies)
        yield folder
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
        _remove_if_unused(folder)


def write_scripts(folder: Path, bodies: Mapping[str, str]) -> None:
    for episode_id, body in bodies.items():
        if SCRIPT_ID.fullmatch(episode_id):
            (folder / f"{episode_id}.py").write_text(script_of(body), "utf-8")


def remove_dead_folders() -> None:
    """Those that killed runs left."""
    home = folders_home()
    for folder in home.iterdir() if is_private(home) else ():
        _remove_if_unused(folder)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(descriptor)
