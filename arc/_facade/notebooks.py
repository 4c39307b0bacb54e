"""A task as a notebook, for the command line and the viewer."""

from contextlib import suppress

from arc._core.errors import ConfigError
from arc._core.settings import load_settings
from arc._facade.arc import Arc
from arc._facade.export import with_prompt_secrets
from arc._rerun.notebook import task_notebook
from arc._skills.library import SkillLibrary


async def notebook_json(arc: Arc, task_id: str) -> str:
    """Raises NotFoundError, and DamagedError rather than leave out a step."""
    task, repository, components = await arc.task(task_id), arc._repository, arc._components
    masker = await with_prompt_secrets(components.masker, repository, [task])
    skills, packages = components._skills, arc.settings.packages
    if not arc._runs_tasks:  # it was opened without the workspace's skills
        with suppress(ConfigError):  # such as for want of trust; the notebook names what it lacks
            settings = load_settings({"workspace": arc.settings.workspace}, runs_tasks=True)
            skills = SkillLibrary(settings)
    return await task_notebook(repository, task, components._workspace, masker, skills, packages)
